"""Greedy k-means++ (Arthur, Vassilvitskii: "k-means++: The Advantages of Careful Seeding")."""

import math
from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from .. import ops
from ..data import Dataset, agreed_start, pooled, weighted_sample
from ..ops import AnyArray, Chunk, Draws, Shards

_TRIALS = 8  # a pass over the rows measures so many about as quickly as one
_POOL_ROWS = 2**12, 2**15
_SEEDING_WORK = 2**31  # rows times codes times features


def seeds(dataset: Dataset, n_codes: int, draws: Draws) -> Float[AnyArray, "codes d"]:
    """Rows to start the codes on. Rows repeat only when no distinct row is left.

    Each seed is the best of a few rows drawn in proportion to weight times squared distance from
    the earlier seeds. A row of weight zero is never chosen.
    """
    check_enough_rows(dataset, n_codes)
    size = _pool_rows(n_codes, dataset.n_features)
    rows = dataset if len(dataset) <= size else weighted_sample(dataset, size, draws.fork(0))

    def compute() -> AnyArray:
        fractions = draws.fork(1).fractions(n_codes, max(_TRIALS, count_trials(n_codes)))
        if rows.placement.is_direct:
            x = np.asarray(rows.take(np.arange(len(rows))), rows.dtype, order="C")
            return greedy_seeds(x, np.array(rows.weights(), rows.dtype), fractions)
        pool = pooled(rows, None)
        order = rows.placement.slots(numbers := np.arange(len(pool.x), dtype=np.int32))
        order = None if np.array_equal(order, numbers) else order
        filling = rows.gaps and rows.site.enter(rows.gaps.means)
        return rows.site.leave(_seed_pool(pool, order, filling, fractions))

    return agreed_start(rows, compute, (n_codes, dataset.n_features), dataset.dtype)


def check_enough_rows(dataset: Dataset, n_codes: int) -> None:
    ops.check_n_codes(n_codes)
    if n_codes > len(dataset):
        raise ValueError(
            f"There are more codes ({n_codes}) than rows (n_samples={len(dataset)}). "
            "Ask for fewer codes, or give more rows."
        )


def count_trials(n_codes: int) -> int:
    return 2 + int(math.log(n_codes))


def _pool_rows(n_codes: int, n_features: int) -> int:
    """Each seed takes a pass over the pool, so for many long codes it has only a few rows each."""
    wanted = min(256 * n_codes, _SEEDING_WORK // (n_codes * max(n_features, 32)))
    return max(int(np.clip(wanted, *_POOL_ROWS)), 4 * n_codes)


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
    weight: Float[Any, " rows"],
    fractions: Float[Any, "codes trials"],
    shards: Shards = Shards(),  # noqa: B008
) -> Float[Any, "codes d"]:
    """The same inside a program, given numbers that are uniform between 0 and 1."""
    xp, (quickly, exactly) = (
        np if isinstance(x, np.ndarray) else jnp,
        ops.distance_functions(shards, x, weight),
    )

    def draw(mass: Any, fractions: Any) -> Any:
        mass = xp.where(shards.sum(mass.sum()) > 0, mass, weight)
        return shards.take(x, ops.locate_across(shards, mass, fractions))

    def step(closest: Any, fractions: Any) -> tuple[Any, Any]:
        trials = draw(weight * xp.where(closest < np.inf, closest, 1), fractions)
        # Rough distances rank the trials well enough; only the winner's have to be exact.
        after = xp.minimum(closest, quickly(trials))
        # NumPy's products would wake threads that go on spinning while the search runs.
        costs = np.einsum("tr,r", after, weight) if xp is np else ops.matmul(after, weight)
        best = xp.argmin(shards.sum(costs))
        if exactly is None:
            return after[best], trials[best]
        return xp.minimum(closest, exactly(trials[best][None])[0]), trials[best]

    # The first seed goes through the same step, which is then compiled once, with one trial.
    fractions = xp.where(np.arange(len(fractions))[:, None] == 0, fractions[0, 0], fractions)
    scan = ops.control.scan_in_numpy if xp is np else ops.control.scan
    return scan(step, xp.full_like(weight, np.inf), fractions)[1]
