"""One pass that gives a result for each row."""

import functools
from collections.abc import Callable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PyTree

from .. import ops
from ..data import Dataset, Units, as_matrix, check_features, check_finite
from ..ops import AnyArray, Chunk, Notes, Shards, compiled
from .sweeps import window_in, window_rows

_FEW_CODES = 1024


def nearest_codes(
    dataset: Dataset, codebook: Float[AnyArray, "codes d"], k: int = 1, keep_in_jax: bool = False
) -> tuple[Int[Any, "rows k"], Float[Any, "rows k"]]:
    """The `k` nearest codes to each row, and their squared distances. The codes are not checked.

    Outside a trace they are NumPy arrays, unless `keep_in_jax` and the rows are in JAX.
    """
    return _nearest(dataset.wide_enough_for(codebook), codebook, k, keep_in_jax)


def _nearest(dataset: Dataset, codebook: AnyArray, k: int, keep_in_jax: bool) -> tuple[Any, Any]:
    placement, notes = dataset.placement, dataset.placement.notes

    def search(number: int | None, chunk: Chunk) -> Any:
        kept = notes.pop(number, None) if k == 1 else None  # pyright: ignore
        return (ops.search_chunk if is_direct else _search)(chunk, codes, k, kept)[0]

    with dataset.computing():
        codes, is_direct = (
            dataset.site.enter(codebook),
            placement.is_direct and ops.runs_directly(k),
        )
        if is_direct:
            codes, visits = np.asarray(codes), _direct_visits(dataset)
        else:
            codes = placement.replicate(codes) if len(dataset) > placement.chunk_rows else codes
            # Ctrl-C is heard only between chunks, so on a CPU many codes get short ones.
            is_slow = dataset.site.platform == "cpu" and len(codebook) > _FEW_CODES
            visits = placement.visit(len(codebook) // 4 * is_slow)
        index, squared = _collect(dataset, search, visits, keep_in_jax)
    return index, squared if dataset.site.origin is None else squared.astype(dataset.dtype)


def nearest_if_sound(x: Any, codebook: AnyArray, name: str, k: int = 1) -> Any:
    """`nearest_codes` for plain rows that nobody has checked; None if they need checking.

    A bad value shows in its distance, so good rows are spared a pass. It checks the codebook.
    """
    if not isinstance(x, np.ndarray) or x.dtype.kind not in "fiu":
        return None
    check_features(x, (codes := np.asarray(as_matrix(codebook, name))).shape[1])
    ops.check_n_codes(len(codes))
    dataset = Dataset.trusted(x).wide_enough_for(codes, check_finite(codes, name))
    found = _nearest(dataset, codes, k, False)
    return found if np.isfinite(found[1].max()) else None


def distances_to_codes(
    dataset: Dataset, codebook: Float[np.ndarray, "codes d"]
) -> Float[np.ndarray, "rows codes"]:
    """The distance from each row to every code. The codes are not checked."""
    dataset = dataset.wide_enough_for(codebook)
    codes = dataset.site.enter(codebook)
    if not dataset.placement.is_direct or dataset.gaps is not None:
        distances = map_rows(_distances, codes, dataset, len(codes), takes_sparse=True)
        return distances.astype(dataset.dtype, copy=False)

    def measure(_: int | None, chunk: Chunk) -> np.ndarray:
        return ops.distance_table(chunk.x, codes, rooted=True)

    return _collect(dataset, measure, _direct_visits(dataset))


def map_rows(
    function: Callable[[Any, Chunk], Any],
    given: Any,
    dataset: Dataset,
    width: int,
    units: Units | None = None,
    *,
    takes_sparse: bool = False,
    keep_in_jax: bool = False,
) -> Any:
    """`function(given, chunk)` for chunks of all the rows, collected as `nearest_codes` does.

    The function treats each row by itself, and builds a table this wide. It is compiled, so define
    it once. Its chunks are dense, unless it `takes_sparse`.
    """
    rows, units = window_rows(dataset, width), dataset.site.adjusted(units)

    def apply(_: int | None, chunk: Chunk) -> Any:
        if takes_sparse and isinstance(chunk.x, ops.SparseRows):
            return compiled(function)(given, chunk)
        return _map_windows(function, given, chunk, units, rows)

    with dataset.computing():
        given = dataset.placement.replicate(given)
        return _collect(dataset, apply, dataset.placement.visit(width), keep_in_jax)


def _distances(codebook: Array, chunk: Chunk) -> Array:
    return jnp.sqrt(ops.all_distances(chunk, codebook))


def _direct_visits(dataset: Dataset) -> Iterator[tuple[int | None, Chunk, int]]:
    return ((number, chunk, len(chunk.x)) for number, chunk in dataset.placement.direct_chunks())


def _collect(
    dataset: Dataset,
    start: Callable[[int | None, Chunk], Any],
    visits: Iterator[tuple[int | None, Chunk, int]],
    keep_in_jax: bool = False,
) -> Any:
    """One chunk is read while the last is worked on."""
    parts = ((start(number, chunk), size) for number, chunk, size in visits)
    part, size = next(parts)
    if dataset.in_jax:
        return part if keep_in_jax else ops.to_host(part)
    if size == len(dataset) and ops.array_module(part) is np:
        return part
    results = jax.tree.map(lambda a: np.empty((len(dataset), *a.shape[1:]), a.dtype), part)
    first = 0
    while size:
        following = next(parts, (None, 0))
        for whole, piece in zip(jax.tree.leaves(results), jax.tree.leaves(part), strict=True):
            whole[first : first + size] = np.asarray(piece)[:size]
        first, (part, size) = first + size, following
    return results


@functools.partial(compiled, donate_last=True)
def _search(chunk: Chunk, codebook: Array, k: int, notes: Notes) -> Any:
    """Returning the next notes lets XLA update the last ones in place."""

    def on_device(shards: Shards, rows: tuple[Chunk, Notes], codebook: Array) -> Any:
        return ops.search_chunk(rows[0].share(shards), codebook, k, rows[1]), None

    return ops.by_shard(on_device, (chunk, notes), codebook)[0]


@compiled
def _map_windows(
    function: Callable[[Any, Chunk], Any], given: Any, chunk: Chunk, units: Units | None, rows: int
) -> Any:
    def on_device(shards: Shards, chunk: Chunk, given: Any, units: Units | None) -> Any:
        chunk, total = chunk.share(shards), len(chunk.x)
        part = jax.jit(lambda number: function(given, window_in(units, chunk, number, rows)))
        if total <= rows:
            return part(0), None

        def write(number: Array, results: PyTree) -> Any:
            return jax.tree.map(lambda a, b: a.at[number].set(b), results, part(jnp.int32(number)))

        shapes = jax.eval_shape(part, jnp.int32(0))
        results = jax.tree.map(lambda a: jnp.zeros((-(-total // rows), *a.shape), a.dtype), shapes)
        results = ops.control.fori_loop(0, chunk.count_windows(rows), write, results)
        return jax.tree.map(lambda a: a.reshape(-1, *a.shape[2:])[:total], results), None

    return ops.by_shard(on_device, chunk, given, units)[0]
