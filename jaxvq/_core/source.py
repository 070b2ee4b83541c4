"""Where rows come from. Learners see only chunks and batches, never the array behind them."""

import dataclasses
import functools
from collections import deque
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import NamedSharding
from jaxtyping import Array, ArrayLike, Float, Int

from . import chunks, devices, kernel
from .chunks import Chunk
from .frame import Frame
from .gaps import Gaps
from .precision import AnyArray, float_dtype
from .rows import AbstractRows
from .validation import as_matrix, check_features, check_finite, check_weights

_MEMORY_BYTES = 5 * 2**27  # the cap on what the search remembers of the rows


class Batches(NamedTuple):
    """Step t works on `pool[order[t]]`."""

    pool: Float[Array, "rows d"]
    order: Int[np.ndarray, "steps ..."]


@dataclasses.dataclass(frozen=True, eq=False)
class Source(AbstractRows):
    """Checked rows and their weights, served in working units.

    Attributes:
        dtype: The working precision.
        frame: The change to working units, or None to serve rows as they are.
        width: The widest table per row that a reader will build, which limits a chunk's rows.
        kernel_rows: Set by `for_kernel` to the rows in a chunk.
    """

    dtype: np.dtype
    frame: Frame | None = None
    width: int = 1
    kernel_rows: int = 0

    @classmethod
    def of(
        cls,
        x: "ArrayLike | Source",
        sample_weight: ArrayLike | None = None,
        allow_nan: bool = False,
    ) -> "Source":
        if isinstance(x, Source):
            assert sample_weight is None, "a source carries its own weights"
            return x
        rows = np.asarray(as_matrix(x))
        size = check_finite(rows, allow_nan=allow_nan)
        weight = None if sample_weight is None else check_weights(sample_weight, len(rows))
        source = cls(
            rows, weight, float_dtype(rows) if _squares_fit(size) else np.dtype(np.float64)
        )
        if allow_nan and (gaps := Gaps.of((rows[s], source.weights(s)) for s in source.slices())):
            if gaps.empty.any():
                weight = ~gaps.empty * (1.0 if weight is None else weight)
            return dataclasses.replace(source, weight=weight, gaps=gaps)
        return source

    def framed(self, frame: Frame, dtype: Any, width: int = 1) -> Self:
        return dataclasses.replace(
            self, frame=frame, dtype=np.dtype(dtype), width=width, kernel_rows=0
        )

    def holding(self, codebook: AnyArray, size: float = 1.0) -> Self:
        """The same rows, in a precision that also holds every digit of `codebook`, of this size."""
        check_features(self.rows, codebook.shape[1])
        with np.errstate(over="ignore"):
            fits = np.array_equal(np.asarray(codebook, self.dtype), codebook)
        if self.dtype == np.float64 or (fits and _squares_fit(size)):
            return self
        return dataclasses.replace(self, dtype=np.dtype(np.float64))

    @property
    def for_kernel(self) -> "Source":
        """The same rows, for readers that only search: in chunks that suit the kernel, if it runs.

        Asking again gives the same source, with its chunks and memories.
        """
        usable = kernel.in_use() and self.sharding is None and not self.kernel_rows
        return self._for_kernel if usable else self

    def start_remembering(self, codebook: Array) -> None:
        """Let the search keep notes on as many chunks as the cap allows."""
        self.memories.clear()
        if self.kernel_rows and kernel.memory_pays(*codebook.shape):
            room = _MEMORY_BYTES // kernel.Memory.size(self.chunk_rows, *codebook.shape)
            order = kernel.group(codebook)
            for number in self._own_numbers[:room]:
                self.memories[number] = kernel.Memory(jax.device_put(np.array(order)))

    @functools.cached_property
    def sharding(self) -> NamedSharding | None:
        return devices.row_sharding()

    @functools.cached_property
    def chunk_rows(self) -> int:
        """One of a few sizes, so that a new row count seldom compiles anything."""
        n_devices, width = len(devices.local_devices()), max(self.n_features, self.width)
        share = len(self) // (n_devices * jax.process_count())
        return self.kernel_rows or n_devices * chunks.table_rows(share, width)

    @functools.cached_property
    def memories(self) -> dict[int, kernel.Memory]:
        """The search's notes, by chunk."""
        return {}

    @functools.cached_property
    def is_resident(self) -> bool:
        """Whether the rows stay on the device between passes."""
        return self.rows.size * self.dtype.itemsize <= devices.device_memory() // 4

    def own_chunks(self) -> Iterator[tuple[int, Chunk]]:
        """This host's share of the chunks, with their numbers."""
        spares = None if self.is_resident else deque()
        for number in self._own_numbers:
            chunk = self._resident.get(number) or self._read(number, self.sharding, spares)
            if self.is_resident:
                self._resident[number] = chunk
            yield number, chunk

    def take(self, index: Int[np.ndarray, "*batch"]) -> Float[Array, "*batch d"]:
        """The given rows, in any order, with gaps filled."""
        return jnp.asarray(self._convert(self.filled(index)))

    def whole(self) -> Chunk:
        return Chunk(
            jnp.asarray(self._joined()), jnp.asarray(self.weights(slice(None)), self.dtype)
        )

    def draw(self, rng: np.random.Generator, *shape: int) -> Float[Array, "*shape d"]:
        return self.take(self.choose(rng, *shape))

    def batches(self, index: Int[np.ndarray, "steps ..."]) -> Batches:
        """The given rows, for a `lax.scan` to gather one step at a time."""
        if self.is_resident:
            return Batches(self._pool, index.astype(np.int32))
        places = np.arange(index.size, dtype=np.int32).reshape(index.shape)
        return Batches(jnp.asarray(self._convert(self.rows[index.ravel()])), places)

    def longest_run(self, batch_size: int) -> int:
        """The most steps whose `batches` fit in the memory of one chunk."""
        per_row = 8 if self.is_resident else self.n_features
        return max(1, chunks.CHUNK_ELEMENTS // (batch_size * per_row))

    def map(self, function: Callable[[Array], Any]) -> Any:
        """Apply a row-wise function to every row, and collect its results in NumPy arrays."""
        return self.map_chunks(lambda chunk: function(chunk.x))

    def map_chunks(
        self,
        function: Callable[[Chunk], Any],
        shortcut: Callable[[np.ndarray], Any] | None = None,
    ) -> Any:
        """The same, for a function of a chunk. One chunk is read while the last is worked on.

        `shortcut` is first tried on the rows as they lie, and gives None if it cannot read them.
        """
        spares = deque()

        def start(number: int) -> Any:
            if number * self.chunk_rows >= len(self):
                return None
            chunk = self._resident.get(number) if self.sharding is None else None
            rows = self.rows[number * self.chunk_rows : (number + 1) * self.chunk_rows]
            if shortcut and number not in self.memories and (result := shortcut(rows)):
                return result
            chunk = chunk or self._read(number, None, spares)
            return function(chunk._replace(memory=self.memories.pop(number, None)))

        part = start(0)
        results = jax.tree.map(lambda a: np.empty((len(self), *a.shape[1:]), a.dtype), part)
        for number, first in enumerate(range(0, len(self), self.chunk_rows)):
            following = start(number + 1)
            for whole, piece in zip(jax.tree.leaves(results), jax.tree.leaves(part), strict=True):
                whole[first : first + self.chunk_rows] = np.asarray(piece)[: len(self) - first]
            part = following
        return results

    @property
    def _own_numbers(self) -> range:
        """A host with no chunk of its own gets one past the end, which is all padding."""
        count, host = -(-len(self) // self.chunk_rows), jax.process_index()
        return range(host, max(count, host + 1), jax.process_count())

    @functools.cached_property
    def _for_kernel(self) -> "Source":
        share = len(self) // jax.process_count()
        return dataclasses.replace(self, kernel_rows=chunks.kernel_rows(share, self.n_features))

    @functools.cached_property
    def _resident(self) -> dict[int, Chunk]:
        return {}

    @functools.cached_property
    def _pool(self) -> Array:
        size = max(8 * chunks.SMALLEST_CHUNK, 1 << (len(self) - 1).bit_length())
        return jnp.asarray(
            self._joined(size if size * self.n_features <= chunks.CHUNK_ELEMENTS else 0)
        )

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

    def _read(self, number: int, sharding: NamedSharding | None, spares: deque | None) -> Chunk:
        rows = self.chunk_rows
        where = slice(number * rows, (number + 1) * rows)
        x, weight = self.rows[where], self.weights(where)
        if not len(x):
            x, weight = self.rows[:1], np.zeros(1)
        x = x if self.frame is None else np.asarray(self._convert(x))
        return Chunk(
            chunks.place(
                x, rows, self.dtype, None if self.kernel_rows else x[-1], sharding, spares
            ),
            chunks.place(weight, rows, self.dtype, 0, sharding),
            self.gaps is not None,
            np.int32(len(x)) if self.kernel_rows else None,
        )


def _squares_fit(size: float) -> bool:
    """Whether float32 holds the squares of values this large, and of their differences."""
    return size == 0 or 1e-12 < size < 1e12


def host_generator(key: Array) -> np.random.Generator:
    """A NumPy generator fixed by a JAX key, for choosing rows on the host."""
    return np.random.default_rng(np.asarray(jax.random.key_data(key)))
