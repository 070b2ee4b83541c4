"""What `map` and `fit` both settle before a fit: the scaler, and the rows to train on."""

from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int
from sklearn.neighbors import NearestNeighbors

from ..io import Table
from .pipelines import Model, behind_scaler, blocks, draw_rows, prepared, scaler_of
from .tails import fewest_in_a_group, group_reach, measure_tails

_SAMPLE_ROWS = 2000


class Plan(NamedTuple):
    """The model to fit, the rows that have any value, and those that are too wild to train on."""

    model: Model
    has_values: Bool[np.ndarray, " rows"]
    is_wild: Bool[np.ndarray, " rows"]


def plan_training(estimator: Any, rows: Table | np.ndarray, scale: bool | str) -> Plan:
    """A table gets a scaler, which sets wild values aside.

    Vectors get none, be they an array or a table's one column of lists, so a wild one is set aside
    whole.
    """
    has_values = np.ones(len(rows.numbers if isinstance(rows, Table) else rows), bool)
    none_wild = ~has_values
    if isinstance(rows, Table):
        has_values = np.asarray(rows.numbers.notna().any(axis=1))
        if list(rows.numbers) not in rows.blocks.values() or isinstance(scale, str):
            model = behind_scaler(estimator, rows.numbers, scale, rows.units)
            return Plan(model, has_values, none_wild)
        rows = rows.numbers.to_numpy()
    return Plan(estimator, has_values, ~_are_ordinary(rows) if scale is True else none_wild)


def training_rows(model: Model, rows: Table | np.ndarray, which: Int[np.ndarray, " some"]) -> Any:
    """Some rows as the model's estimator is to be fitted to them. All of an array is no copy."""
    if not isinstance(rows, Table):
        return rows if len(which) == len(rows) else rows[which]
    frame = rows.numbers if len(which) == len(rows.numbers) else rows.numbers.iloc[which]
    # With no scaler in front, the estimator itself learns the names of the columns.
    return frame if scaler_of(model) is None else prepared(model, frame)


def _are_ordinary(vectors: Float[np.ndarray, "rows d"]) -> Bool[np.ndarray, " rows"]:
    """All but those that lie far from the median, and alone."""
    sample = np.ma.masked_invalid(np.asarray(draw_rows(vectors, _SAMPLE_ROWS, 0), np.float64))
    centre = np.ma.median(sample, axis=0).filled(0)
    with np.errstate(over="ignore"):
        radii = np.concatenate([np.linalg.norm(b - centre, axis=1) for b in blocks(vectors)])
    radii[~np.isfinite(radii)] = np.nan  # The estimator refuses those, and says where they are.
    # Rows at one distance may lie in all directions, so a group is sought among the rows.
    is_ordinary = ~(radii > measure_tails(radii, spare_groups=False).ceiling)
    far, fewest = np.flatnonzero(~is_ordinary), fewest_in_a_group(len(vectors))
    if len(far) >= fewest:
        search = NearestNeighbors(n_neighbors=fewest)
        search.fit(vectors[draw_rows(far, _SAMPLE_ROWS, 0)] - centre)
        widths = np.concatenate(
            [search.kneighbors(b - centre)[0][:, -1] for b in blocks(vectors[far])]
        )
        is_ordinary[far] = widths <= group_reach(np.nanmax(radii[is_ordinary]), radii[far])
    return is_ordinary
