"""The distributions of Luttrell's solved cases, as even grids of rows of equal weight."""

import numpy as np
from jaxtyping import Float

from .._core.data import check_count, check_non_negative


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
