"""Greedy k-means++ (Arthur, Vassilvitskii: "k-means++: The Advantages of Careful Seeding")."""

import dataclasses
import math

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from .precision import matmul
from .search import check_codes
from .source import Source

_SKETCH_ELEMENTS = 2**23
_POOL_ROWS = 31_000  # with its chance excess, still below a power of two


def seed_rows(source: Source, n_codes: int, rng: np.random.Generator) -> Int[np.ndarray, " codes"]:
    """Choose rows to start the codes on. Rows repeat only when no distinct row is left.

    Each seed is the best of a few rows drawn in proportion to weight times squared distance from
    the earlier seeds. A row of weight zero is never chosen.
    """
    check_enough_rows(source, n_codes)
    index, weight = _pool(source, max(_POOL_ROWS, 16 * n_codes), rng)
    # Padding to a power of two lets nearby row counts share one compilation.
    padding = max(4096, 1 << (len(index) - 1).bit_length()) - len(index)
    index, weight = np.pad(index, (0, padding), mode="edge"), np.pad(weight, (0, padding))
    draws = rng.random((n_codes, 2 + int(math.log(n_codes))))
    with jax.enable_x64(True):
        return index[np.asarray(greedy_seeds(source.take(index), weight, draws))]


def check_enough_rows(source: Source, n_codes: int) -> None:
    check_codes(n_codes)
    if n_codes > len(source):
        raise ValueError(
            f"There are more codes ({n_codes}) than rows (n_samples={len(source)}). "
            "Ask for fewer codes, or give more rows."
        )


def sketch(source: Source, n_codes: int, rng: np.random.Generator) -> Source:
    """The source itself if it is small, and otherwise weighted rows that stand for it."""
    size = max(_SKETCH_ELEMENTS // max(source.n_features, 64), 64 * n_codes)
    if len(source) <= 2 * size:
        return source
    index, weight = _pool(source, size, rng)
    if len(index) < n_codes:
        return source
    gaps = source.gaps and source.gaps._replace(empty=source.gaps.empty[index])
    return dataclasses.replace(source, rows=source.rows[index], weight=weight, gaps=gaps)


def _pool(source: Source, size: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """A bounded number of weighted rows that stand for them all.

    Half the chance goes by squared distance from the mean, so that small far groups are kept.
    """
    if len(source) <= 1.05 * size:
        return np.arange(len(source)), source.weights(slice(None))
    mean = np.asarray((source.frame or source.standard_frame()).origin.value)
    scatter = sum(source.scatter(where, mean).sum() for where in source.slices())
    index, weights = [], []
    for where in source.slices():
        weight = source.weights(where)
        far = source.scatter(where, mean) / scatter if scatter else weight / len(source)
        chance = np.minimum(size / 2 * (weight / len(source) + far), 1)
        kept = np.flatnonzero(rng.random(len(chance)) < chance)
        index.append(where.start + kept)
        weights.append(weight[kept] / chance[kept])
    return np.concatenate(index), np.concatenate(weights)


@jax.jit
def greedy_seeds(
    x: Float[Array, "rows d"], weight: Float[Array, " rows"], draws: Float[Array, "codes trials"]
) -> Int[Array, " codes"]:
    """The rows to start on, as traceable code. `draws` are uniform between 0 and 1."""

    def pick(mass: Array, draws: Array) -> Array:
        running = jnp.cumsum(jnp.where(mass.any(), mass, weight))
        return jnp.searchsorted(running, draws * running[-1], side="right")

    def step(closest: Array, draws: Array) -> tuple[Array, Array]:
        trials = pick(weight * closest, draws)
        # Products rank the trials well enough; only the winner's distances have to be exact.
        rough = norms + norms[trials, None] - 2 * matmul(centred[trials], centred.T)
        rough = jnp.minimum(closest, jnp.maximum(rough, 0))
        best = trials[jnp.argmin(matmul(rough, weight.astype(x.dtype)))]
        return jnp.minimum(closest, distances(best)), best

    def distances(row: Array) -> Array:
        return jnp.sum((x - x[row]) ** 2, axis=1)

    centred = x - matmul((weight / weight.sum()).astype(x.dtype), x)
    norms = jnp.sum(centred**2, axis=1)
    first = pick(weight, draws[0, :1])
    _, rest = jax.lax.scan(step, distances(first[0]), draws[1:])
    return jnp.concatenate([first, rest])
