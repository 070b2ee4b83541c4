"""Putting the page together."""

import os
from typing import Any

import jinja2
import numpy as np
import pandas as pd

from ... import plot
from ...estimators.pipelines import estimator_of, is_standardised
from ...io import atomic_write
from .mapping import MappedRows
from .pictures import Pictures
from .profiles import Feature, categories, describe_features, describe_label, traits
from .units import describe_units, describing_columns, rows_to_show

_MOST_FEATURES = 64
_ROWS_FOR_CATEGORIES = 10_000

_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader(__package__ or "", "."),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_TEMPLATES.policies["json.dumps_kwargs"] = {"separators": (",", ":"), "ensure_ascii": False}
_TEMPLATES.filters |= {"grouped": "{:,.0f}".format, "percent": "{:.0%}".format}


def write_report(path: str | os.PathLike, mapped: MappedRows, title: str = "Map") -> None:
    """Write one HTML file that needs no network: the clusters, the pictures and the figures.

    It holds rows of the table, which pointing at a unit shows.
    """
    every_feature = describe_features(mapped)
    features = every_feature[:_MOST_FEATURES]
    shown, surveyed = rows_to_show(mapped, len(features)), _survey(len(mapped.x))
    cells = _cells(mapped, np.union1d(shown, surveyed))
    page = _TEMPLATES.get_template("page.html").render(
        title=title,
        mapped=mapped,
        som=estimator_of(mapped.model),
        standardised=is_standardised(mapped.model),
        every_feature=every_feature,
        features=features,
        clusters=_clusters(mapped, every_feature, cells.loc[surveyed]),
        labels=_labels(mapped),
        pictures=Pictures(mapped),
        data=describe_units(mapped, features, shown, cells.iloc[:, :0]),
    )
    with atomic_write(path) as file:
        file.write(page.encode(errors="replace"))


def _survey(n_rows: int) -> np.ndarray:
    return np.random.default_rng(0).permutation(n_rows)[:_ROWS_FOR_CATEGORIES]


def _cells(mapped: MappedRows, rows: np.ndarray) -> pd.DataFrame:
    if mapped.table is None or not (names := describing_columns(mapped)):
        return pd.DataFrame(index=rows)
    return mapped.table.take(rows).loc[:, names].map(str.strip)


def _clusters(mapped: MappedRows, features: list[Feature], cells: pd.DataFrame) -> list[dict]:
    sizes, of_row = np.bincount(mapped.of_unit, mapped.hits), mapped.of_row[cells.index]
    return [
        {
            "number": number,
            "colour": colour,
            "size": sizes[number],
            "share": sizes[number] / sizes.sum(),
            "traits": traits(features, number),
            "categories": categories(cells, of_row == number),
        }
        for number, colour in enumerate(plot.cluster_colours(mapped.n_clusters))
    ]


def _labels(mapped: MappedRows) -> dict[str, Any] | None:
    """The label's classes, and how many rows of each every cluster holds."""
    if mapped.labels is None:
        return None
    classes, of_row = plot.classes_of(mapped.labels), mapped.of_row
    counts = np.zeros((len(classes.names), mapped.n_clusters), int)
    np.add.at(counts, (classes.of_row[of_row >= 0], of_row[of_row >= 0]), 1)
    rows = list(zip(classes.names, classes.colours, counts.tolist(), strict=True))
    return {"name": mapped.labels.name, "classes": rows, "feature": describe_label(mapped)}
