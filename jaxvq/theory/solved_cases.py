"""Luttrell's solved cases: their distributions, as even grids of rows, and their solutions.

On the line, the data is uniform and endless, with a code at every integer.

The torus (cos a, sin a, cos b, sin b) has three hard codes. Type 1 cuts a into M arcs and ignores
b. Type 2 cuts both, into sqrt(M) by sqrt(M) cells. Type 3 is factorial: M / 2 codes cut a, M / 2
cut b, and each half has half the probability.
"""

import math

import numpy as np
from jaxtyping import ArrayLike, Float

from .._core.data import check_choice, check_count, check_non_negative
from .tabulation import as_points


def line(n_points: int, length: float = 1.0) -> Float[np.ndarray, "n_points 1"]:
    """Uniform on [0, length]: the midpoints of equal cells."""
    shares = (np.arange(check_count(n_points, "n_points")) + 0.5) / n_points
    return check_non_negative(length, "length") * shares[:, None]


def circle(n_points: int) -> Float[np.ndarray, "n_points 2"]:
    """Uniform on the unit circle."""
    angle = line(n_points, 2 * np.pi)
    return np.hstack([np.cos(angle), np.sin(angle)])


def torus(side: int) -> Float[np.ndarray, "side*side 4"]:
    """(cos a, sin a, cos b, sin b) for uniform angles, `side` values of each; b runs faster."""
    ring = circle(check_count(side, "side"))
    return np.hstack([np.repeat(ring, side, axis=0), np.tile(ring, (side, 1))])


def line_overlap(n_events: int) -> float:
    """The best s, (n - 1) / 2n: two codes share the inputs within s of their midpoint."""
    return (check_count(n_events, "n_events") - 1) / (2 * n_events)


def line_probability(
    offset: Float[ArrayLike, "*shape"], n_events: int, overlap: float | None = None
) -> Float[np.ndarray, "*shape"]:
    """Pr(y|x) at `offset` = x - y: the trapezium clip((2s + 1 - 2|x - y|) / 4s, 0, 1).

    `overlap` is s, by default the best for `n_events`.
    """
    s, inside = _checked_overlap(n_events, overlap), 1 - 2 * np.abs(np.asarray(offset, np.float64))
    return np.clip(0.5 + inside / (4 * s), 0, 1) if s else np.heaviside(inside, 0.5)


def line_distortion(n_events: int, overlap: float | None = None) -> tuple[float, float]:
    """D1 = (1 + 4s^2) / 6n and D2 = (n - 1)(2s - 1)^2 / 6n, per unit length at unit density.

    At the best overlap, the default, they sum to (2n - 1) / 6n^2.
    """
    s, n = _checked_overlap(n_events, overlap), n_events
    return (1 + 4 * s**2) / (6 * n), (n - 1) * (2 * s - 1) ** 2 / (6 * n)


def _checked_overlap(n_events: int, overlap: float | None) -> float:
    best = line_overlap(n_events)
    if overlap is not None and check_non_negative(overlap, "overlap") > 0.5:
        raise ValueError(f"overlap must be at most 0.5, or a third code would fire; got {overlap}.")
    return best if overlap is None else overlap


def arc_radius(n_arcs: float) -> float:
    """R(k) = (k / pi) sin(pi / k): the radius of the centroid of a k-th of the unit circle."""
    if not n_arcs >= 1:
        raise ValueError(f"A circle has at least 1 arc, got {n_arcs}.")
    return n_arcs / math.pi * math.sin(math.pi / n_arcs)


def torus_distortion(kind: int, n_codes: int, n_events: int) -> float:
    """D1 + D2 of type 1, 2 or 3: 4 - 2 R(M)^2, 4 - 4 R(sqrt M)^2 or 4 - 4n R(M / 2)^2 / (n + 1).

    The formula is given for any M, although type 2 exists only for a square M, and type 3 for an
    even one.
    """
    _check_torus_code(kind, n_codes, n_events)
    if kind == 1:
        return 4 - 2 * arc_radius(n_codes) ** 2
    if kind == 2:
        return 4 - 4 * arc_radius(math.sqrt(n_codes)) ** 2
    return 4 - 4 * n_events / (n_events + 1) * arc_radius(n_codes / 2) ** 2


def torus_code(
    kind: int, n_codes: int, n_events: int, x: Float[ArrayLike, "rows 4"]
) -> tuple[Float[np.ndarray, "rows codes"], Float[np.ndarray, "codes 4"]]:
    """Pr(y|x) at these points of the torus, and the codebook, of type 1, 2 or 3."""
    _check_torus_code(kind, n_codes, n_events)
    x = _in_four_dimensions(x, "x")
    side, half = math.isqrt(n_codes), n_codes // 2
    if kind == 1:
        groups = [np.kron([1, 0], arc_radius(n_codes) * circle(n_codes))]
    elif kind == 2 and side**2 == n_codes:
        groups = [arc_radius(side) * torus(side)]
    elif kind == 3 and 2 * half == n_codes:
        radius = 2 * n_events / (n_events + 1) * arc_radius(half)
        groups = [np.kron(plane, radius * circle(half)) for plane in np.eye(2)]
    else:
        needs = "a square" if kind == 2 else "an even"
        raise ValueError(f"Type {kind} needs {needs} number of codes, got {n_codes}.")
    p = np.hstack([np.eye(len(codes))[np.argmax(x @ codes.T, axis=1)] for codes in groups])
    return p / len(groups), np.vstack(groups)


def plane_mixing(codebook: Float[ArrayLike, "codes 4"]) -> float:
    """How far a torus code is from factorial: 0 if each code lies in one of the two planes.

    It is the codes' total length in their weaker plane over that in their stronger: 1 for type 2.
    """
    lengths = np.linalg.norm(_in_four_dimensions(codebook, "codebook").reshape(-1, 2, 2), axis=2)
    return float(lengths.min(axis=1).sum() / (lengths.max(axis=1).sum() or 1))


def _check_torus_code(kind: int, n_codes: int, n_events: int) -> None:
    check_choice(kind, "kind", (1, 2, 3))
    check_count(n_codes, "n_codes", least=2)
    check_count(n_events, "n_events")


def _in_four_dimensions(values: ArrayLike, name: str) -> Float[np.ndarray, "rows 4"]:
    points = as_points(values, name)
    if points.shape[1] != 4:
        raise ValueError(f"The torus has 4 features, but {name} has {points.shape[1]}.")
    return points
