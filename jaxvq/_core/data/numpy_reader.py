"""Rows in a NumPy array, or in a memory map, which is never loaded whole."""

import dataclasses
import hashlib
from collections.abc import Iterator
from typing import Any, Self, final

import numpy as np
from jaxtyping import Float, Int

from ..ops import float_dtype
from .blocks import small_blocks
from .metric import AbstractMetric, Euclidean
from .placement import Chunked
from .reader import AbstractReader
from .site import Site
from .units import check_no_underflow, dtype_to_tell_apart, probe_step, squares_fit
from .validation import check_finite


class _WithZeroColumn:
    """It widens only the rows that are read, so a memory map is still not loaded whole."""

    def __init__(self, rows: np.ndarray):
        self._rows, self.shape = rows, (len(rows), rows.shape[1] + 1)

    def __len__(self) -> int:
        return len(self._rows)

    def __getitem__(self, index: Any) -> np.ndarray:
        rows = self._rows[index]
        return np.concatenate([rows, np.zeros_like(rows[..., :1])], axis=-1)


@final
@dataclasses.dataclass(frozen=True, eq=False)
class NumpyReader(AbstractReader):
    """`gap_filling` is set if some values are missing. Chunks and batches keep those as NaN."""

    metric: AbstractMetric = Euclidean()
    gap_filling: Float[np.ndarray, " d"] | None = None

    @classmethod
    def checked(cls, rows: np.ndarray, metric: AbstractMetric, allow_nan: bool = False) -> Self:
        size = check_finite(rows, allow_nan=allow_nan)
        metric.check(lambda: ~rows.any(axis=1), "x")
        dtype = float_dtype(rows) if squares_fit(size) else np.dtype(np.float64)
        probe = metric.enter(rows[:: probe_step(rows.shape)])
        check_no_underflow(probe := np.asarray(probe), "x")
        return cls(rows, dtype_to_tell_apart(probe, dtype), metric)

    def read(self, index: Any) -> np.ndarray:
        """These rows, gaps and all."""
        return np.asarray(self.metric.enter(self.rows[index]))

    def take(self, index: Any) -> np.ndarray:
        rows = self.read(index)
        return (
            rows if self.gap_filling is None else np.where(np.isnan(rows), self.gap_filling, rows)
        )

    def select(self, index: Int[Any, " some"]) -> Self:
        # `take` is twice as quick, but would first copy rows that are not in order.
        is_in_order = self.rows.flags.c_contiguous and self.rows.flags.aligned
        rows = self.rows.take(index, axis=0) if is_in_order else self.rows[index]
        return dataclasses.replace(self, rows=rows)

    def with_zero_column(self) -> Self:
        return dataclasses.replace(self, rows=_WithZeroColumn(self.rows))

    def mean(self, weight: Any) -> Float[np.ndarray, " d"]:
        # Averaging differences from a real row keeps the mean of equal rows exact.
        anchor = self.take(0 if weight is None else weight.argmax()).astype(np.float64)
        weight = np.broadcast_to(1.0, len(self.rows)) if weight is None else weight
        total = sum(weight[where] @ offsets for where, offsets in self._offsets(anchor))
        return anchor + total / len(self.rows)

    def scatter(self, centre: Any) -> Float[np.ndarray, " rows"]:
        squared = np.empty(len(self.rows))
        for where, offsets in self._offsets(centre):
            squared[where] = np.einsum("ij,ij->i", offsets, offsets)
        return squared

    def digest(self) -> Any:
        digest = hashlib.sha256()
        for where in small_blocks(self.rows.shape):
            digest.update(self.rows[where].tobytes())
        return digest.hexdigest()

    def place(self, weight: Any, site: Site) -> Chunked:
        read = self.read if site.origin is None else lambda index: site.enter(self.read(index))
        gaps = self.gap_filling is not None
        return Chunked(read, self.rows.shape, site.dtype, weight, gaps, site.devices)

    def _offsets(self, centre: np.ndarray) -> Iterator[tuple[slice, np.ndarray]]:
        return ((where, self.take(where) - centre) for where in small_blocks(self.rows.shape))
