"""`jaxvq fit`."""

import contextlib
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.base import is_regressor

from .. import io
from ..estimators.base import AbstractEstimator
from ..storage import checkpoint, save
from ..tables.pipelines import assign_rows, draw_rows
from ..tables.training import plan_training, training_rows
from ..tables.unusual import note_reach
from .files import Data, admit_gaps, read
from .methods import figures
from .notes import describe, describe_scaling, describe_wild_rows
from .terminal import note, show, working

_ROWS_FOR_REACH = 100_000


def check_target(estimator: AbstractEstimator, target: str | None, ignore: list[str]) -> None:
    if is_regressor(estimator) and target is None:
        raise ValueError("--method recruiting predicts a column. Name it with --target COLUMN.")
    if target is not None and not is_regressor(estimator):
        raise ValueError("--target goes with --method recruiting. Use --ignore to leave one out.")
    if target in ignore:
        raise ValueError(f"{target!r} is both the target and ignored. Name it only once.")


def check_checkpoint(resume: Path | None, output: Path | None) -> None:
    if resume and output and resume.resolve() == output.resolve():
        raise ValueError(f"The checkpoint is removed after the fit, so it cannot be {output} too.")


def more_predictors(data: Data) -> list[str]:
    """The features and any two-valued columns, which spoil clusters but help to predict."""
    left_out = {} if data.table is None else data.table.left_out
    if data.table is None or "two values" not in left_out.values():
        return []
    return [name for name in data.table.names if left_out.get(name) in (None, "two values")]


def read_target(data: Data, layout: dict[str, Any]) -> np.ndarray:
    """The label as numbers. One that is not plainly so is read again, and checked as a feature."""
    assert data.table is not None and data.table.labels is not None
    name, y, is_data = data.table.labels.name, data.table.labels.to_numpy(), data.table.is_data
    if y.dtype == object:
        skip, keep = (np.flatnonzero(which) + 1 for which in (~is_data, is_data))
        same_rows = {"skip_rows": skip.tolist(), "keep_rows": keep.tolist()}
        y = read(data.name, columns=[name], **layout | same_rows).x[:, 0]
    if (gaps := np.flatnonzero(np.isnan(y) & ~np.isnan(data.x).all(axis=1))).size:
        raise ValueError(
            f"{data.name}: {data.table.source.place(int(gaps[0]))[0]}, column {name!r}: there is "
            "no number to predict. Fill it in, or remove the row."
        )
    return y


def run(
    estimator: Any,
    data: Data,
    target: np.ndarray | None,
    scale: bool | str,
    output: Path | None,
    resume: Path | None,
    as_json: bool,
) -> None:
    describe(data)
    admit_gaps(estimator, data)
    with io.errors_about(data.name):
        model, has_values, is_wild = plan_training(estimator, data.table or data.x, scale)
        x = training_rows(model, data.table or data.x, np.flatnonzero(has_values))
        y = None if target is None else target[has_values]
    describe_scaling(model, data)
    describe_wild_rows(np.flatnonzero(is_wild))
    # A wild row gets no weight, since to take it out would copy a file that may not fit in memory.
    weight = (~is_wild[has_values]).astype(np.float32) if is_wild.any() else None
    saving = contextlib.nullcontext() if resume is None else checkpoint(resume)
    with saving:  # The checkpoint is removed only once the model has been saved.
        with io.errors_about(data.name), working("Fitting") as progress:
            estimator.fit(x, y, sample_weight=weight, progress=progress)
            found = figures(estimator, x, y, weight)
            if output is not None:
                some = draw_rows(np.flatnonzero(has_values & ~is_wild), _ROWS_FOR_REACH, 0)
                some = data.x if len(some) == len(data.x) else data.x[some]
                note_reach(model, some, assign_rows(model, some))
        if output is not None:
            save(model, output)
            note(f"Saved the model to {output}")
    show(found, data.summary, as_json)
