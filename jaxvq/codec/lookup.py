"""Nearest neighbours among coded vectors, from look-up tables.

A coded vector is a sum of terms t, so its squared distance from a query q is
|q|^2 - 2 sum_i q.t_i + sum_ij t_i.t_j: one table of queries by codes, and one of codes by codes.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, Int

from .._core.data import Dataset, blocks, check_count, check_features, padded
from .._core.ops import compiled, in_float64, matmul
from .cascade import Cascade, host_rows

_QUERIES, _ROWS = 64, 4096  # a tile of distances stays in the cache
_QUERIES_PER_PASS = 4096  # bounds the tables' memory


def search(
    cascade: Cascade, queries: Float[ArrayLike, "queries d"] | Dataset, codes: ArrayLike, k: int
) -> tuple[Int[np.ndarray, "queries k"], Float[np.ndarray, "queries k"]]:
    """The rows of `codes` nearest to each query, nearest first, and their squared distances.

    Distances are added up in float64 and compared in float32. Ties go to the lowest row.
    """
    rows, packed = host_rows(queries), cascade.checked(codes)
    check_features(rows, cascade.n_features)
    if (k := check_count(k, "k")) > len(packed):
        raise ValueError(f"Cannot find k={k} neighbours among {len(packed)} codes.")
    index, distance = np.empty((len(rows), k), np.int64), np.empty((len(rows), k))
    with in_float64():
        terms = jnp.asarray(cascade.terms())
        products = _products(terms)
        for where in blocks(len(rows), _QUERIES_PER_PASS):
            near = cascade.enter(rows[where])
            index[where], distance[where] = _scan(cascade, near, packed, terms, products, k)
    return index, distance * cascade.frame.scale.value**2


def _scan(
    cascade: Cascade, queries: np.ndarray, packed: np.ndarray, terms: Array, products: Array, k: int
) -> tuple[np.ndarray, np.ndarray]:
    """One pass over the codes. Each block of them is unpacked once, for all the queries."""
    size = _QUERIES if len(queries) > 1 else 1
    tables = [_table(padded(queries[some], size), terms) for some in blocks(len(queries), size)]
    best = [(np.zeros((size, k), np.int64), np.full((size, k), np.inf, np.float32))] * len(tables)
    for where in blocks(len(packed), _ROWS):
        events = cascade.events(packed[where])
        count, events = len(events), jnp.asarray(padded(events, _ROWS))
        lengths = _squared_lengths(events, products, np.int64(count))
        best = [
            _improve(*found, *table, events, lengths, np.int64(where.start))
            for found, table in zip(best, tables, strict=True)
        ]
    index, distance = (np.vstack(parts)[: len(queries)] for parts in zip(*best, strict=True))
    return index, distance


@compiled
def _products(terms: Float[Array, "codes d"]) -> Float[Array, "codes codes"]:
    return matmul(terms, terms.T)


@compiled
def _table(
    queries: Float[Array, "queries d"], terms: Float[Array, "codes d"]
) -> tuple[Float[Array, "codes queries"], Float[Array, " queries"]]:
    return -2 * matmul(terms, queries.T), jnp.sum(queries**2, axis=1)


@compiled
def _squared_lengths(
    events: Int[Array, "rows n"], products: Float[Array, "codes codes"], count: np.int64
) -> Float[Array, " rows"]:
    """Infinite for the padding past `count`, which therefore never wins."""
    lengths = products[events[:, :, None], events[:, None, :]].sum(axis=(1, 2))
    return jnp.where(jnp.arange(len(events)) < count, lengths, jnp.inf)


@compiled
def _improve(
    index: Int[Array, "queries k"],
    distance: Float[Array, "queries k"],
    table: Float[Array, "codes queries"],
    query_lengths: Float[Array, " queries"],
    events: Int[Array, "rows n"],
    lengths: Float[Array, " rows"],
    first_row: np.int64,
) -> tuple[Int[Array, "queries k"], Float[Array, "queries k"]]:
    """The best so far, merged with one more block of rows."""
    k = index.shape[1]
    fresh = sum((table[column] for column in events.T), lengths[:, None] + query_lengths)
    fresh = jnp.where(
        lengths[:, None] < jnp.inf, fresh.clip(0, jnp.finfo(jnp.float32).max), jnp.inf
    )
    nearness, place = jax.lax.top_k(-jnp.hstack([distance, fresh.T.astype(jnp.float32)]), k)
    earlier = jnp.take_along_axis(index, jnp.minimum(place, k - 1), axis=1)
    return jnp.where(place < k, earlier, first_row + place.astype(index.dtype) - k), -nearness
