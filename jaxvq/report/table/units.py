"""What the page shows when a unit is pointed at, within a budget of bytes."""

from typing import Any

import numpy as np
import pandas as pd

from ...estimators.pipelines import estimator_of, user_codebook
from .mapping import MappedRows
from .profiles import Feature

_ROW_BYTES = 1_200_000
_BYTES_PER_NUMBER = 11
_LONGEST_CELL = 60
_MOST_ROWS_PER_UNIT = 100
_MOST_TEXT_COLUMNS = 12


def describing_columns(mapped: MappedRows) -> list[str]:
    """The columns whose commonest value may describe a cluster."""
    left_out = {} if mapped.table is None else mapped.table.left_out
    return [name for name, why in left_out.items() if why in ("label", "text")][:_MOST_TEXT_COLUMNS]


def rows_to_show(mapped: MappedRows, n_features: int) -> np.ndarray:
    """As many of each unit's nearest rows as fit the budget, in the order of the units."""
    row_bytes = _BYTES_PER_NUMBER * (n_features + 1) + 20 * len(describing_columns(mapped))
    limits = np.arange(1, _MOST_ROWS_PER_UNIT + 1)
    fits = np.minimum(mapped.hits, limits[:, None]).sum(axis=1) * row_bytes <= _ROW_BYTES
    code, distance = mapped.assignment
    order = np.lexsort((distance, code))[np.count_nonzero(code < 0) :]
    rank = np.arange(len(order)) - np.repeat(np.cumsum(mapped.hits) - mapped.hits, mapped.hits)
    return order[rank < max(fits.sum(), 1)]


def describe_units(
    mapped: MappedRows, features: list[Feature], rows: np.ndarray, cells: pd.DataFrame
) -> dict[str, Any]:
    """The page's data. `cells` has the describing columns of at least the `rows` to show."""
    som, codebook = estimator_of(mapped.model), user_codebook(mapped.model)
    units = [
        {
            "at": som.positions_[unit].round(3).tolist(),
            "cluster": int(mapped.of_unit[unit]),
            "hits": int(mapped.hits[unit]),
            "values": [feature.spell(code[feature.column]) for feature in features],
            "rows": [],
        }
        for unit, code in enumerate(codebook.tolist())
    ]
    numbers = mapped.x[rows][:, [feature.column for feature in features]].tolist()
    words = cells.loc[rows].to_numpy().tolist()
    for row, texts, values in zip(rows.tolist(), words, numbers, strict=True):
        shown = [row + 1, *map(_shorten, texts), *map(_plain, values)]
        units[mapped.assignment.code[row]]["rows"].append(shown)
    return {
        "lattice": som.lattice,
        "columns": int(som.shape_[1]),
        "features": [{"name": f.name, "mean": f.mean, "spread": f.spread} for f in features],
        "headings": ["row", *cells.columns, *(feature.name for feature in features)],
        "units": units,
    }


def _shorten(cell: str) -> str:
    return cell if len(cell) <= _LONGEST_CELL else cell[: _LONGEST_CELL - 1] + "…"


def _plain(value: float) -> str:
    return "" if np.isnan(value) else f"{value:.7g}"
