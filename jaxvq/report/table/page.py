"""Putting the page together."""

import os
from collections.abc import Sequence
from typing import Any

import jinja2
import numpy as np
import pandas as pd

from ... import plot
from ...io import atomic_write
from ...tables.mapping import MappedRows
from ...tables.pipelines import estimator_of, is_standardised, scaler_of
from .pictures import Pictures
from .profiles import (
    Feature,
    categories,
    describe_features,
    describe_label,
    dividing_names,
    traits,
)
from .units import describe_units, rows_to_list, shown_cells, shown_names, units_of_rows

_MOST_FEATURES = 64
_ROWS_FOR_CATEGORIES = 10_000
_MOST_CATEGORY_COLUMNS = 40

_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader(__package__ or "", "."),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_TEMPLATES.policies["json.dumps_kwargs"] = {"separators": (",", ":"), "ensure_ascii": False}
_TEMPLATES.filters |= {"grouped": "{:,.0f}".format, "percent": "{:.0%}".format}


def write_report(
    path: str | os.PathLike, mapped: MappedRows, title: str = "Map", show: Sequence[str] = ()
) -> str:
    """Write one HTML file that needs no network: the clusters, the pictures and the figures.

    It lists rows by number, with their values in the columns that were used. It has a row's cell
    of any other column only if `show` names that column.

    Returns:
        What the page holds of the table, in words.
    """
    show = shown_names(mapped.table, show)
    every_feature, som = describe_features(mapped), estimator_of(mapped.model)
    features, pictures = every_feature[:_MOST_FEATURES], Pictures(mapped)
    listed, clusters = rows_to_list(mapped, len(features)), _clusters(mapped, every_feature)
    cells = shown_cells(mapped, show, listed)
    contents = _contents(mapped, len(listed), show, len(cells), clusters)
    data = {
        "box": pictures.box,
        "lattice": som.lattice,
        "columns": int(som.shape_[1]),
        "features": [feature.name for feature in features],
        "units": describe_units(mapped, features, listed),
        "nRows": len(mapped.x),
        "unitsOfRows": units_of_rows(mapped),
        "shownNames": show,
        "shownCells": cells,
    }
    page = _TEMPLATES.get_template("page.html").render(
        title=title,
        line_offset=_line_offset(mapped),
        telling=dividing_names(features, is_noise=False),
        noise=dividing_names(features, is_noise=True),
        contents=contents,
        mapped=mapped,
        som=som,
        scaler=scaler_of(mapped.model),
        standardised=is_standardised(mapped.model),
        every_feature=every_feature,
        features=features,
        clusters=clusters,
        labels=_labels(mapped, show),
        pictures=pictures,
        data=data,
    )
    with atomic_write(path) as file:
        file.write(page.encode(errors="replace"))
    return contents


def _contents(
    mapped: MappedRows, n_listed: int, show: list[str], n_shown: int, clusters: list[dict]
) -> str:
    n_rows = len(mapped.x)
    which = f"all {n_rows:,}" if n_listed == n_rows else f"{n_listed:,} of the {n_rows:,}"
    said = [f"The report lists {which} rows by number, with their values in the columns used."]
    if show:
        said.append(f"As asked, it also shows {', '.join(show)} for {n_shown:,} rows.")
    if mapped.table is not None and mapped.table.left_out.keys() - set(show):
        said.append("No other column's cells stand beside a row.")
    summed_up = [] if mapped.labels is None else [str(mapped.labels.name)]
    summed_up += [category.column for cluster in clusters for category in cluster["categories"]]
    if summed_up:
        names = ", ".join(dict.fromkeys(summed_up))
        said.append(f"It sums up {names} over groups of rows.")
        said.append("To keep a column out of that, name it with --ignore.")
    return " ".join(said)


def _line_offset(mapped: MappedRows) -> int | None:
    """What to add to a row's number for its line in the file, if that is the same for all."""
    source: Any = mapped.table and mapped.table.source
    if not source or source.first_line is None:
        return None
    is_unbroken = source.body.rstrip(b"\n ,;\t|").count(b"\n") + 1 == len(mapped.x)
    return source.first_line - 1 if is_unbroken else None


def _category_cells(mapped: MappedRows) -> pd.DataFrame:
    """A sample of the columns that may describe a cluster. Ignored columns and codes may not."""
    left_out = {} if mapped.table is None else mapped.table.left_out
    names = [name for name, why in left_out.items() if why in ("label", "text", "two values")]
    if mapped.table is None or not names:
        return pd.DataFrame(index=np.arange(0))
    rows = np.random.default_rng(0).permutation(len(mapped.x))[:_ROWS_FOR_CATEGORIES]
    return mapped.table.take(rows, names[:_MOST_CATEGORY_COLUMNS]).map(str.strip)


def _clusters(mapped: MappedRows, features: list[Feature]) -> list[dict]:
    cells = _category_cells(mapped)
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


def _labels(mapped: MappedRows, show: list[str]) -> dict[str, Any] | None:
    """The label's classes, and how many rows of each every cluster holds."""
    if (labels := mapped.labels) is None:
        return None
    if labels.dtype == object and labels.name not in show:  # One row's label may be its name.
        labels = labels.mask(labels.notna() & ~labels.duplicated(keep=False), "(one of a kind)")
    classes, of_row = plot.classes_of(labels), mapped.of_row
    counts = np.zeros((len(classes.names), mapped.n_clusters), int)
    np.add.at(counts, (classes.of_row[of_row >= 0], of_row[of_row >= 0]), 1)
    feature, code = describe_label(mapped), mapped.assignment.code
    return {
        "name": labels.name,
        "of_row": labels,
        "classes": [
            entry
            for entry in zip(classes.names, classes.colours, counts.tolist(), strict=True)
            if any(entry[2])
        ],
        "feature": feature,
        "of_unit": feature and feature.typical_of(labels.to_numpy(), code, len(mapped.hits)),
    }
