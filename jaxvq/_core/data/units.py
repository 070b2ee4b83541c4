"""The units and the precision in which a learner works."""

from typing import Any, final

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from ..ops import AnyArray, control
from .frame import Frame
from .metric import AbstractMetric

FINE_CELL = 1e-2  # of the data's spread; float32 keeps three digits of such a squared distance
_PROBE_ELEMENTS, _TELLING_COLUMNS = 2**14, 8
_TINY = {4: 1e-18, 8: 1e-140}  # by a float's bytes: below this, squares are lost


@final
class Units(eqx.Module):
    """An origin and a scale, a precision, and the metric whose surface the codes lie on."""

    frame: Frame
    dtype: np.dtype = eqx.field(static=True)
    metric: AbstractMetric = eqx.field(static=True)

    @property
    def is_wide(self) -> bool:
        return self.dtype == np.float64

    def enter(self, x: AnyArray) -> AnyArray:
        return self.frame.enter(x, self.dtype)

    def leave(self, x: AnyArray) -> AnyArray:
        return self.frame.leave(x)

    def project(self, codes: Float[Array, "codes d"]) -> Float[Array, "codes d"]:
        """Codes in these units, put back on the metric's surface."""
        origin, scale = self.frame.origin.value, self.frame.scale.value
        return self.metric.project(codes, -origin / scale, 1 / scale)  # pyright: ignore


def cells_are_fine(squared: Float[AnyArray, " rows"]) -> Bool[AnyArray, ""]:
    """Whether cells are too small for float32's usual arithmetic, from some rows' squared distances
    to their nearest codes, in units of the data's spread. Most of those off a code decide."""
    off_a_code = squared > 0
    return 2 * (off_a_code & (squared < FINE_CELL**2)).sum() >= off_a_code.sum()


def squares_fit(size: float) -> bool:
    """Whether float32 holds the squares of values this large, and of their differences."""
    return size == 0 or 1e-12 < size < 1e12


def probe_step(shape: tuple[int, ...]) -> int:
    """Every so many rows make a sample for `differences_underflow`."""
    return shape[0] // int(np.clip(_PROBE_ELEMENTS // shape[1], 8, 64)) + 1


def differences_underflow(points: Float[AnyArray, "rows d"]) -> Any:
    """Whether two points differ only in values so tiny that no search could tell them apart."""
    if isinstance(points, np.ndarray):  # a few columns tell nearly all points from the rest
        few = points[:, :: -(-points.shape[1] // _TELLING_COLUMNS)]
        keys = _keys(few * (np.abs(few) >= _TINY[points.itemsize]))
        ordered = np.sort(keys)
        if not (repeated := ordered[1:][ordered[1:] == ordered[:-1]]).size:
            return False
        points = points[np.isin(keys, repeated)]
    return underflowing_points(points).any()


def underflowing_points(points: Float[AnyArray, "rows d"]) -> Bool[AnyArray, " rows"]:
    """Which of them differ from some other only in such values."""
    xp, tiny = np if isinstance(points, np.ndarray) else jnp, is_tiny(points)

    def compare() -> Any:
        coarse = xp.where(tiny, 0, points)
        order = xp.argsort(_keys(coarse))
        coarse, bits = coarse[order], _magnitudes(points)[order]
        is_like = (coarse == xp.roll(coarse, 1, axis=0)).all(axis=1)
        differs = is_like & (bits != xp.roll(bits, 1, axis=0)).any(axis=1)
        run = xp.cumsum(~is_like)
        spoiled = xp.sort(xp.where(differs, run, -1))  # `isin` would compare every pair
        return (spoiled[xp.searchsorted(spoiled[:-1], run)] == run)[xp.argsort(order)]

    return control.cond(tiny.any(), compare, lambda: xp.zeros(len(points), bool))


def dtype_to_tell_apart(points: Float[np.ndarray, "rows d"], dtype: np.dtype) -> np.dtype:
    """`dtype`, or float64 if float32 could not tell these points apart."""
    is_lost = dtype == np.float32 and differences_underflow(np.ascontiguousarray(points, dtype))
    return np.dtype(np.float64) if is_lost else dtype


def check_no_underflow(points: Float[np.ndarray, "rows d"], name: str) -> None:
    if points.dtype == np.float64 and differences_underflow(np.ascontiguousarray(points)):
        raise ValueError(
            f"Some rows of {name} differ only in values below {_TINY[8]:g}, the limit at which "
            "their squares are lost. Rescale the data."
        )


def check_survives_float32(rows: Float[np.ndarray, "rows d"]) -> None:
    """Refuse rows whose rounding to float32 would show beside their spread."""
    with np.errstate(over="ignore"):
        rounding = np.abs(rows - rows.astype(np.float32)).max()
    if 0 < (spread := np.ptp(1.0 * rows, axis=0).max()) < rounding / FINE_CELL**2:
        raise ValueError(
            f"Under a trace JAX would round x to float32, by up to {rounding:.3g}, and its values "
            f"differ by only {spread:.3g}. Subtract its offset first, or turn on jax_enable_x64."
        )


def is_all_tiny(offsets: Float[Array, "rows d"]) -> Bool[Array, ""]:
    return jnp.abs(offsets).max() < _TINY[offsets.dtype.itemsize]


def is_tiny(points: AnyArray) -> Any:
    limit, sizes = np.array([_TINY[points.dtype.itemsize]], points.dtype), _magnitudes(points)
    return (sizes > 0) & (sizes < limit.view(sizes.dtype))


def _keys(points: Float[AnyArray, "rows d"]) -> Float[AnyArray, " rows"]:
    """The same for equal points, and seldom for others."""
    return (points * np.sqrt(np.arange(2, points.shape[1] + 2), dtype=points.dtype)).sum(axis=1)


def _magnitudes(points: AnyArray) -> Any:
    """As whole numbers in the same order, since XLA reads the very smallest floats as zero."""
    size = points.dtype.itemsize
    return points.view(f"i{size}") & (2 ** (8 * size - 1) - 1)
