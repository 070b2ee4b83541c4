"""`jaxvq fit`."""

import contextlib
from pathlib import Path
from typing import Any

from sklearn.base import is_regressor

from .. import io
from ..estimators.base import AbstractEstimator
from ..storage import checkpoint, save
from ..tables.pipelines import assign_rows, behind_scaler, draw_rows, prepared
from ..tables.unusual import note_reach
from .files import Data, admit_gaps
from .methods import figures
from .notes import describe, describe_scaling
from .terminal import note, show, working

_ROWS_FOR_REACH = 100_000


def check_target(estimator: AbstractEstimator, target: str | None) -> None:
    if is_regressor(estimator) and target is None:
        raise ValueError("--method recruiting predicts a column. Name it with --target COLUMN.")
    if target is not None and not is_regressor(estimator):
        raise ValueError("--target goes with --method recruiting. Use --ignore to leave one out.")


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
    model, x, y = estimator, data.x, None
    if data.table is not None:
        with io.errors_about(data.name):
            model = behind_scaler(estimator, data.table.numbers, scale, data.table.units)
            y = data.table.numeric_labels()[data.table.is_data] if is_regressor(estimator) else None
        x = prepared(model, x)[data.table.is_data]
        describe_scaling(model, data)
    saving = contextlib.nullcontext() if resume is None else checkpoint(resume)
    with saving:  # The checkpoint is removed only once the model has been saved.
        with io.errors_about(data.name), working("Fitting") as progress:
            estimator.fit(x, y, progress=progress)
            found = figures(estimator, x, y)
            if output is not None:
                some = draw_rows(data.x, _ROWS_FOR_REACH, 0)
                note_reach(model, some, assign_rows(model, some))
        if output is not None:
            save(model, output)
            note(f"Saved the model to {output}")
    show(found, data.summary, as_json)
