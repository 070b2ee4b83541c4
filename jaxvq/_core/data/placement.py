"""How rows reach the devices: once if they fit, and otherwise in a stream."""

import abc
from collections import deque
from collections.abc import Callable, Iterator
from typing import Any, final

import jax
import numpy as np
from jax.sharding import AxisType, Mesh, NamedSharding, PartitionSpec
from jaxtyping import Array, Int, PyTree

from .. import ops
from ..ops import AnyArray, Chunk, Notes
from .blocks import blocks

_ALIGNMENT = 64  # on CPU, JAX adopts memory aligned like this without a copy


class AbstractPlacement(abc.ABC):
    """A dataset's chunks, which are numbered from 0.

    Attributes:
        chunk_rows: The rows in each chunk, padding included.
        is_resident: Whether the chunks stay on the devices between passes.
        is_shared_out: Whether each host sums over only some of the chunks.
        is_direct: Whether the search runs on `direct_chunks`, with no program round it.
        notes: What the backend keeps of each chunk between passes.
    """

    chunk_rows: int
    is_resident: bool = True
    is_shared_out: bool = False
    is_direct: bool = False

    def __init__(self) -> None:
        self.notes: dict[int, Notes] = {}

    @property
    @abc.abstractmethod
    def own_numbers(self) -> range:
        """The chunks that this host sums over."""

    @abc.abstractmethod
    def own_chunks(self) -> Iterator[tuple[int, Chunk]]:
        """Those chunks. In a stream, the caller must be done with the one before last."""

    @abc.abstractmethod
    def every_chunk(self) -> list[Chunk]:
        """All the rows at once."""

    @abc.abstractmethod
    def visit(self, width: int = 0) -> Iterator[tuple[int | None, Chunk, int]]:
        """Every row in order, for one use, which builds a table this wide.

        It gives each chunk's number if it is one that stays, the chunk, and its real rows.
        """

    @abc.abstractmethod
    def replicate(self, tree: PyTree) -> Any:
        """The tree with its arrays on the rows' devices, for a loop that passes it many times."""

    def one_array(self) -> Array | None:
        """The rows without padding, if they make one chunk on one device."""
        return None

    def direct_chunks(self, keep: bool = False) -> Iterator[tuple[int, Chunk]]:
        """Every chunk in NumPy, unpadded: the user's own memory, if its layout allows.

        With `keep`, copies stay for later passes, if the rows are resident.
        """
        raise NotImplementedError

    def slots(self, index: Int[AnyArray, "*batch"]) -> Int[AnyArray, "*batch"]:
        """Where these rows lie once each device has joined its shares of `every_chunk`."""
        return index


@final
class Whole(AbstractPlacement):
    """Rows that are on their devices already, as one chunk."""

    def __init__(self, chunk: Chunk, n_rows: int):
        super().__init__()
        self._chunk, self._n_rows, self.chunk_rows = chunk, n_rows, len(chunk.x)

    @property
    def own_numbers(self) -> range:
        return range(1)

    def own_chunks(self) -> Iterator[tuple[int, Chunk]]:
        yield 0, self._chunk

    def every_chunk(self) -> list[Chunk]:
        return [self._chunk]

    def visit(self, width: int = 0) -> Iterator[tuple[int | None, Chunk, int]]:
        yield 0, self._chunk, self._n_rows

    def one_array(self) -> Array | None:
        return self._chunk.x if len(self._chunk.x.devices()) == 1 else None

    def replicate(self, tree: PyTree) -> Any:
        x = self._chunk.x
        if ops.is_traced(self._chunk):
            return tree
        return _replicated(tree, x.sharding if isinstance(x, jax.Array) and x.committed else None)


