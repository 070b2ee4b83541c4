"""Sums by code, which come out the same at every run."""

import functools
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
    start, stop, size, parts = edges[:-1], edges[1:], len(code), []

    def take(places: Array) -> Any:
        return terms_of(rows[places])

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

    def total(a: Array) -> Array:
        return jnp.where(jnp.expand_dims(is_real, range(2, a.ndim)), a, 0).sum(axis=0)

    return jax.tree.map(total, take(jnp.where(is_real, places, 0)))


def _take(tree: Any, places: Array) -> Any:
    return jax.tree.map(lambda a: jnp.asarray(a)[places], tree)
