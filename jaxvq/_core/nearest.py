"""`jaxvq.nearest`: the search with its checks, for arrays on the host or under a trace."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike

from . import kernel
from .chunks import Chunk
from .precision import AnyArray, float_dtype, is_traced
from .search import check_codes, grouping_pays, kernel_serves, search
from .source import Source
from .validation import as_matrix, check_count, check_features, check_finite

_search = jax.jit(search, static_argnames=("k", "gaps"))
_kernel_search = jax.jit(kernel.search, static_argnames="k")


def nearest(x: ArrayLike | Source, codebook: ArrayLike, k: int = 1) -> tuple[AnyArray, AnyArray]:
    """Find the nearest code to each row, exactly. Ties go to the lowest index.

    Called directly, the winners are those of brute force in float64. Under `jit`, `vmap` or
    `grad` they are exact for the dtype that JAX passes in, and the distances are differentiable.

    Args:
        x: (rows, features), of any real dtype.
        codebook: (codes, features).
        k: How many codes to return for each row.

    Returns:
        Indices and squared distances: (rows,), or (rows, k) with the nearest first if k > 1.
        They are JAX arrays if `x` is one, and NumPy arrays otherwise.
    """
    rows = x.rows if isinstance(x, Source) else as_matrix(x)
    codebook = as_matrix(codebook, "codebook")
    check_features(rows, codebook.shape[1])
    check_codes(len(codebook))
    if (k := check_count(k, "k")) > len(codebook):
        raise ValueError(f"Cannot find k={k} nearest codes among {len(codebook)}.")
    if is_traced(rows, codebook):
        dtype = jax.dtypes.canonicalize_dtype(float_dtype(rows, codebook))
        index, distance = _search(rows.astype(dtype), codebook.astype(dtype), k)
    elif isinstance(x, Source):
        index, distance = _on_host(x, np.asarray(codebook), k)
    else:
        # A bad value shows in its distance, so good rows are spared a pass of checks.
        unchecked = Source(np.asarray(rows), None, float_dtype(rows))
        index, distance = _on_host(unchecked, np.asarray(codebook), k)
        if not np.isfinite(distance.max()):
            index, distance = _on_host(Source.of(rows), np.asarray(codebook), k)
        if isinstance(x, jax.Array):
            index, distance = jnp.asarray(index), jnp.asarray(distance)
    return (index[:, 0], distance[:, 0]) if k == 1 else (index, distance)


def search_backend() -> str:
    """What searches now: the CPU kernel's build ("avx512", "avx2" or "baseline"), or "xla"."""
    return (kernel.in_use() and kernel.build()) or "xla"


def _on_host(source: Source, codebook: np.ndarray, k: int) -> tuple[np.ndarray, np.ndarray]:
    assert source.frame is None, "the codebook is in the user's units"
    source = source.holding(codebook, check_finite(codebook, "codebook"))
    if kernel_serves(k) and source.gaps is None:
        source = source.for_kernel
    with jax.enable_x64(True):
        codes, order = jax.device_put(codebook.astype(source.dtype)), None
        if source.kernel_rows and grouping_pays(len(source), len(codes)):
            order = kernel.group(codes)

        def find(chunk: Chunk) -> tuple[Array, Array]:
            if chunk.size is None:
                return _search(chunk.x, codes, k, gaps=chunk.gaps)
            if k == 1 and chunk.memory is not None and len(chunk.memory.order) == len(codes):
                return _recall(chunk.x, codes, chunk.size, chunk.memory)[:2]
            return _kernel_search(chunk.x, codes, k, chunk.size, order)

        def in_place(rows: np.ndarray) -> tuple[Array, Array] | None:
            return kernel.search_in_place(rows, codes, (source.chunk_rows, k), order)

        index, distance = source.map_chunks(find, in_place if source.kernel_rows else None)
    if source.gaps is not None:
        index[source.gaps.empty] = -1
    return index, distance


@functools.partial(jax.jit, donate_argnums=3)
def _recall(
    x: Array, codes: Array, size: Array, memory: kernel.Memory
) -> tuple[Array, Array, kernel.Memory | None]:
    """Returning the next memory lets XLA update the last one in place."""
    winner, errors, _, next_memory = kernel.sum_cells(x, None, codes, size, memory, False)
    return winner[:, None], errors[:, None], next_memory
