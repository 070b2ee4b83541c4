"""Where rows come from. Learners see only chunks and batches, never the array behind them."""

import dataclasses
import functools
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, Int

from .frame import Frame
from .gaps import Gaps
from .precision import AnyArray, float_dtype
from .validation import as_matrix, check_features, check_finite, check_weights

_SMALLEST_CHUNK = 512
_CHUNK_ELEMENTS = 2**23
_RESIDENT_BYTES = 2**29
_LARGEST_VALUE = 1e30  # a frame is stored in float32 terms


class Chunk(NamedTuple):
    """Rows in working units. Padding repeats a real row and has weight 0.

    `gaps` says whether `x` may hold NaN for values that are missing.
    """

    x: Float[Array, "rows d"]
    weight: Float[Array, " rows"]
    gaps: bool = False


class Batches(NamedTuple):
    """Step t works on `pool[order[t]]`."""

    pool: Float[Array, "rows d"]
    order: Int[np.ndarray, "steps ..."]


@dataclasses.dataclass(frozen=True, eq=False)
class Source:
    """Checked rows and their weights, served in working units.

    Attributes:
        rows: The user's array, which may be a memory map. It is read in slices, never whole.
        weight: One weight per row, or None for equal weights.
        dtype: The working precision.
        frame: The change to working units, or None to serve rows as they are.
        width: The widest table per row that a reader will build, which limits a chunk's rows.
        gaps: Set if some values are missing. Chunks and batches keep them as NaN.
    """

    rows: np.ndarray
    weight: np.ndarray | None
    dtype: np.dtype
    frame: Frame | None = None
    width: int = 1
    gaps: Gaps | None = None

    @classmethod
    def of(
        cls,
        x: "ArrayLike | Source",
        sample_weight: ArrayLike | None = None,
        allow_nan: bool = False,
    ) -> "Source":
        if isinstance(x, Source):
            return x
        rows = np.asarray(as_matrix(x))
        size = check_finite(rows, allow_nan=allow_nan)
        squares_fit = size == 0 or 1e-12 < size < 1e12
        weight = None if sample_weight is None else check_weights(sample_weight, len(rows))
        source = cls(rows, weight, float_dtype(rows) if squares_fit else np.dtype(np.float64))
        if allow_nan and (gaps := Gaps.of((rows[s], source.weights(s)) for s in source.slices())):
            if gaps.empty.any():
                weight = ~gaps.empty * (1.0 if weight is None else weight)
            return dataclasses.replace(source, weight=weight, gaps=gaps)
        return source

    def framed(self, frame: Frame, dtype: Any, width: int = 1) -> Self:
        return dataclasses.replace(self, frame=frame, dtype=np.dtype(dtype), width=width)

    def holding(self, codebook: AnyArray) -> Self:
        """The same rows, in a precision that also holds every digit of `codebook`."""
        check_features(self.rows, codebook.shape[1])
        with np.errstate(over="ignore"):
            fits = np.array_equal(np.asarray(codebook, self.dtype), codebook)
        return self if fits else dataclasses.replace(self, dtype=np.dtype(np.float64))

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

    def tally(self, labels: Int[np.ndarray, " rows"], n_codes: int) -> np.ndarray:
        """The number of rows with each label, or their weight. An empty row's -1 weighs nothing."""
        return np.bincount(np.maximum(labels, 0), self.weight, n_codes)

    def filled(self, index: Any) -> np.ndarray:
        """Rows in the user's units, with the column's mean in any gap: for starts and scales."""
        rows = self.rows[index]
        return rows if self.gaps is None else np.where(np.isnan(rows), self.gaps.means, rows)

    def standard_frame(self) -> Frame:
        """The frame in which the rows have mean 0 and total variance 1."""
        # Averaging differences from a real row keeps the mean of equal rows exact.
        anchor = self.filled(0 if self.weight is None else self.weight.argmax()).astype(np.float64)
        total = sum(self.weights(s) @ (self.filled(s) - anchor) for s in self.slices())
        mean = anchor + total / len(self)
        with np.errstate(over="ignore"):
            spread = np.sqrt(self.squared_radii(mean) @ self.weights(slice(None)) / len(self))
        size = max(spread, np.abs(mean).max())
        if not size < _LARGEST_VALUE or 0 < spread < 1 / _LARGEST_VALUE:
            raise ValueError(
                f"x has values of size {size:.3g} and a spread of {spread:.3g}; both must lie "
                f"between {1 / _LARGEST_VALUE:g} and {_LARGEST_VALUE:g}. Rescale it."
            )
        return Frame(mean, spread or 1.0)

    def squared_radii(self, centre: Float[np.ndarray, " d"]) -> Float[np.ndarray, " rows"]:
        """Each row's squared distance from `centre`, in the user's units."""
        offsets = (self.filled(s) - centre for s in self.slices())
        return np.concatenate([np.einsum("ij,ij->i", u, u) for u in offsets])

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

    @functools.cached_property
    def chunk_rows(self) -> int:
        """One of a few sizes, so that a new row count seldom compiles anything."""
        limit = min(len(self) // 2, _CHUNK_ELEMENTS // max(self.n_features, self.width))
        rows = _SMALLEST_CHUNK
        while rows * 8 <= limit:
            rows *= 8
        return rows

    def slices(self) -> Iterator[slice]:
        starts = range(0, len(self), self.chunk_rows)
        return (slice(start, min(start + self.chunk_rows, len(self))) for start in starts)

    def chunks(self) -> Iterator[Chunk]:
        """Every row once, in chunks of one shape. Small data stays on the device between passes."""
        return iter(self._resident) if self._fits_device else self._read()

    def take(self, index: Int[np.ndarray, "*batch"]) -> Float[Array, "*batch d"]:
        """The given rows, in any order, with gaps filled."""
        return jnp.asarray(self._convert(self.filled(index)))

    def whole(self) -> Chunk:
        return Chunk(
            jnp.asarray(self._joined()), jnp.asarray(self.weights(slice(None)), self.dtype)
        )

    def choose(self, rng: np.random.Generator, *shape: int) -> Int[np.ndarray, "*shape"]:
        """Row numbers drawn independently, in proportion to the weights."""
        if self.weight is None:
            return rng.integers(len(self), size=shape)
        return np.searchsorted(self._cumulative, rng.random(shape), side="right")

    def draw(self, rng: np.random.Generator, *shape: int) -> Float[Array, "*shape d"]:
        return self.take(self.choose(rng, *shape))

    def batches(self, index: Int[np.ndarray, "steps ..."]) -> Batches:
        """The given rows, for a `lax.scan` to gather one step at a time."""
        if self._fits_device:
            return Batches(self._pool, index.astype(np.int32))
        places = np.arange(index.size, dtype=np.int32).reshape(index.shape)
        return Batches(jnp.asarray(self._convert(self.rows[index.ravel()])), places)

    def longest_run(self, batch_size: int) -> int:
        """The most steps whose `batches` fit in the memory of one chunk."""
        per_row = 8 if self._fits_device else self.n_features
        return max(1, _CHUNK_ELEMENTS // (batch_size * per_row))

    def map(self, function: Callable[[Array], Any]) -> Any:
        """Apply a row-wise function to every chunk, and collect its results in NumPy arrays."""
        results = None
        for where, chunk in zip(self.slices(), self._read(), strict=True):
            part = function(chunk.x)
            if results is None:
                results = jax.tree.map(lambda a: np.empty((len(self), *a.shape[1:]), a.dtype), part)
            for whole, piece in zip(jax.tree.leaves(results), jax.tree.leaves(part), strict=True):
                whole[where] = np.asarray(piece)[: where.stop - where.start]
        return results

    @property
    def _fits_device(self) -> bool:
        return self.rows.size * self.dtype.itemsize <= _RESIDENT_BYTES

    @functools.cached_property
    def _cumulative(self) -> np.ndarray:
        running = np.cumsum(self.weights(slice(None)))
        return running / running[-1]

    @functools.cached_property
    def _resident(self) -> list[Chunk]:
        return list(self._read())

    @functools.cached_property
    def _pool(self) -> Array:
        size = max(8 * _SMALLEST_CHUNK, 1 << (len(self) - 1).bit_length())
        return jnp.asarray(self._joined(size if size * self.n_features <= _CHUNK_ELEMENTS else 0))

    def _joined(self, size: int = 0) -> np.ndarray:
        """All rows in working units, padded to `size` so that other row counts compile alike."""
        joined = np.zeros((max(size, len(self)), self.n_features), self.dtype)
        for where in self.slices():
            joined[where] = self._convert(self.rows[where])
        return joined

    def _convert(self, rows: np.ndarray) -> AnyArray:
        if self.frame is None:
            return rows.astype(self.dtype, copy=False)
        return self.frame.enter(rows, self.dtype)

    def _read(self) -> Iterator[Chunk]:
        for where in self.slices():
            x, weight = self._convert(self.rows[where]), self.weights(where).astype(self.dtype)
            if missing := self.chunk_rows - len(x):
                x = np.pad(x, ((0, missing), (0, 0)), mode="edge")
                weight = np.pad(weight, (0, missing))
            yield Chunk(jax.device_put(x), jax.device_put(weight), self.gaps is not None)


def host_generator(key: Array) -> np.random.Generator:
    """A NumPy generator fixed by a JAX key, for choosing rows on the host."""
    return np.random.default_rng(np.asarray(jax.random.key_data(key)))
