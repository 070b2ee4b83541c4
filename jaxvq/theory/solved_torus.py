"""Luttrell's three hard codes for the torus (cos a, sin a, cos b, sin b).

Type 1 cuts a into M arcs and ignores b. Type 2 cuts both, into sqrt(M) by sqrt(M) cells. Type 3 is
factorial: M / 2 codes cut a, M / 2 cut b, and each half has half the probability.
"""

import math

import numpy as np
from jaxtyping import ArrayLike, Float

from .._core.data import check_choice, check_count
from .manifolds import circle, torus
from .tabulation import as_points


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
    _check(kind, n_codes, n_events)
    if kind == 1:
        return 4 - 2 * arc_radius(n_codes) ** 2
    if kind == 2:
        return 4 - 4 * arc_radius(math.sqrt(n_codes)) ** 2
    return 4 - 4 * n_events / (n_events + 1) * arc_radius(n_codes / 2) ** 2


def torus_code(
    kind: int, n_codes: int, n_events: int, x: Float[ArrayLike, "rows 4"]
) -> tuple[Float[np.ndarray, "rows codes"], Float[np.ndarray, "codes 4"]]:
    """Pr(y|x) at these points of the torus, and the codebook, of type 1, 2 or 3."""
    _check(kind, n_codes, n_events)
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


def _check(kind: int, n_codes: int, n_events: int) -> None:
    check_choice(kind, "kind", (1, 2, 3))
    check_count(n_codes, "n_codes", least=2)
    check_count(n_events, "n_events")


def _in_four_dimensions(values: ArrayLike, name: str) -> Float[np.ndarray, "rows 4"]:
    points = as_points(values, name)
    if points.shape[1] != 4:
        raise ValueError(f"The torus has 4 features, but {name} has {points.shape[1]}.")
    return points
