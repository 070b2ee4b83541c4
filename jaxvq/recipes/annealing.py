"""How the map and the gas train: under a neighbourhood that narrows, in batch or online."""

from typing import Any

import numpy as np
from jaxtyping import ArrayLike, Float, PRNGKeyArray

from .. import hard
from .._core.data import Dataset, check_choice, check_count
from .._core.ops import AnyArray
from . import Progress

_STEPS_PER_CODE = 500  # Kohonen's rule of thumb
_FEWEST_STEPS = 8000


def anneal(
    rule: hard.Rule,
    start: Float[ArrayLike, "codes d"],
    dataset: Dataset,
    method: str,
    n_epochs: int,
    widths: tuple[float, float],
    rates: tuple[float, float],
    key: PRNGKeyArray,
    progress: Progress | None,
) -> Float[AnyArray, "codes d"]:
    """The codes after `n_epochs`, over which width and rate each fall from end to end."""
    if method == "batch":
        schedules = {"width": hard.decay(*widths, n_epochs)}
        report = progress and (lambda done, _: progress(done, n_epochs, np.nan))
        return hard.train_batch(
            rule, start, dataset, max_iter=n_epochs, schedules=schedules, progress=report
        ).prototypes
    steps = n_epochs * len(dataset)
    return hard.train_online(
        rule,
        start,
        dataset,
        hard.decay(*rates, steps),
        steps=steps,
        key=key,
        schedules={"width": hard.decay(*widths, steps)},
        progress=progress and (lambda done: progress(done, steps, np.nan)),
    )


def count_epochs(n_epochs: int | None, method: str, n_codes: int, n_rows: int, batch: int) -> int:
    """`n_epochs` checked; by default `batch`, or online enough for 500 steps per code."""
    check_choice(method, "method", ("batch", "online"))
    if n_epochs is not None:
        return check_count(n_epochs, "n_epochs")
    return (
        batch if method == "batch" else -(-max(_STEPS_PER_CODE * n_codes, _FEWEST_STEPS) // n_rows)
    )


def ends(value: Any, name: str) -> tuple[float, float]:
    """A schedule's first and last value. One number is a constant."""
    pair = np.asarray(value)
    if pair.dtype.kind not in "iuf" or pair.shape not in [(), (2,)] or not (pair > 0).all():
        raise ValueError(
            f"{name} must be a positive number or a (first, last) pair, got {value!r}."
        )
    return float(pair.flat[0]), float(pair.flat[-1])
