"""The units and the precision in which a learner works."""

from typing import Any, final

import equinox as eqx
import numpy as np
from jaxtyping import Array, Bool, Float

from ..ops import AnyArray, array_module, control
from .frame import Frame
from .metric import AbstractMetric

_FINE_CELL = 1e-2  # of the data's spread; float32 keeps three digits of such a squared distance
_PROBE_ELEMENTS = 2**14
_TINY = {4: 1e-18, 8: 1e-140}  # by a float's bytes: below this, squares are lost


@final
class Units(eqx.Module):
    """An origin and a scale, a precision, and the metric whose surface the codes lie on."""

    frame: Frame
    dtype: np.dtype = eqx.field(static=True)
    metric: AbstractMetric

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
    return 2 * (off_a_code & (squared < _FINE_CELL**2)).sum() >= off_a_code.sum()


def squares_fit(size: float) -> bool:
    """Whether float32 holds the squares of values this large, and of their differences."""
    return size == 0 or 1e-12 < size < 1e12


def probe_step(shape: tuple[int, ...]) -> int:
    """Every so many rows make a sample for `is_blurred`."""
    return shape[0] // int(np.clip(_PROBE_ELEMENTS // shape[1], 8, 64)) + 1


def is_blurred(points: Float[AnyArray, "rows d"]) -> Any:
    """Whether two points differ only in values so tiny that no search could tell them apart."""
    xp, tiny = array_module(points), _tiny(points)

    def compare() -> Any:
        coarse = xp.where(tiny, 0, points)
        slope = np.sqrt(np.arange(2, points.shape[1] + 2), dtype=points.dtype)
        order = xp.argsort(xp.sum(coarse * slope, axis=1))  # brings equal points together
        coarse, bits = coarse[order], _magnitudes(points)[order]
        return ((coarse[1:] == coarse[:-1]).all(axis=1) & (bits[1:] != bits[:-1]).any(axis=1)).any()

    return control.cond(tiny.any(), compare, lambda: xp.array(False))


def dtype_that_parts(points: Float[np.ndarray, "rows d"], dtype: np.dtype, name: str) -> np.dtype:
    """`dtype`, or float64 if only that tells these points apart."""
    for choice in dtype, np.dtype(np.float64):
        if not is_blurred(np.ascontiguousarray(points, choice)):
            return choice
    raise ValueError(
        f"Some rows of {name} differ only in values below {_TINY[8]:g}, the limit at which their "
        "squares are lost. Rescale the data."
    )


def _tiny(points: AnyArray) -> Any:
    limit = _magnitudes(np.array([_TINY[points.dtype.itemsize]], points.dtype))
    return (_magnitudes(points) > 0) & (_magnitudes(points) < limit)


def _magnitudes(points: AnyArray) -> Any:
    """As whole numbers in the same order, since XLA reads the very smallest floats as zero."""
    kind = np.dtype(f"i{points.dtype.itemsize}")
    return points.view(kind) & np.iinfo(kind).max
