"""Events that are chosen for a row, instead of drawn."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, Int, UInt

from .._core.data import as_matrix, check_count, check_features, check_finite
from .._core.ops import (
    compiled,
    control,
    is_traced,
    map_shards,
    map_tiles,
    scramble,
    search,
    tile_rows,
)

_TILE_ELEMENTS = 2**22


def choose_events(
    x: Float[ArrayLike, "rows d"],
    codebook: Float[ArrayLike, "codes d"],
    n_events: int,
    *,
    beam: int = 1,
    sweeps: int = 2,
    origin: Float[ArrayLike, " d"] | None = None,
) -> Int[Array, "rows n"]:
    r"""For each row, n events that make $\|x - (c_{y_1} + \dots + c_{y_n}) / n\|^2$ small.

    The best event, given the others, is the code nearest to n x minus their sum. So a beam search
    adds one event at a time, and a local search then chooses each again. That takes about
    n (beam + sweeps) nearest-code searches, and need not find the best of all multisets.

    Args:
        x: The rows.
        codebook: The codes. One may fire several times for a row.
        n_events: The number of events, n.
        beam: How many partial choices are kept. 1 is greedy.
        sweeps: How many times each event is chosen again. A sweep never raises the error, and
            with any the result is no worse than the nearest code alone.
        origin: What stands in for an event that is not yet chosen; by default the mean code.

    Returns:
        Each row's events, in no particular order. It works under `jit`, `vmap` and `grad`.
    """
    x, codebook = as_matrix(x), as_matrix(codebook, "codebook")
    check_features(x, codebook.shape[1])
    n_events, sweeps = check_count(n_events, "n_events"), check_count(sweeps, "sweeps", least=0)
    beam = min(check_count(beam, "beam"), len(codebook))
    if is_traced(x, codebook, origin):
        xp, dtype = jnp, jnp.result_type(x, codebook, jnp.float32)
    else:  # centred in float64, before JAX narrows it
        xp, dtype = np, np.float64
        check_finite(x)
        check_finite(codebook, "codebook")
    rows, codes = xp.asarray(x, dtype), xp.asarray(codebook, dtype)
    centre = codes.mean(axis=0) if origin is None else xp.asarray(origin, dtype)
    return _choose(n_events * (rows - centre), codes - centre, n_events, beam, sweeps)


@compiled
def _choose(totals: Array, codes: Array, n_events: int, beam: int, sweeps: int) -> Array:
    """Events whose codes add up to nearly `totals`."""
    totals, codes = jax.lax.stop_gradient((totals, codes))
    if n_events == 1:
        return search(totals, codes)[0]

    def choose(totals: Array, codes: Array) -> Array:
        def tile(totals: Array) -> Array:
            start = _beam_search(totals, codes, n_events, beam)
            if sweeps:
                start = _or_nearest(*start, totals, codes)
            return _local_search(*start, codes, sweeps)

        width = beam * codes.shape[1]
        return map_tiles(tile, max(_TILE_ELEMENTS // width, tile_rows(width)), totals)

    return map_shards(choose, totals, codes)


class _Beam(NamedTuple):
    """Partial choices, best first, and what each leaves of its row's total."""

    events: Int[Array, "rows beam n"]
    rest: Float[Array, "rows beam d"]


def _beam_search(
    totals: Float[Array, "rows d"], codes: Float[Array, "codes d"], n_events: int, width: int
) -> tuple[Int[Array, "rows n"], Float[Array, "rows d"]]:
    rows, d = totals.shape
    own = jnp.arange(rows)[:, None]

    def extend(beam: _Beam, slot: Array | int, width: int) -> _Beam:
        found, errors = (
            a.reshape(rows, -1) for a in search(beam.rest.reshape(-1, d), codes, width)
        )
        if beam.rest.shape[1] > 1:
            # Unfilled slots are alike in all choices, so equal sums mean equal multisets.
            marks = jnp.repeat(_hashed(beam.events).sum(axis=2), width, axis=1) + _hashed(found)
            kept = _best_distinct(errors, marks, width)
            parent, found = kept // width, found[own, kept]
            beam = _Beam(beam.events[own, parent], beam.rest[own, parent])
        events = jnp.where(jnp.arange(n_events) == slot, found[..., None], beam.events)
        return _Beam(events, beam.rest - codes[found])

    beam = extend(_Beam(jnp.zeros((rows, 1, n_events), jnp.int32), totals[:, None]), 0, width)
    beam = control.fori_loop(1, n_events - 1, lambda slot, beam: extend(beam, slot, width), beam)
    events, rest = extend(beam, n_events - 1, 1)
    return events[:, 0], rest[:, 0]


def _best_distinct(
    errors: Float[Array, "rows choices"], marks: UInt[Array, "rows choices"], count: int
) -> Int[Array, "rows count"]:
    """The least errors, one for each mark, or a beam would fill with one choice in many orders."""

    def take(errors: Array, _: None) -> tuple[Array, Array]:
        best = jnp.argmin(errors, axis=1, keepdims=True)
        return jnp.where(marks == jnp.take_along_axis(marks, best, 1), jnp.inf, errors), best[:, 0]

    return control.scan(take, errors, length=count)[1].T


def _hashed(events: Int[Array, "*shape"]) -> UInt[Array, "*shape"]:
    """A hash. A rare collision of two sums of these only narrows a beam."""
    return scramble(events.astype(jnp.uint32) + 1)


def _or_nearest(
    events: Int[Array, "rows n"], rest: Float[Array, "rows d"], totals: Array, codes: Array
) -> tuple[Int[Array, "rows n"], Float[Array, "rows d"]]:
    """Or the nearest code n times, if that is better, as when far codes drag the origin away."""
    n_events = events.shape[1]
    nearest = search(totals / n_events, codes)[0]
    left = totals - n_events * codes[nearest[:, 0]]
    is_better = jnp.sum(left**2, axis=1, keepdims=True) < jnp.sum(rest**2, axis=1, keepdims=True)
    return jnp.where(is_better, nearest, events), jnp.where(is_better, left, rest)


def _local_search(
    events: Int[Array, "rows n"],
    rest: Float[Array, "rows d"],
    codes: Float[Array, "codes d"],
    sweeps: int,
) -> Int[Array, "rows n"]:
    def choose_again(_: Array, state: tuple[Array, Array]) -> tuple[Array, Array]:
        events, rest = state
        wanted = rest + codes[events[:, 0]]
        found = search(wanted, codes)[0]
        return jnp.hstack([events[:, 1:], found]), wanted - codes[found[:, 0]]

    return control.fori_loop(0, sweeps * events.shape[1], choose_again, (events, rest))[0]
