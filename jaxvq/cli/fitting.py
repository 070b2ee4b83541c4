"""`jaxvq fit`."""

import contextlib
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.base import is_regressor

from .. import io
from ..estimators.base import AbstractEstimator
from ..storage import checkpoint, save
from ..tables.pipelines import assign_rows, draw_rows, prepared
from ..tables.training import prepare
from ..tables.unusual import note_reach
from .files import Data, admit_gaps
from .methods import figures
from .notes import describe, describe_scaling, describe_wild_rows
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
    with io.errors_about(data.name):
        model, is_ordinary = prepare(estimator, data.table or data.x, scale)
        x, y, weight = data.x, None, is_ordinary
        if table := data.table:
            x, weight = prepared(model, x)[table.is_data], is_ordinary[table.is_data]
            y = table.numeric_labels()[table.is_data] if is_regressor(estimator) else None
    describe_scaling(model, data)
    describe_wild_rows(np.flatnonzero(~is_ordinary))
    # A wild row gets no weight, since to take it out would copy a file that may not fit in memory.
    weight = None if weight.all() else weight.astype(np.float32)
    saving = contextlib.nullcontext() if resume is None else checkpoint(resume)
    with saving:  # The checkpoint is removed only once the model has been saved.
        with io.errors_about(data.name), working("Fitting") as progress:
            estimator.fit(x, y, sample_weight=weight, progress=progress)
            found = figures(estimator, x, y, weight)
            if output is not None:
                some = draw_rows(np.flatnonzero(is_ordinary), _ROWS_FOR_REACH, 0)
                some = data.x if len(some) == len(data.x) else data.x[some]
                note_reach(model, some, assign_rows(model, some))
        if output is not None:
            save(model, output)
            note(f"Saved the model to {output}")
    show(found, data.summary, as_json)
