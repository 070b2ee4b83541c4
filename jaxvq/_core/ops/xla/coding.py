"""The codec's arithmetic on arrays of the host, where there is no kernel. XLA sees no float64."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, UInt8

from ..lookups import Lookups
from ..programs import compiled

_QUERIES, _ROWS = 64, 4096  # a tile of scores stays in the cache
_PATHS = 128  # rows whose turns are held at once


def scan(
    records: UInt8[np.ndarray, "rows bytes"], lookups: Lookups, k: int
) -> tuple[Int[np.ndarray, "queries found"], Float[np.ndarray, "queries found"]]:
    """Some rows and their scores, in no order. For each query, the `k` least are among them.

    Ties go to the lowest row. An infinite score marks a slot that holds no row.
    """
    n_queries, found = len(lookups.table), []
    size = _QUERIES if n_queries > 1 else 1
    widths, starts = lookups.widths.astype(np.int32), lookups.starts.astype(np.int32)
    fields = np.cumsum(widths, dtype=np.int32) - widths, (1 << widths) - 1, starts
    tiles = [(a, jnp.asarray(_tile(records, a, _ROWS))) for a in range(0, len(records), _ROWS)]
    for first in range(0, n_queries, size):
        table, base = (
            jnp.asarray(_tile(a, first, size).T, np.float32) for a in (lookups.table, lookups.base)
        )
        settings = fields, table, base, lookups.n_scaled, lookups.multiplies, min(k, _ROWS)
        best = [
            _least(tile, np.int32(min(len(records) - a, _ROWS)), *settings) for a, tile in tiles
        ]
        index = [a + np.int64(i) for (a, _), (i, _) in zip(tiles, best, strict=True)]
        found.append((np.hstack(index), np.hstack([score for _, score in best])))
    index, score = (np.vstack(parts)[:n_queries] for parts in zip(*found, strict=True))
    return index, score


def best_path(
    x: Float[np.ndarray, "steps rows"],
    levels: Float[np.ndarray, " levels"],
    counts: Int[np.ndarray, " steps"],
    subsets: Int[np.ndarray, " branches"],
) -> Int[np.ndarray, "steps rows"]:
    """Each step's level on the path of least squared error, by Viterbi's algorithm.

    Step t has the next `counts[t]` of the levels, and its level j is in subset j mod 4. Paths start
    in state 0. Branch b leads from state b // 2 to b mod the states, with a level of `subsets[b]`.
    """
    table = np.full((len(counts), counts.max()), np.inf, np.float32)
    table[np.arange(counts.max()) < counts[:, None]] = levels
    rows, given = x.T.astype(np.float32), (table.reshape(len(table), -1, 4), np.int32(subsets))
    paths = [_viterbi(_tile(rows, a, _PATHS).T, *given) for a in range(0, len(rows), _PATHS)]
    return np.hstack(paths)[:, : len(rows)]


def add_terms(
    events: Int[np.ndarray, "n rows"],
    terms: Float[np.ndarray, "terms d"],
    start: Float[np.ndarray, "rows d"] | None,
    scale: float,
    origin: Float[np.ndarray, " d"],
    out: Float[np.ndarray, "rows d"],
) -> None:
    """Fill `out` with (start + the events' terms) scale + origin, in NumPy's float64."""
    size = max(2**16 // out.shape[1], 1)
    for where in (slice(first, first + size) for first in range(0, len(out), size)):
        total = np.zeros(out[where].shape) if start is None else start[where].copy()
        for column in events[:, where]:
            total += terms[column]
        out[where] = total * scale + origin


def _tile(rows: np.ndarray, first: int, size: int) -> np.ndarray:
    return rows[np.minimum(np.arange(first, first + size), len(rows) - 1)]


@compiled
def _least(
    records: UInt8[Array, "rows bytes"],
    live: Int[Array, ""],
    fields: tuple[Int[Array, " fields"], ...],
    table: Float[Array, "entries queries"],
    base: Float[Array, " queries"],
    n_scaled: int,
    multiplies: bool,
    k: int,
) -> tuple[Int[Array, "queries k"], Float[Array, "queries k"]]:
    bit, mask, start = (a[:, None] for a in fields)
    columns = records.T.astype(jnp.int32)
    words = sum(columns[bit[:, 0] // 8 + i] << 8 * i for i in range(3))
    entries = start + (words >> bit % 8 & mask)

    def add(total: Array, entries: Array) -> Array:
        return jax.lax.scan(lambda total, named: (total + table[named], None), total, entries)[0]

    total = jnp.zeros((len(records), len(base)), table.dtype)
    if n_scaled:
        total = add(total, entries[:n_scaled]) * table[entries[n_scaled]]
    total = add(total, entries[n_scaled + bool(n_scaled) :]) + base
    own = jax.lax.bitcast_convert_type(records[:, -4:], jnp.float32)[:, None]
    score = total * own if multiplies else total + own
    nearness, index = jax.lax.top_k(jnp.where(jnp.arange(len(own)) < live, -score.T, -jnp.inf), k)
    return index, -nearness


@compiled
def _viterbi(
    x: Float[Array, "steps rows"],
    levels: Float[Array, "steps most 4"],
    subsets: Int[Array, " branches"],
) -> Int[Array, "steps rows"]:
    states, own = len(subsets) // 2, jnp.arange(x.shape[1])

    def forward(cost: Array, step: tuple[Array, Array]) -> tuple[Array, tuple[Array, Array]]:
        squares = (step[0] - step[1][..., None]) ** 2
        misses = squares.min(axis=0)
        low, high = jnp.split(jnp.repeat(cost, 2, axis=0) + (misses - misses.min(0))[subsets], 2)
        return jnp.minimum(low, high), (high < low, squares.argmin(axis=0).astype(jnp.int32))

    def back(state: Array, step: tuple[Array, Array]) -> tuple[Array, Array]:
        branch = jnp.where(step[0][state, own], state + states, state)
        return branch // 2, 4 * step[1][subsets[branch], own] + subsets[branch]

    start = jnp.full((states, len(own)), jnp.inf, x.dtype).at[0].set(0)
    cost, steps = jax.lax.scan(forward, start, (x, levels))
    return jax.lax.scan(back, cost.argmin(axis=0), steps, reverse=True)[1]
