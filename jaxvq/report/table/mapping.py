"""Scale, fit, cluster and measure: everything that `jaxvq map` computes."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from sklearn.metrics import adjusted_rand_score, silhouette_score

from ...estimators import SOM
from ...estimators.base import Progress
from ...estimators.clustering import cluster_codes
from ...estimators.pipelines import Assignment, assign_rows, behind_scaler, prepared
from ...io import Table

_MOST_NUMBERED_CLASSES = 30
_SILHOUETTE_ROWS = 2000


class Quality(NamedTuple):
    """How well a map and its clusters serve the rows. Distances are as the map measures them.

    Attributes:
        mean_squared_distance: From a row to its code.
        quantization_error: The mean distance from a row to its code.
        topographic_error: The share of training rows whose two nearest units are not neighbours.
        silhouette: Of the clusters, over at most 2,000 training rows.
        adjusted_rand_index: Of the clusters against the labels, if the labels are classes.
    """

    mean_squared_distance: float
    quantization_error: float
    topographic_error: float
    silhouette: float
    adjusted_rand_index: float | None


@dataclass(frozen=True, eq=False)
class MappedRows:
    """Rows, and the clustered map of them.

    Attributes:
        x: The features, in the user's units.
        table: Where they came from, unless they were vectors.
        model: The map, behind its scaler for a table. The map's `clusters_` has each unit's.
        assignment: Each row's code and distance.
        hits: The number of rows in each unit.
        of_unit: Each unit's cluster.
        clusters_chosen: Whether the number of clusters was chosen from the data.
        n_trained: The number of rows that the map was trained on.
        quality: The figures.
    """

    x: np.ndarray
    table: Table | None
    model: Any
    assignment: Assignment
    hits: np.ndarray
    of_unit: np.ndarray
    clusters_chosen: bool
    n_trained: int
    quality: Quality

    @property
    def n_clusters(self) -> int:
        return int(self.of_unit.max()) + 1

    @property
    def of_row(self) -> np.ndarray:
        """Each row's cluster; -1 for a row without a code."""
        return np.append(self.of_unit, -1)[self.assignment.code]

    @property
    def labels(self) -> pd.Series | None:
        return None if self.table is None else self.table.labels


def map_rows(
    rows: Table | np.ndarray,
    som: SOM | None = None,
    *,
    n_clusters: int | None = None,
    scale: bool = True,
    sample: int = 100_000,
    progress: Progress | None = None,
) -> MappedRows:
    """Fit a map to a table or to vectors, cluster its units, and give every row its place.

    Args:
        rows: A table from `jaxvq.io.read_table`, or an array.
        som: The map to fit; by default `SOM(random_state=0)`.
        n_clusters: By default the number from 2 to 10 that parts the units best.
        scale: Standardise a table's columns. Vectors are never rescaled.
        sample: Train on at most this many rows, drawn at random. All rows are then placed.
        progress: Passed to the map's `fit`.
    """
    model = som = SOM(random_state=0) if som is None else som
    table, x = (rows, rows.numbers.to_numpy()) if isinstance(rows, Table) else (None, rows)
    if table is not None:
        model = behind_scaler(som.set_params(allow_missing=True), table.numbers, scale)
    training = prepared(model, _draw(x, sample, som.random_state))
    som.fit(training, progress=progress)

    code, distance = assignment = assign_rows(model, x)
    hits = np.bincount(code[code >= 0], minlength=len(som.codebook_))
    of_unit = cluster_codes(som.codebook_, hits, n_clusters).of_code
    som.clusters_ = of_unit
    quality = Quality(
        float(np.nanmean(distance**2)),
        float(np.nanmean(distance)),
        som.topographic_error(training),
        _silhouette(som, training),
        None if table is None else _agreement(table.labels, of_unit[code], code >= 0),
    )
    is_chosen = n_clusters is None
    return MappedRows(x, table, model, assignment, hits, of_unit, is_chosen, len(training), quality)


def _silhouette(som: SOM, training: np.ndarray) -> float:
    """Over rows: a map's units look well parted even when the rows are noise."""
    some = _draw(np.flatnonzero(som.labels_ >= 0), _SILHOUETTE_ROWS, 0)
    rows, clusters = training[some], som.clusters_[som.labels_[some]]
    if not 1 < len(set(clusters)) < len(rows):
        return np.nan
    return float(
        silhouette_score(np.where(np.isnan(rows), som.codebook_[som.labels_[some]], rows), clusters)
    )


def _draw(x: np.ndarray, most: int, seed: Any) -> np.ndarray:
    if len(x) <= most:
        return x
    return x[np.sort(np.random.default_rng(seed).choice(len(x), most, replace=False))]


def _agreement(labels: pd.Series | None, cluster: np.ndarray, placed: np.ndarray) -> float | None:
    """None where the labels are names or measurements rather than classes."""
    if labels is None:
        return None
    index, classes = pd.factorize(labels)
    known = placed & (index >= 0)
    is_measurement = labels.dtype == float and len(classes) > _MOST_NUMBERED_CLASSES
    if is_measurement or not 1 < len(classes) <= known.sum() / 2:
        return None
    return float(adjusted_rand_score(index[known], cluster[known]))
