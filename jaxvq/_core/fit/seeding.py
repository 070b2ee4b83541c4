"""Greedy k-means++ (Arthur, Vassilvitskii: "k-means++: The Advantages of Careful Seeding")."""

import math
from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from .. import ops
from ..data import Dataset, agreed_start, pooled, weighted_sample
from ..ops import AnyArray, Chunk, Draws, Shards

_SKETCH_ELEMENTS = 2**23
_POOL_ROWS = 2**15


def seeds(dataset: Dataset, n_codes: int, draws: Draws) -> Float[AnyArray, "codes d"]:
    """Rows to start the codes on. Rows repeat only when no distinct row is left.

    Each seed is the best of a few rows drawn in proportion to weight times squared distance from
    the earlier seeds. A row of weight zero is never chosen.
    """
    check_enough_rows(dataset, n_codes)
    size = max(_POOL_ROWS, 16 * n_codes)
    rows = dataset if len(dataset) <= size else weighted_sample(dataset, size, draws.fork(0))

    def compute() -> AnyArray:
        fractions = draws.fork(1).fractions(n_codes, count_trials(n_codes))
        pool = pooled(rows, None)
        order = rows.placement.slots(numbers := np.arange(len(pool.x), dtype=np.int32))
        order = None if np.array_equal(order, numbers) else order
        filling = rows.gaps and rows.site.enter(rows.gaps.means)
        return rows.site.leave(_seed_pool(pool, order, filling, fractions))

    return agreed_start(rows, compute, (n_codes, dataset.n_features), dataset.dtype)


def sketch(dataset: Dataset, n_codes: int, draws: Draws) -> Dataset | None:
    """The dataset itself if it is small, and otherwise weighted rows that stand for it.

    None if those would be fewer than the features, since codes fitted to them would learn noise.
    """
    size = max(_SKETCH_ELEMENTS // max(dataset.n_features, 64), 64 * n_codes)
    if len(dataset) <= 2 * size:
        return dataset
    return weighted_sample(dataset, size, draws) if size >= dataset.n_features else None


def check_enough_rows(dataset: Dataset, n_codes: int) -> None:
    ops.check_n_codes(n_codes)
    if n_codes > len(dataset):
        raise ValueError(
            f"There are more codes ({n_codes}) than rows (n_samples={len(dataset)}). "
            "Ask for fewer codes, or give more rows."
        )


def count_trials(n_codes: int) -> int:
    return 2 + int(math.log(n_codes))


@ops.compiled
def _seed_pool(
    pool: Chunk, order: Array | None, gap_filling: Array | None, fractions: Array
) -> Array:
    if order is not None:  # so that the seeds do not depend on the number of devices
        pool = Chunk(ops.take_rows(pool.x, order), ops.take_rows(pool.weight, order), pool.gaps)

    def on_device(shards: Shards, pool: Chunk, gap_filling: Any, fractions: Array) -> Any:
        x = pool.x
        if pool.gaps:
            x = jnp.where(jnp.isnan(x), gap_filling, x)
        return None, greedy_seeds(x, pool.weight, fractions, shards)

    return ops.by_shard(on_device, pool, gap_filling, fractions)[1]


def greedy_seeds(
    x: Float[Any, "rows d"],
    weight: Float[Array, " rows"],
    fractions: Float[Array, "codes trials"],
    shards: Shards = Shards(),  # noqa: B008
) -> Float[Array, "codes d"]:
    """The same inside a program, given numbers that are uniform between 0 and 1."""
    roughly, exactly = ops.measurers(shards, x, weight)

    def draw(mass: Array, fractions: Array) -> Array:
        mass = jnp.where(shards.sum(mass.sum()) > 0, mass, weight)
        return shards.take(x, ops.locate_across(shards, mass, fractions))

    def step(closest: Array, fractions: Array) -> tuple[Array, Array]:
        trials = draw(weight * jnp.where(closest < jnp.inf, closest, 1), fractions)
        # Products rank the trials well enough; only the winner's distances have to be exact.
        costs = shards.sum(ops.matmul(jnp.minimum(closest, roughly(trials)), weight))
        best = trials[jnp.argmin(costs)]
        return jnp.minimum(closest, exactly(best[None])[0]), best

    # The first seed goes through the same step, which is then compiled once, with one trial.
    fractions = jnp.asarray(fractions).at[0].set(fractions[0, 0])
    return ops.control.scan(step, jnp.full_like(weight, jnp.inf), fractions)[1]
