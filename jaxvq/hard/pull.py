"""A rule summed over rows: its pull on each prototype, and its energy."""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float

from .._core.data import Dataset, check_hosts_agree
from .._core.fit import Farthest, sum_by_winner, sum_tables
from .._core.ops import (
    Cells,
    Chunk,
    Firing,
    cast_floats,
    cells_of,
    compiled,
    control,
    flagged_rows,
    has_float64,
    is_traced,
    matmul,
    rounded_up,
    search,
    sum_pairwise,
    sum_tiles,
    tile_rows,
    to_host,
)
from .rule import AbstractRankRule, AbstractUnitFreeRule, AbstractWinnerRule, Rule
from .winner_takes_all import AbstractNearestRule, KMeansRule

_NEGLIGIBLE = 1e-9  # of the winner's weight
_MOST_LISTED_ROWS = 2**15
_CUT_ROWS = 8


class Pull(NamedTuple):
    """Weighted sums over the rows, of psi_p, of psi_p (v - w_p), and of half psi_p d_p^2.

    `mass` has one column, or one for each feature if rows have gaps.
    """

    mass: Float[Array, "codes _"]
    drift: Float[Array, "codes d"]
    energy: Float[Array, ""]


def energy(
    rule: Rule,
    prototypes: Float[ArrayLike, "codes d"],
    x: Float[ArrayLike, "rows d"] | Dataset,
    sample_weight: Float[ArrayLike, " rows"] | None = None,
) -> Array | np.floating:
    r"""$E = \frac12 \langle \sum_p \psi_p \|v - w_p\|^2 \rangle$, as a mean over the rows.

    Under `jit` it is traceable. Its `jax.grad` ignores the moving walls, and so is minus the mean
    update for every rule: `jaxvq.theory` has the true gradient.
    """
    dataset = Dataset.of(x, sample_weight, other_inputs=(rule, prototypes))
    codes = dataset.checked_codes(prototypes, "prototypes")
    dataset = dataset_for(rule, dataset.wide_enough_for(codes))
    with dataset.computing():
        if not dataset.is_traced:
            check_hosts_agree(lambda: (rule, codes))
        codes = dataset.site.enter(codes)
        sums, _ = sum_rule(rule, codes, dataset, needs_gradient=dataset.is_traced)
        total = to_host(_total_pull(rule, codes, sums).energy)
    return dataset.flag_bad_input(total.astype(float) / len(dataset))


def dataset_for(rule: Rule, dataset: Dataset) -> Dataset:
    """A rule of the user's own must see the rows as they are, and not centred for a TPU."""
    return (
        dataset if isinstance(rule, AbstractUnitFreeRule) else dataset.for_precision(dataset.dtype)
    )


def sum_rule(
    rule: Rule,
    prototypes: Float[Any, "codes d"],
    dataset: Dataset,
    depth: int | None = None,
    seeks_farthest: bool = False,
    needs_gradient: bool = False,
) -> tuple[Cells | Pull, Farthest | None]:
    """The sums over all the rows, for `total_pull`; and for a nearest rule, the worst served."""
    if isinstance(rule, AbstractNearestRule) and not needs_gradient:
        return sum_by_winner(prototypes, dataset, seeks_farthest)
    return sum_tables(summarise, (rule, prototypes, depth), dataset, 1), None


def summarise(given: tuple[Rule, Array, int | None], chunk: Chunk) -> Cells | Pull:
    """One chunk's sums, from the rule, the prototypes and the `rank_depth`."""
    rule, prototypes, depth = given
    if isinstance(rule, AbstractWinnerRule):
        return cells_of(chunk, prototypes, rule.winners(prototypes, chunk.x))[0]
    if depth is None:
        literal = functools.partial(_literal_pull, rule, prototypes)
        rows = tile_rows(len(prototypes) * max(prototypes.shape))
        return sum_tiles(literal, rows, chunk.x, chunk.weight)
    assert isinstance(rule, AbstractRankRule)
    listed = functools.partial(_listed_pull, rule, prototypes, depth)
    rows = tile_rows(max(prototypes.shape))
    return sum_tiles(listed, max(rows, min(8 * rows, _MOST_LISTED_ROWS)), chunk.x, chunk.weight)


def total_pull(
    rule: Rule,
    prototypes: Float[Any, "codes d"],
    sums: Cells | Pull,
    most_winners: int | None = None,
) -> Pull:
    """Finish the merged sums: a winner rule's are smoothed over its graph, once for all rows.

    If there are fewer rows than codes, `most_winners` spares the work for the empty cells.
    """
    if isinstance(sums, Pull):
        return sums
    if isinstance(rule, KMeansRule):
        return Pull(sums.feature_mass, sums.offset, sums.error.sum() / 2)
    assert isinstance(rule, AbstractWinnerRule)
    codes = prototypes.astype(sums.mass.dtype)

    def tile(winners: Array, *parts: Array) -> Pull:
        reach = jax.vmap(lambda winner: rule.reach(winner, len(codes)))(winners)
        return _pull(reach, codes[winners], Cells(*parts), codes)

    parts = (part for part in sums if part is not None)
    winners = jnp.arange(len(codes))
    if most_winners is not None:
        winners = jnp.argsort(sums.mass == 0)[:most_winners]
        parts = (part[winners] for part in parts)
    return sum_tiles(tile, tile_rows(len(codes)), winners, *parts)


