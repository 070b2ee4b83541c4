"""`jaxvq apply`."""

import re
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.base import is_regressor

from .. import io
from ..tables import load, pipelines
from ..tables.pipelines import Model
from ..tables.unusual import Unusual, find_unusual
from .files import Data, admit_gaps, is_table, read
from .notes import describe, describe_escapes, describe_marks, describe_novelty
from .terminal import note, working

# The reader's cures by flags that choose columns. Here the model chooses them.
_CHOICES = re.compile(
    r" Use one with --keep-column\.|, or leave the column out with --ignore .*?(?=\.( |$))"
)


def run(path: Path, name: str, output: Path, fill: bool, layout: dict[str, Any]) -> None:
    model = load_fitted(path)
    n_features = pipelines.n_features(model)
    columns = pipelines.feature_names(model) if is_table(name) else None
    try:
        data = read(name, columns=columns, **layout)
    except ValueError as error:
        raise ValueError(_CHOICES.sub("", str(error))) from error
    if columns is None and data.table is not None:
        data = _by_position(data, n_features, layout)
    if (found := data.x.shape[1]) != n_features:
        raise ValueError(
            f"{name} has {found} features, but {path} takes {n_features}. "
            "Give data with the columns that the model was fitted to."
        )
    describe(data, can_choose=False)
    admit_gaps(pipelines.estimator_of(model), data)
    with io.errors_about(data.name), working("Applying"):
        if data.table is not None:
            pipelines.check_units(model, data.table)
        assignment = pipelines.assign_rows(model, data.x)
        unusual = find_unusual(model, data.x, assignment)
        results = result_columns(model, data, assignment, unusual, fill)
    with working("Writing"):
        n_escaped = io.write_rows(output, data.table or data.x, results)
    describe_novelty(model, data, unusual)
    describe_marks(unusual)
    describe_escapes(n_escaped, output)
    note(f"Wrote {output}")


def load_fitted(path: Path) -> Model:
    if path.is_dir() or path.suffix.lower() in (".csv", ".tsv", ".xlsx", ".parquet", ".npy"):
        raise ValueError(
            f"{path} is not a jaxvq model. Name the model first, such as out/model.npz."
        )
    model = load(path)
    if not hasattr(estimator := pipelines.estimator_of(model), "codebook_"):
        raise ValueError(
            f"{path} holds a {type(estimator).__name__}, not a fitted estimator. "
            "Write one with 'jaxvq fit -o'."
        )
    return model


def result_columns(
    model: Model, data: Data, assignment: pipelines.Assignment, unusual: Unusual, fill: bool
) -> dict[str, np.ndarray]:
    """The columns that go beside the input's. A row without a code leaves them empty."""
    estimator, (code, distance) = pipelines.estimator_of(model), assignment
    columns: dict[str, np.ndarray] = {"code": np.ma.masked_less(code, 0)}
    if hasattr(estimator, "clusters_"):
        columns["cluster"] = np.ma.masked_where(code < 0, estimator.clusters_[code])
    columns["distance"] = distance
    if is_regressor(estimator):
        columns["prediction"] = pipelines.predict_rows(model, data.x)
    if fill and data.table is not None:
        for name in data.table.gaps:
            column = data.features.index(name)
            columns[f"{name}_filled"] = pipelines.filled_column(model, data.x, code, column)
    columns["unusual"] = marks = np.full(len(code), "", object)
    for reason, rows in unusual.reasons().items():
        marks[rows] = [f"{mark} / {reason}" if mark else reason for mark in marks[rows]]
    return columns


def _by_position(data: Data, n_features: int, layout: dict[str, Any]) -> Data:
    """A model without column names takes a table's numeric columns in order."""
    assert data.table is not None
    names = data.table.names
    numeric = None, "constant", "two values"
    columns = [name for name in names if data.table.left_out.get(name) in numeric]
    choices = names, *data.table.blocks.values(), columns, data.features
    columns = next((choice for choice in choices if len(choice) == n_features), columns)
    return data if columns == data.features else read(data.name, columns=columns, **layout)
