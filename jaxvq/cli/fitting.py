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
from .files import Data, admit_gaps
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


def run(
    estimator: Any,
    data: Data,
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
        table = data.table if is_regressor(estimator) else None
        y = None if table is None else table.numeric_labels()[has_values]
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
