"""Sums by code, which come out the same at every run."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import scipy.sparse
from jaxtyping import Array, Int, PyTree

from .devices import is_accelerator
from .precision import array_module
from .tiles import sum_tiles

_COUNTED_ROWS = 2**20  # a float32 count that grows by ones would stop at 2^24
_BLOCK = 16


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
    rows are sorted by code, and summed in blocks, as are those sums in turn. At each level, a
    code's run takes the terms at its two ends, and leaves its whole blocks to the next.
    """
    key_type = jnp.uint16 if n_codes < 2**16 else jnp.uint32  # a radix sort takes a pass a byte
    keys = jnp.minimum(code.astype(jnp.uint32), n_codes).astype(key_type)
    ordered, rows = jax.lax.sort_key_val(keys, jnp.arange(len(code), dtype=jnp.int32))
    edges = jnp.searchsorted(
        ordered, jnp.arange(n_codes + 1, dtype=key_type), method="scan_unrolled"
    )
    start, stop = edges[:-1], edges[1:]

    def take(places: Array) -> Any:
        return terms_of(rows[places])

    if len(code) >= n_codes:
        return _sum_runs(take, start, stop, len(code))
    # Each run costs as much as two blocks, so those of the codes that have no row are left out.
    sums = _take(_sum_runs(take, start[ordered], stop[ordered], len(code)), start)
    return jax.tree.map(lambda a: _where(start < stop, a), sums)


def _sum_runs(
    take: Callable, start: Int[Array, " runs"], stop: Int[Array, " runs"], size: int
) -> Any:
    parts = []
    while True:
        first = -(-start // _BLOCK)
        last = jnp.maximum(stop // _BLOCK, first)
        ends = (start, jnp.minimum(stop, _BLOCK * first)), (_BLOCK * last, stop)
        parts += [_sum_between(take, *end) for end in ends]
        start, stop = first, last
        if not (size := size // _BLOCK):
            return jax.tree.map(lambda *terms: sum(terms), *parts)
        blocks = take(jnp.arange(size * _BLOCK, dtype=jnp.int32).reshape(size, _BLOCK))
        take = functools.partial(_take, jax.tree.map(lambda a: a.sum(axis=1), blocks))


def _sum_between(take: Callable, start: Int[Array, " codes"], stop: Int[Array, " codes"]) -> Any:
    """For stretches that are shorter than a block."""
    places = start + jnp.arange(_BLOCK - 1, dtype=jnp.int32)[:, None]
    is_real = places < stop
    terms = take(jnp.where(is_real, places, 0))
    return jax.tree.map(lambda a: _where(is_real, a).sum(axis=0), terms)


def _where(is_real: Array, terms: Array) -> Array:
    return jnp.where(jnp.expand_dims(is_real, range(is_real.ndim, terms.ndim)), terms, 0)


def _take(tree: PyTree, places: Array) -> Any:
    return jax.tree.map(lambda a: jnp.asarray(a)[places], tree)
