"""Sums by code, which come out the same at every run."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import scipy.sparse
from jaxtyping import Array, Int

from .devices import is_accelerator
from .precision import array_module
from .tiles import sum_tiles

_COUNTED_ROWS = 2**20  # a float32 count that grows by ones would stop at 2^24
_BLOCK = 32


def sum_by_code(terms: Any, code: Int[Any, " rows"], n_codes: int) -> Any:
    """For each array of a pytree, the sum of each code's rows. Those of code -1 are left out."""
    if array_module(terms, code) is np:
        kept = code >= 0
        if isinstance(terms, np.ndarray) and terms.ndim == 1:
            return np.bincount(code + 1, terms, n_codes + 1)[1:]
        table = (kept.astype(np.float32), np.where(kept, code, 0), np.arange(len(code) + 1))
        members = scipy.sparse.csc_array(table, (n_codes, len(code)))
        return jax.tree.map(lambda a: members @ a, terms)
    if is_accelerator():
        return sum_in_order(lambda rows: _take(terms, rows), code, n_codes)

    def scatter(terms: Array, code: Array) -> Array:
        return jax.ops.segment_sum(terms, code, n_codes)

    return jax.tree.map(lambda a: sum_tiles(scatter, _COUNTED_ROWS, a, code), terms)


def sum_in_order(
    terms_of: Callable[[Int[Array, "blocks size"]], Any], code: Int[Array, " rows"], n_codes: int
) -> Any:
    """The same for the terms that a function gives from row numbers, by gathering alone.

    An accelerator's scattered additions queue up on a busy code, and have no fixed order. So the
    rows are sorted by code, each code's run is summed in blocks, and so on until one block is left.
    """
    size = longest = len(code)
    ordered, rows = jax.lax.sort_key_val(code.astype(jnp.int32), jnp.arange(size, dtype=jnp.int32))
    edges = _find(ordered, n_codes + 1, "left")
    sums = None
    while sums is None or longest > 1:
        size = size // _BLOCK + min(n_codes, size)
        longest = -(-longest // _BLOCK)
        places, is_real, edges = _blocks(edges, size)
        terms = terms_of(rows[places]) if sums is None else _take(sums, places)
        sums = jax.tree.map(lambda a, is_real=is_real: _only(is_real, a).sum(axis=1), terms)
    return jax.tree.map(lambda a: _only(edges[1:] > edges[:-1], a), _take(sums, edges[:-1]))


def _blocks(edges: Int[Array, " codes+1"], n_blocks: int) -> tuple[Array, Array, Array]:
    """Runs with these edges, cut into blocks: their places, which are real, and the new edges."""
    counts = -(-jnp.diff(edges) // _BLOCK)
    firsts = jnp.cumulative_sum(counts, dtype=jnp.int32, include_initial=True)
    owner = jnp.minimum(_find(firsts, n_blocks, "right"), len(counts)) - 1
    starts = edges[owner] + _BLOCK * (jnp.arange(n_blocks, dtype=jnp.int32) - firsts[owner])
    places = starts[:, None] + jnp.arange(_BLOCK, dtype=jnp.int32)
    is_real = places < edges[owner + 1, None]
    return jnp.where(is_real, places, 0), is_real, firsts


def _find(ordered: Array, count: int, side: str) -> Int[Array, " count"]:
    numbers = jnp.arange(count, dtype=jnp.int32)
    return jnp.searchsorted(ordered, numbers, side, method="scan_unrolled")


def _take(tree: Any, places: Array) -> Any:
    return jax.tree.map(lambda a: jnp.asarray(a)[places], tree)


def _only(is_real: Array, terms: Array) -> Array:
    return jnp.where(jnp.expand_dims(is_real, range(is_real.ndim, terms.ndim)), terms, 0)
