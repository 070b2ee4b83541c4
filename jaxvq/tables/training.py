"""What `map` and `fit` both settle before a fit: the scaler, and the rows to train on."""

from typing import Any

import numpy as np
from jaxtyping import Bool, Float
from sklearn.neighbors import NearestNeighbors

from ..io import Table
from .pipelines import Model, behind_scaler, blocks, draw_rows
from .tails import fewest_in_a_group, group_reach, measure_tails

_SAMPLE_ROWS = 2000


def prepare(
    estimator: Any, rows: Table | np.ndarray, scale: bool | str
) -> tuple[Model, Bool[np.ndarray, " rows"]]:
    """The model to fit, and which rows are fit to train on.

    A table gets a scaler, which sets wild values aside. Vectors get none, be they an array or a
    table's one column of lists, so a wild one is set aside whole.
    """
    if isinstance(rows, Table):
        names = list(rows.numbers)
        if names not in rows.blocks.values() or isinstance(scale, str):
            model = behind_scaler(estimator, rows.numbers, scale, rows.units)
            return model, np.ones(len(rows.numbers), bool)
        estimator.feature_names_in_ = np.array(names, object)  # so that `prepared` names them
        rows = rows.numbers.to_numpy()
    return estimator, _are_ordinary(rows) if scale is True else np.ones(len(rows), bool)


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
