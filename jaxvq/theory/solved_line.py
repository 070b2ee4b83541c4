"""Luttrell's solution for uniform data on an endless line, with a code at every integer."""

import numpy as np
from jaxtyping import ArrayLike, Float

from .._core.data import check_count, check_non_negative


def line_overlap(n_events: int) -> float:
    """The best s, (n - 1) / 2n: two codes share the inputs within s of their midpoint."""
    return (check_count(n_events, "n_events") - 1) / (2 * n_events)


def line_probability(
    offset: Float[ArrayLike, "*shape"], n_events: int, overlap: float | None = None
) -> Float[np.ndarray, "*shape"]:
    """Pr(y|x) at `offset` = x - y: the trapezium clip((2s + 1 - 2|x - y|) / 4s, 0, 1).

    `overlap` is s, by default the best for `n_events`.
    """
    s, inside = _checked(n_events, overlap), 1 - 2 * np.abs(np.asarray(offset, np.float64))
    return np.clip(0.5 + inside / (4 * s), 0, 1) if s else np.heaviside(inside, 0.5)


def line_distortion(n_events: int, overlap: float | None = None) -> tuple[float, float]:
    """D1 = (1 + 4s^2) / 6n and D2 = (n - 1)(2s - 1)^2 / 6n, per unit length at unit density.

    At the best overlap, the default, they sum to (2n - 1) / 6n^2.
    """
    s, n = _checked(n_events, overlap), n_events
    return (1 + 4 * s**2) / (6 * n), (n - 1) * (2 * s - 1) ** 2 / (6 * n)


def _checked(n_events: int, overlap: float | None) -> float:
    best = line_overlap(n_events)
    if overlap is not None and check_non_negative(overlap, "overlap") > 0.5:
        raise ValueError(f"overlap must be at most 0.5, or a third code would fire; got {overlap}.")
    return best if overlap is None else overlap
