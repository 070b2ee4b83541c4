"""The codec's arithmetic on arrays of the host, where there is no kernel. XLA sees no float64."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, UInt8, UInt16, UInt32

from ..lookups import MOST_LEVEL_BITS, OWN_BYTES, Lookups, RecordLayout, Records
from ..programs import compiled

_QUERIES, _ROWS = 64, 4096  # a tile of scores stays in the cache
_PATHS = 128  # rows whose turns are held at once


def scan(
    records: Records,
    mask: Bool[np.ndarray, " rows"] | None,
    layout: RecordLayout,
    lookups: Lookups,
    k: int,
) -> tuple[Int[np.ndarray, "queries found"], Float[np.ndarray, "queries found"]]:
    """Some rows of the mask and their scores, in no order. Each query's `k` least are among them.

    Ties go to the lowest row. An infinite score marks a slot that holds no row.
    """
    n_queries, n_rows, found = len(lookups.table), records.n_rows, []
    size = _QUERIES if n_queries > 1 else 1
    floats = (np.asarray(a, np.float32) for a in lookups[1:5])
    arrays = dict(zip(lookups._fields, (lookups.weights, *floats), strict=False))
    groups = [
        lookups._replace(**{k: jnp.asarray(_tile(a, first, size)) for k, a in arrays.items()})
        for first in range(0, n_queries, size)
    ]
    rows = np.arange(n_rows)
    is_live = np.pad(np.ones(n_rows, bool) if mask is None else mask, (0, _ROWS))
    layout = jax.tree.map(lambda a: jnp.asarray(a, np.int32), layout)
    for first in range(0, n_rows, _ROWS):
        unpacked = _unpack(*records.columns(_tile(rows, first, _ROWS)), layout)
        live = is_live[first : first + _ROWS]
        best = [_least(*unpacked, live, group, min(k, _ROWS)) for group in groups]
        index, score = (np.vstack(parts)[:n_queries] for parts in zip(*best, strict=True))
        found.append((first + index.astype(np.int64), score))
    index, score = map(np.hstack, zip(*found, strict=True))
    return index, score


def best_path(
    x: Float[np.ndarray, "all_rows steps"],
    rows: Int[np.ndarray, " rows"],
    gains: Float[np.ndarray, " rows"],
    levels: Float[np.ndarray, " levels"],
    counts: Int[np.ndarray, " steps"],
    subsets: Int[np.ndarray, " branches"],
) -> tuple[UInt16[np.ndarray, "rows steps"], Float[np.ndarray, " rows"]]:
    """For these rows, the levels that times the row's gain leave the least squared error, and
    that error, by Viterbi's algorithm.

    Step t has the next `counts[t]` of the levels, and its level j is in subset j mod 4. Paths start
    in state 0. Branch b leads from state b // 2 to b mod the states, with a level of `subsets[b]`.
    The two branches from a state, and the two into one, must differ in the subset's high bit.
    """
    table = np.full((len(counts), counts.max()), np.nan, np.float32)
    table[np.arange(counts.max()) < counts[:, None]] = levels
    scaled = (x[rows] / gains[:, None]).astype(np.float32)
    given = table.reshape(len(table), -1, 4), np.int32(subsets)
    paths = [_viterbi(_tile(scaled, a, _PATHS).T, *given) for a in range(0, len(rows), _PATHS)]
    chosen = np.hstack(paths).T[: len(rows)].astype(np.uint16, order="C")
    return chosen, gains**2 * np.sum((scaled - table[np.arange(len(table)), chosen]) ** 2, axis=1)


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
def _unpack(
    fields: UInt8[Array, "bytes rows"], planes: UInt32[Array, "words rows"], layout: RecordLayout
) -> tuple[Float[Array, " rows"], Int[Array, "fields rows"], Int[Array, "steps 4 rows"]]:
    """Each record's float, and the entries and levels that it names."""
    fields, widths = fields.astype(jnp.int32), jnp.asarray(layout.widths)[:, None]
    bit = 8 * OWN_BYTES + jnp.cumsum(widths, axis=0) - widths

    def three_bytes(first: Array | int) -> Array:
        return sum(jnp.take(fields, first + i, axis=0, mode="clip") << 8 * i for i in range(3))  # pyright: ignore

    own = jax.lax.bitcast_convert_type(three_bytes(0) << 8, jnp.float32)
    entries = (three_bytes(bit[:, 0] // 8) >> bit % 8 & (1 << widths) - 1) + layout.starts[:, None]
    if not len(layout.steps):
        return own, entries, jnp.zeros((0, 4, len(own)), jnp.int32)
    n_bits, level, *slots = layout.steps.T[:, :, None, None]
    planes, places = planes.astype(jnp.int32), 8 * jnp.arange(4)[:, None]
    for b in range(MOST_LEVEL_BITS):
        bits = planes[slots[b][..., 0] // 8] >> slots[b] % 8 + places & 1
        level = level + jnp.where(b < n_bits, bits << b, 0)
    return own, entries, jnp.take(layout.levels, level)


@compiled
def _least(
    own: Float[Array, " rows"],
    entries: Int[Array, "fields rows"],
    levels: Int[Array, "steps 4 rows"],
    is_live: Bool[Array, " rows"],
    lookups: Lookups,
    k: int,
) -> tuple[Int[Array, "queries k"], Float[Array, "queries k"]]:
    table, total = lookups.table.T, jnp.tile(lookups.base, (len(own), 1))
    if len(levels):
        # Whole numbers this small are exact at every precision of a product.
        factors = (a.astype(jnp.float32) for a in (levels, lookups.weights))
        products = jnp.einsum("sir,qsi->rq", *factors)
        total += table[entries[0]] * (lookups.unit * products + lookups.offset)
        entries = entries[1:]
    total = jax.lax.scan(lambda total, named: (total + table[named], None), total, entries)[0]
    score = total * own[:, None] if lookups.multiplies else total + own[:, None]
    nearness, index = jax.lax.top_k(jnp.where(is_live, -score.T, -jnp.inf), k)
    return index, -nearness


@compiled
def _viterbi(
    x: Float[Array, "steps rows"],
    levels: Float[Array, "steps most 4"],
    subsets: Int[Array, " branches"],
) -> Int[Array, "steps rows"]:
    states, own = len(subsets) // 2, jnp.arange(x.shape[1])

    def forward(cost: Array, step: tuple[Array, Array]) -> tuple[Array, tuple[Array, Array]]:
        # With far rows, subtracting two squares would lose their difference.
        inside = jnp.clip(step[0], jnp.nanmin(step[1]), jnp.nanmax(step[1]))
        gaps = inside - step[1][..., None]
        squares = jnp.where(jnp.isnan(gaps), jnp.inf, gaps * (gaps + 2 * (step[0] - inside)))
        misses = squares.min(axis=0)
        low, high = jnp.split(jnp.repeat(cost, 2, axis=0) + (misses - misses.min(0))[subsets], 2)
        return jnp.minimum(low, high), (high < low, squares.argmin(axis=0).astype(jnp.int32))

    def back(state: Array, step: tuple[Array, Array]) -> tuple[Array, Array]:
        branch = jnp.where(step[0][state, own], state + states, state)
        return branch // 2, 4 * step[1][subsets[branch], own] + subsets[branch]

    start = jnp.full((states, len(own)), jnp.inf, x.dtype).at[0].set(0)
    cost, steps = jax.lax.scan(forward, start, (x, levels))
    return jax.lax.scan(back, cost.argmin(axis=0), steps, reverse=True)[1]
