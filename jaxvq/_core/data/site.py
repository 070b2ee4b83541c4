"""Where a dataset's rows are worked on, and in what precision."""

import contextlib
import warnings
from typing import Any, NamedTuple, Self

import numpy as np
from jaxtyping import Float
from scipy.spatial.distance import cdist

from .. import ops
from ..ops import AnyArray
from .blocks import small_blocks
from .frame import Frame
from .units import FINE_CELL, Units, probe_step, squares_fit


class Site(NamedTuple):
    """A CPU always has float64. A GPU has it only for rows or a fit that need it, and a TPU never.

    Attributes:
        platform: "cpu", "gpu" or "tpu".
        devices: Where rows from the host go.
        dtype: Of the rows there.
        is_wide: Whether sums are taken in float64.
        origin: What the host takes from float64 rows, before it narrows them for a TPU.
    """

    platform: str
    devices: tuple[Any, ...]
    dtype: np.dtype
    is_wide: bool
    origin: Float[np.ndarray, " d"] | None = None

    @classmethod
    def of(cls, reader: Any, platform: str, devices: tuple[Any, ...], need: str | None) -> Self:
        """`need` is the reason, if there is one, why the work cannot do without float64."""
        is_wide = need is not None or reader.dtype == np.float64
        if ops.has_native_float64(platform) or not is_wide:
            return cls(platform, devices, reader.dtype, is_wide or platform == "cpu")
        if need is None and (origin := _origin_for_float32(reader)) is not None:
            return cls(platform, devices, np.dtype(np.float32), False, origin)
        cpu, need = (
            ops.check_cpu_device(),
            need or "float32 cannot hold both these rows' range and their detail",
        )
        warnings.warn(f"A TPU has no float64, and {need}, so this runs on the CPU.", stacklevel=2)
        return cls("cpu", (cpu,), reader.dtype, True)

    def computing(self, wide: bool) -> contextlib.AbstractContextManager:
        return ops.on_host(wide and self.is_wide, self.platform)

    def enter(self, points: Any) -> Any:
        """Rows or codes as the devices hold them."""
        return (points if self.origin is None else points - self.origin).astype(
            self.dtype, copy=False
        )

    def leave(self, points: AnyArray) -> AnyArray:
        """From the devices to the host, and back to the user's origin."""
        points = ops.to_host(points)
        return points if self.origin is None else points + self.origin

    def adjusted(self, units: Units | None) -> Units | None:
        """The same working units, for rows as the devices hold them."""
        if units is None or self.origin is None:
            return units
        frame = Frame(units.frame.origin.value - self.origin, units.frame.scale.value)
        return Units(frame, units.dtype, units.metric)


def _origin_for_float32(reader: Any) -> Float[np.ndarray, " d"] | None:
    """A point about which float32 keeps the rows' detail, if there is one."""
    probe = np.asarray(reader.take(slice(None, None, probe_step(reader.rows.shape))), np.float64)
    # Unit vectors must stay on their sphere.
    origin = np.median(probe, axis=0) if reader.metric.is_flat else np.zeros(probe.shape[1])
    parts = (reader.take(where) for where in small_blocks(reader.rows.shape))
    reach, apart = max(np.abs(part - origin).max() for part in parts), cdist(probe, probe)
    spacing = np.median(np.where(apart > 0, apart, np.inf).min(axis=1))
    # A value that is not finite is named later, by the usual checks.
    is_lost = np.isfinite(reach) and (spacing < FINE_CELL**2 * reach or not squares_fit(reach))
    return None if is_lost else origin