@final
class Chunked(AbstractPlacement):
    """Rows from the host, in chunks that are each dealt out over its devices."""

    def __init__(
        self,
        read: Callable[[slice], np.ndarray],
        shape: tuple[int, int],
        dtype: np.dtype,
        weight: np.ndarray | None,
        gaps: bool,
        devices: tuple[Any, ...],
    ):
        super().__init__()
        self._read, (self._n_rows, self._n_features), self._dtype = read, shape, dtype
        self._weight = np.broadcast_to(1.0, shape[0]) if weight is None else weight
        self._gaps, self._n_devices, self._placed = gaps, len(devices), {}
        self._sharding = None
        if devices != ops.local_devices()[:1]:
            mesh = Mesh(devices, ("rows",), axis_types=(AxisType.Auto,))
            self._sharding = NamedSharding(mesh, PartitionSpec("rows"))
        layout = ops.layout(shape[0] // jax.process_count(), shape[1], len(devices))
        self.chunk_rows, self._fills = layout
        self._n_chunks = -(-shape[0] // layout.rows)
        self.is_resident = shape[0] * shape[1] * dtype.itemsize <= ops.device_memory() // 4
        self.is_shared_out = jax.process_count() > 1
        self.is_direct = len(devices) == 1 and not self.is_shared_out and ops.runs_directly()
        self._direct: dict[int, Chunk] = {}

    @property
    def own_numbers(self) -> range:
        """A host with no chunk of its own gets one past the end, which is all padding."""
        host = jax.process_index()
        return range(host, max(self._n_chunks, host + 1), jax.process_count())

    def own_chunks(self) -> Iterator[tuple[int, Chunk]]:
        spares = None if self.is_resident else deque()
        return ((number, self._numbered(number, spares)) for number in self.own_numbers)

    def every_chunk(self) -> list[Chunk]:
        return [self._numbered(number, None) for number in range(self._n_chunks)]

    def visit(self, width: int = 0) -> Iterator[tuple[int | None, Chunk, int]]:
        rows, spares = self.chunk_rows, deque()
        if width and not self._placed:  # a wide result for each row of padding would be waste
            share, width = self._n_rows // self._n_devices, max(width, self._n_features)
            rows = self._n_devices * ops.table_rows(share, width)
        for number, where in enumerate(blocks(self._n_rows, rows)):
            chunk, size = self._placed.get(number), where.stop - where.start
            if chunk is None:
                x = self._stage(self._read(where), rows, spares)
                chunk = Chunk(x, None, self._gaps, np.int32(size))
            yield number if rows == self.chunk_rows else None, chunk, size

    def direct_chunks(self, keep: bool = False) -> Iterator[tuple[int, Chunk]]:
        for number, where in enumerate(blocks(self._n_rows, self.chunk_rows)):
            if (chunk := self._direct.get(number)) is None:
                x = np.ascontiguousarray(self._read(where), self._dtype)
                chunk = Chunk(x, np.array(self._weight[where], self._dtype), self._gaps)
            if keep and self.is_resident:
                self._direct[number] = chunk
            yield number, chunk

    def one_array(self) -> Array | None:
        if self._n_chunks * self._n_devices > 1 or self.is_shared_out:
            return None
        if self._placed:
            return self._placed[0].x[: self._n_rows]
        return self.replicate(np.asarray(self._read(slice(None)), self._dtype))

    def replicate(self, tree: PyTree) -> Any:
        return _replicated(tree, self._sharding)

    def slots(self, index: Int[AnyArray, "*batch"]) -> Int[AnyArray, "*batch"]:
        if self._n_devices == 1:
            return index
        share = self.chunk_rows // self._n_devices
        chunk, device = index // self.chunk_rows, index % self.chunk_rows // share
        return (device * self._n_chunks + chunk) * share + index % share

    def _numbered(self, number: int, spares: deque | None) -> Chunk:
        if number in self._placed:
            return self._placed[number]
        rows = self.chunk_rows
        where = slice(number * rows, (number + 1) * rows)
        x, weight = self._read(where), self._weight[where]
        if not len(x):
            x, weight = self._read(slice(1)), np.zeros(1)
        staged = _aligned((rows,), self._dtype)
        staged[: len(weight)], staged[len(weight) :] = weight, 0
        weight = jax.device_put(staged, self._sharding)
        chunk = Chunk(self._stage(x, rows, spares), weight, self._gaps, np.int32(len(x)))
        if self.is_resident:
            self._placed[number] = chunk
        return chunk

    def _stage(self, x: np.ndarray, rows: int, spares: deque | None) -> Array:
        """`x` on the devices, padded to `rows`.

        `spares` lets a stream use two buffers in turn, since fresh memory costs more than the copy.
        """
        is_aligned = x.flags.c_contiguous and x.ctypes.data % _ALIGNMENT == 0
        if is_aligned and x.dtype == self._dtype and len(x) == rows:
            return jax.device_put(x, self._sharding)
        is_spare = spares is not None and len(spares) == 2
        staged = (
            spares.popleft() if spares and is_spare else _aligned((rows, x.shape[1]), self._dtype)
        )
        if spares is not None:
            spares.append(staged)
        staged[: len(x)] = x
        if self._fills:
            staged[len(x) :] = x[-1]
        return jax.device_put(staged, self._sharding)


def _aligned(shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    size = int(np.prod(shape)) * dtype.itemsize
    raw = np.empty(size + _ALIGNMENT, np.uint8)
    return raw[-raw.ctypes.data % _ALIGNMENT :][:size].view(dtype).reshape(shape)


def _is_away(array: Any, here: set) -> bool:
    is_placed = isinstance(array, jax.Array) and not ops.is_traced(array) and array.committed
    return is_placed and {d.platform for d in array.devices()} != {d.platform for d in here}


def _replicated(tree: PyTree, sharding: Any) -> Any:
    if isinstance(sharding, NamedSharding):
        sharding = NamedSharding(sharding.mesh, PartitionSpec())
    arrays, skeleton = ops.split(tree)
    if sharding is None:  # an array that is committed elsewhere would draw the work there
        here = set(ops.local_devices()[:1])
        arrays = [jax.device_put(a, *here) if _is_away(a, here) else a for a in arrays]
    arrays = [a.view() if isinstance(a, np.ndarray) else a for a in arrays]  # see `compiled`
    return skeleton.fill(jax.device_put(arrays, sharding))