def most_winners(n_rows: int, n_codes: int) -> int | None:
    """For `total_pull`: one of a few numbers, so that other row counts compile nothing."""
    most = rounded_up(n_rows, per_doubling=4, least=256)
    return most if 1024 < n_codes and 2 * most <= n_codes else None


def _pull(
    psi: Float[Array, "places codes"], places: Float[Array, "places d"], cells: Cells, codes: Array
) -> Pull:
    """The pull of rows that are summed up about some places, each of which has one psi."""
    psi, places, cells, codes = cast_floats((psi, places, cells, codes), float)
    own, offset = cells.feature_mass, cells.offset
    if has_float64():  # the matrix form is far quicker, but cancels in float32
        origin = jax.lax.stop_gradient(codes[0])
        places, codes = places - origin, codes - origin
        moment = offset + own * places
        squares = cells.error + jnp.sum(places * (offset + moment), axis=1)
        table = matmul(psi.T, jnp.column_stack([squares, own, moment]))
        squares, mass, moment = jnp.split(table, [1, 1 + own.shape[1]], axis=1)
        drift = moment - mass * codes
        return Pull(mass, drift, (squares.sum() - jnp.sum(codes * (moment + drift))) / 2)

    def tile(psi: Array, places: Array, own: Array, offset: Array, error: Array) -> Pull:
        apart = places[:, None] - codes
        moved = offset[:, None] + own[:, None] * apart
        squares = error[:, None] + sum_pairwise(apart * (offset[:, None] + moved))
        drift = sum_pairwise(jnp.moveaxis(psi[..., None] * moved, 0, -1))
        return Pull(matmul(psi.T, own), drift, jnp.sum(psi * squares) / 2)

    return sum_tiles(
        jax.checkpoint(tile), tile_rows(codes.size), psi, places, own, offset, cells.error
    )


def rank_depth(rule: Rule, n_codes: int) -> int | None:
    """How many ranks carry weight, rounded up to one of a few sizes; None if most of them do."""
    if not isinstance(rule, AbstractRankRule) or is_traced(rule):
        return None
    with jax.ensure_compile_time_eval():
        counted = int(_count_ranks(rule, n_codes))
    return next((depth for depth in (3, 8, 24, 72, 288) if counted < depth <= n_codes // 2), None)


@compiled
def _count_ranks(rule: AbstractRankRule, n_codes: int) -> Array:
    weights = rule.weigh(jnp.arange(n_codes, dtype=float), jnp.array(0))
    return jnp.sum(weights >= _NEGLIGIBLE * weights[0])


def _literal_pull(rule: Rule, prototypes: Array, x: Array, weight: Array) -> Pull:
    """From the rule's own psi for each row."""
    fixed, rows = jax.lax.stop_gradient((prototypes, x))
    psi = jax.vmap(lambda v: rule.psi(fixed, v).astype(x.dtype))(rows)
    return _pull(psi, x, _lone_rows(x, weight), prototypes)


def _listed_pull(
    rule: AbstractRankRule, prototypes: Array, depth: int, x: Array, weight: Array
) -> Pull:
    """From the `depth` nearest prototypes of each row."""
    x, weight = jnp.asarray(x), jnp.asarray(weight)
    index, distances = search(x, prototypes, depth)
    rises = jnp.diff(distances, axis=1, prepend=-1) > 0
    rank = jax.lax.cummax(jnp.where(rises, jnp.arange(depth, dtype=x.dtype), 0), axis=1)
    psi = jax.vmap(lambda r, i: rule.weigh_listed(r, i, len(prototypes)))(rank, index).astype(float)
    # A tie can run on past the last listed prototype while its weight still counts.
    is_cut = psi[:, -1] > _NEGLIGIBLE * psi[:, 0]
    firing, kept = Firing(index, psi, len(prototypes)), jnp.where(is_cut, 0, weight).astype(float)
    if has_float64():
        origin, mass = prototypes[0].astype(float), firing.usage(kept)[:, None]
        drift = firing.sum_by_code(kept[:, None] * (x - origin)) - mass * (prototypes - origin)
        pull = Pull(mass, drift, jnp.sum(kept[:, None] * psi * distances) / 2)
    else:
        pull = _pull(firing.table(), x, _lone_rows(x, kept), prototypes)
    order, count = flagged_rows(is_cut)

    def add_cut_rows(carry: tuple[Array, Pull]) -> tuple[Array, Pull]:
        places = carry[0] + jnp.arange(_CUT_ROWS, dtype=jnp.int32)
        rows = order[jnp.minimum(places, count - 1)]
        more = _literal_pull(rule, prototypes, x[rows], jnp.where(places < count, weight[rows], 0))
        return carry[0] + _CUT_ROWS, jax.tree.map(jnp.add, carry[1], more)

    return control.while_loop(lambda carry: carry[0] < count, add_cut_rows, (0 * count, pull))[1]


def _lone_rows(x: Array, weight: Array) -> Cells:
    return Cells(weight, jnp.zeros_like(x), jnp.zeros_like(weight))


_total_pull = compiled(total_pull)
