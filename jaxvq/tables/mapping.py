"""Scale, fit, cluster and measure: everything that `jaxvq map` computes."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float, Int
from sklearn.metrics import adjusted_rand_score

from ..estimators import SOM
from ..io import Table
from ..recipes import Progress
from .cluster_count import Candidates, score_counts
from .clustering import WardTree
from .noise_columns import find_noise_columns
from .pipelines import (
    Assignment,
    Model,
    assign_rows,
    column_names,
    draw_rows,
    prepared,
    scaler_of,
)
from .tails import far_out
from .training import plan_training, training_rows
from .unusual import Unusual, find_unusual, note_reach

_MOST_NUMBERED_CLASSES = 30
_SILHOUETTE_ROWS = 2000
_ALIKE = 0.01  # as silhouettes go
_RIVALS = {"noise": "noise", "cloud": "one cloud"}


class Quality(NamedTuple):
    """How well a map and its clusters serve the rows. Distances are as the map measures them.

    Attributes:
        mean_squared_distance: From a row to its code, over the rows that are not unusual.
        quantization_error: The mean distance from such a row to its code.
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
        model: The map, behind its scaler unless the rows are vectors. The map's
            `clusters_` has each unit's.
        assignment: Each row's code and distance.
        hits: The number of rows in each unit.
        of_unit: Each unit's cluster.
        clusters_chosen: Whether the number of clusters was chosen from the data.
        n_trained: The number of rows that the map was trained on.
        quality: The figures.
        candidates: The `silhouettes` of each number of clusters tried, and a `verdict` on the one
            taken: "clusters", "cloud" (regions that run into each other) or "noise".
        unusual: The rows with wild values or few values; its `reasons()` lists them.
        noise_columns: The features (from 0) with no groups of their own and no link to the rest.
        wild_rows: The vectors (from 0) that lie far out and alone, and were not trained on.
    """

    x: np.ndarray
    table: Table | None
    model: Model
    assignment: Assignment
    hits: np.ndarray
    of_unit: np.ndarray
    clusters_chosen: bool
    n_trained: int
    quality: Quality
    candidates: Candidates
    unusual: Unusual
    noise_columns: tuple[int, ...] = ()
    wild_rows: tuple[int, ...] = ()

    @property
    def n_clusters(self) -> int:
        return int(self.of_unit.max()) + 1

    @property
    def of_row(self) -> np.ndarray:
        """Each row's cluster; -1 for a row without a code."""
        return np.append(self.of_unit, -1)[self.assignment.code]

    @property
    def caution(self) -> str:
        """What a reader must know before trusting the clusters, if anything."""
        _, count, _, verdict, parted, clearer = self.candidates
        if clearer:
            return f"These {count} clusters run into each other, but {clearer} would stand apart."
        if parted:
            names = ", ".join(column_names(self.model)[j] for j in parted)
            return (
                f"On all columns together the rows fall apart no more than {_RIVALS[verdict]} "
                f"does, but there is a clear gap in {names}. Map fewer columns with --use."
            )
        if verdict == "noise" and self.clusters_chosen:
            return "No clusters were found: no grouping of this map scores better than noise does."
        if verdict == "noise":
            return "These clusters part the rows no better than so many clusters part noise."
        if verdict == "cloud":
            return "No gaps were found: the rows form one cloud, and the clusters are its regions."
        return ""

    @property
    def labels(self) -> pd.Series | None:
        return None if self.table is None else self.table.labels


