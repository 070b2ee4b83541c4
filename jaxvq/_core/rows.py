"""The user's rows and weights, and what the host can say of them without loading them whole."""

import dataclasses
import functools
from collections.abc import Iterator
from typing import Any

import numpy as np
from jaxtyping import Float, Int

from .frame import Frame
from .gaps import Gaps

_SLICE_ELEMENTS = 2**16  # small enough to stay in the cache
_LARGEST_VALUE = 1e30  # a frame is stored in float32 terms


@dataclasses.dataclass(frozen=True, eq=False)
class AbstractRows:
    """The host's half of a `Source`.

    Attributes:
        rows: The user's array, which may be a memory map.
        weight: One weight per row, or None for equal weights.
        gaps: Set if some values are missing. Chunks and batches keep them as NaN.
    """

    rows: np.ndarray
    weight: np.ndarray | None
    gaps: Gaps | None = dataclasses.field(default=None, kw_only=True)

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def n_features(self) -> int:
        return self.rows.shape[1]

    @functools.cached_property
    def mean_weight(self) -> float:
        """Chunks carry weights divided by this, so that their size cannot overflow."""
        return 1.0 if self.weight is None else float(self.weight.mean()) or 1.0

    def weights(self, index: slice | np.ndarray) -> Float[np.ndarray, " rows"]:
        if self.weight is None:
            return np.broadcast_to(1.0, len(self))[index]
        return self.weight[index] / self.mean_weight

    def slices(self) -> Iterator[slice]:
        """All the rows, in pieces for work on the host."""
        step = max(64, _SLICE_ELEMENTS // self.n_features)
        return (slice(start, min(start + step, len(self))) for start in range(0, len(self), step))

    def filled(self, index: Any) -> np.ndarray:
        """Rows in the user's units, with the column's mean in any gap: for starts and scales."""
        rows = self.rows[index]
        return rows if self.gaps is None else np.where(np.isnan(rows), self.gaps.means, rows)

    def signature(self) -> tuple:
        """Enough to tell these rows from others: their shape, and a thousand of them."""
        some = slice(None, None, len(self) // 1000 + 1)
        return self.rows.shape, self.rows[some], self.weights(some)

    def tally(self, labels: Int[np.ndarray, " rows"], n_codes: int) -> np.ndarray:
        """The number of rows with each label, or their weight. An empty row's -1 weighs nothing."""
        blocks = (slice(start, start + 2**20) for start in range(0, len(self), 2**20))
        counts = [
            np.bincount(
                np.maximum(labels[b], 0), None if self.weight is None else self.weight[b], n_codes
            )
            for b in blocks
        ]
        return np.sum(counts, axis=0)

    def standard_frame(self) -> Frame:
        """The frame in which the rows have mean 0 and total variance 1."""
        # Averaging differences from a real row keeps the mean of equal rows exact.
        anchor = self.filled(0 if self.weight is None else self.weight.argmax()).astype(np.float64)
        total = sum(self.weights(s) @ (self.filled(s) - anchor) for s in self.slices())
        mean = anchor + total / len(self)
        with np.errstate(over="ignore"):
            spread = np.sqrt(sum(self.scatter(s, mean).sum() for s in self.slices()) / len(self))
        size = max(spread, np.abs(mean).max())
        if not size < _LARGEST_VALUE or 0 < spread < 1 / _LARGEST_VALUE:
            raise ValueError(
                f"x has values of size {size:.3g} and a spread of {spread:.3g}; both must lie "
                f"between {1 / _LARGEST_VALUE:g} and {_LARGEST_VALUE:g}. Rescale it."
            )
        return Frame(mean, spread or 1.0)

    def scatter(self, where: slice, centre: Float[np.ndarray, " d"]) -> Float[np.ndarray, " rows"]:
        """These rows' weights times their squared distances from `centre`, in the user's units."""
        offsets = self.filled(where) - centre
        return self.weights(where) * np.einsum("ij,ij->i", offsets, offsets)

    def count_distinct(self, enough: int) -> int:
        """The number of distinct rows that have weight, counted no further than `enough`."""
        seen = self.rows[:0]
        for where in self.slices():
            rows = self.filled(where)[self.weights(where) > 0]
            for piece in (rows[: 2 * enough], rows[2 * enough :]):
                seen = np.unique(np.concatenate([seen, piece]), axis=0)
                if len(seen) >= enough:
                    return enough
        return len(seen)

    def choose(self, rng: np.random.Generator, *shape: int) -> Int[np.ndarray, "*shape"]:
        """Row numbers drawn independently, in proportion to the weights."""
        if self.weight is None:
            return rng.integers(len(self), size=shape)
        return np.searchsorted(self._cumulative, rng.random(shape), side="right")

    @functools.cached_property
    def _cumulative(self) -> np.ndarray:
        running = np.cumsum(self.weights(slice(None)))
        return running / running[-1]
