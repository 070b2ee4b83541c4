"""Rows on their way to a device, in blocks of a few fixed shapes."""

from collections import deque
from typing import NamedTuple

import jax
import numpy as np
from jax.sharding import NamedSharding
from jaxtyping import Array, Float

from .kernel import Memory

CHUNK_ELEMENTS = 2**23
SMALLEST_CHUNK = 512
_ALIGNMENT = 64  # on CPU, JAX adopts memory aligned like this without a copy


class Chunk(NamedTuple):
    """Rows in working units. Padding has weight 0, and repeats a real row unless `size` is given.

    Attributes:
        gaps: Whether `x` may hold NaN for values that are missing.
        size: The number of real rows, in chunks that only the kernel reads. It skips the rest.
        memory: The search's own notes on these rows.
    """

    x: Float[Array, "rows d"]
    weight: Float[Array, " rows"]
    gaps: bool = False
    size: np.int32 | None = None
    memory: Memory | None = None


def table_rows(n_rows: int, width: int) -> int:
    """Rows per chunk for readers that build tables this wide, and work on the padding too."""
    rows, limit = SMALLEST_CHUNK, min(n_rows // 2, CHUNK_ELEMENTS // width)
    while rows * 8 <= limit:
        rows *= 8
    return rows


def kernel_rows(n_rows: int, n_features: int) -> int:
    """Rows per chunk for the kernel, which skips padding, but prepares the codes at every call."""
    limit = 4 * CHUNK_ELEMENTS
    rows = 8 * SMALLEST_CHUNK if 8 * SMALLEST_CHUNK * n_features <= limit else SMALLEST_CHUNK
    while rows < n_rows and min(4 * rows, n_rows) * n_features <= limit and rows < 2**18:
        rows *= 4
    return rows


def place(
    values: np.ndarray,
    rows: int,
    dtype: np.dtype,
    fill: object,
    sharding: NamedSharding | None,
    spares: deque[np.ndarray] | None = None,
) -> Array:
    """`values` on the device, padded to `rows` with `fill`; None leaves the padding unwritten.

    `spares` lets a stream use two buffers in turn, since fresh memory costs more than the copy. The
    caller must be done with the array before last.
    """
    ready = values.flags.c_contiguous and values.ctypes.data % _ALIGNMENT == 0
    if ready and values.dtype == dtype and len(values) == rows:
        return jax.device_put(values, sharding)
    if spares is not None and len(spares) == 2:
        staged = spares.popleft()
    else:
        size = rows * values[0].size * dtype.itemsize
        raw = np.empty(size + _ALIGNMENT, np.uint8)
        staged = raw[-raw.ctypes.data % _ALIGNMENT :][:size].view(dtype)
        staged = staged.reshape(rows, *values.shape[1:])
    if spares is not None:
        spares.append(staged)
    staged[: len(values)] = values
    if fill is not None:
        staged[len(values) :] = fill
    return jax.device_put(staged, sharding)