def map_rows(
    rows: Table | np.ndarray,
    som: SOM | None = None,
    *,
    n_clusters: int | None = None,
    scale: bool | str = True,
    sample: int = 100_000,
    progress: Progress | None = None,
) -> MappedRows:
    """Fit a map to a table or to vectors, cluster its units, and give every row its place.

    Args:
        rows: A table from `jaxvq.io.read_table`, or an array.
        som: The map to fit; by default `SOM(random_state=0)`.
        n_clusters: By default the number that parts the rows best, or 1 if they are like noise.
        scale: Prepare a table's columns with a `ColumnScaler`: True for its robust method, or
            "standard" for plain standardising. Vectors are never rescaled, and only True
            keeps a wild one out of the training.
        sample: Train on at most this many rows, drawn at random. All rows are then placed.
        progress: Passed to the map's `fit`.
    """
    som = SOM(random_state=0) if som is None else som
    table, x = (rows, rows.numbers.to_numpy()) if isinstance(rows, Table) else (None, rows)
    som = som.set_params(allow_missing=True) if table else som
    model, _, is_wild = plan_training(som, rows, scale)
    trained = draw_rows(np.flatnonzero(~is_wild), sample, som.random_state)
    training = training_rows(model, rows, trained)
    som.fit(training, progress=progress)

    code, distance = assignment = assign_rows(model, x)
    note_reach(model, x, Assignment(code, np.where(is_wild, np.nan, distance)))
    unusual = find_unusual(model, x, assignment)
    hits = np.bincount(code[code >= 0], minlength=len(som.codebook_))
    tree = WardTree(som.codebook_, hits)
    some = draw_rows(np.flatnonzero(code[trained] >= 0), _SILHOUETTE_ROWS, 0)
    rows_seen = _rows_to_score(model, x[trained[some]], som.codebook_[code[trained[some]]])
    is_bulk = _in_bulk(model, x[trained[some]])
    candidates = _score_counts(tree, rows_seen, code[trained[some]], is_bulk, n_clusters)
    is_chosen = n_clusters is None
    count = 1 if is_chosen and candidates.verdict == "noise" else candidates.n_clusters
    som.clusters_ = of_unit = tree.cut(count)

    usual = distance[~unusual.marked(len(x)) & (code >= 0)]
    quality = Quality(
        float(np.mean(usual**2)) if len(usual) else np.nan,
        float(np.mean(usual)) if len(usual) else np.nan,
        som.topographic_error(training),
        candidates.silhouettes.get(count, np.nan),
        None if table is None else _agreement(table.labels, of_unit[code], code >= 0),
    )
    return MappedRows(
        x, table, model, assignment, hits, of_unit, is_chosen, len(trained), quality, candidates,
        unusual, find_noise_columns(rows_seen, of_unit[code[trained[some]]]),
        tuple(np.flatnonzero(is_wild).tolist()),
    )  # fmt: skip


def _in_bulk(model: Model, x: Float[np.ndarray, "rows d"]) -> Bool[np.ndarray, " rows"]:
    """The rows that belong to no small group far out in some column."""
    scaler = scaler_of(model)
    x = np.asarray(x, float) if scaler is None else np.where(scaler.wild(x), np.nan, x)
    return ~np.any([far_out(column) for column in x.T], axis=0)


def _score_counts(
    tree: WardTree,
    rows: Float[np.ndarray, "rows d"],
    code: Int[np.ndarray, " rows"],
    is_bulk: Bool[np.ndarray, " rows"],
    count: int | None,
) -> Candidates:
    """On the bulk alone if that falls apart, since beside a far group it looks like one cluster."""
    is_split = 0.5 < is_bulk.mean() < 1
    found = score_counts(tree, rows[is_bulk], code[is_bulk], count) if is_split else None
    if found is None or found.verdict != "clusters":
        return score_counts(tree, rows, code, count)
    # A further cut that only takes off the far rows costs the bulk nothing.
    best = found.silhouettes.get(found.n_clusters, 0)
    for more, score in found.silhouettes.items():
        if count is None and more >= found.n_clusters and score > best - _ALIKE:
            cluster = tree.cut(more)[code]
            if not np.isin(cluster[~is_bulk], cluster[is_bulk]).any():
                return found._replace(n_clusters=more)
    return found


def _rows_to_score(
    model: Model, x: Float[np.ndarray, "rows d"], codes: Float[np.ndarray, "rows d"]
) -> Float[np.ndarray, "rows d"]:
    """The rows on which clusters are scored: prepared, with gaps filled from their codes.

    Rounded columns are jittered, since otherwise each distinct value would look like a cluster.
    """
    rows, generator = np.array(x, np.float64), np.random.default_rng(0)
    for column in rows.T:
        if len(steps := np.diff(np.unique(column[~np.isnan(column)]))) > 1:
            step = min(steps.min(), 1, 1.5 * np.nanstd(column))
            column += step * generator.uniform(-0.5, 0.5, len(column))
    if (scaler := scaler_of(model)) is not None:
        rows = np.where(scaler.wild(x), prepared(model, x), scaler.rescale(rows))
    return np.where(np.isnan(rows), codes, rows)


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
