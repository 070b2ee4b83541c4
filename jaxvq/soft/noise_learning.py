"""The codes and the noise that suit a posterior: what to sum over the steps, and the update."""

import dataclasses
from typing import NamedTuple, Self

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from .._core.ops import AnyArray, array_module, matmul
from .noise import Noise, View, group_size, pairs_of, whitening_of
from .sequences import Steps

_LIGHTEST_TAIL, _HEAVIEST_TAIL = 1 / 256, 1 / 2
_USUAL_VALUES = 10  # of scale 1, which each state is taken to have seen already
_SURVEY = 2048  # rows


class Resolution(NamedTuple):
    """What the rows can tell. Without it, a state could gain without limit by shrinking onto a
    constant or repeated feature, or onto one value of a count or a flag.

    Attributes:
        is_used: The features that add something.
        unit: Each one's typical difference between rows.
        floor: The variance of its rounding, which no noise goes below.
    """

    is_used: Bool[AnyArray, " d"]
    unit: Float[AnyArray, " d"]
    floor: Float[AnyArray, " d"]

    @classmethod
    def of(cls, rows: Float[AnyArray, "rows d"], scale: AnyArray | float, eps: float) -> Self:
        """In units of `scale`, for arithmetic that rounds by `eps`. The rows may hold NaN."""
        xp, (count, d) = array_module(rows, scale), rows.shape
        stride = -(-count // _SURVEY)
        some = xp.asarray(rows[::stride], float).copy()  # in C order, so that a table sums alike
        # Differences keep each linear relation between the features, whatever its offset.
        moves = xp.diff(some, axis=0) / scale
        is_move = (sizes := xp.abs(moves)) > 0
        n_moves = is_move.sum(axis=0)
        typical = xp.exp(xp.log(xp.where(is_move, sizes, 1)).sum(axis=0) / xp.maximum(n_moves, 1))
        extent = (xp.nanmax(rows, axis=0).astype(float) - xp.nanmin(rows, axis=0)) / scale
        is_used = (extent > 0) | ~xp.any(extent > 0)
        unit = xp.where(n_moves > 0, typical, xp.where(extent > 0, extent, 1))
        if group_size(d) > 1:
            is_used &= ~_is_fixed(moves / unit)
        # A feature that seldom changes cannot be hiding much noise below its least move.
        least = xp.minimum(xp.where(is_move, sizes, xp.inf).min(axis=0, initial=xp.inf), unit)
        now, before = rows[1::stride], rows[:-1:stride]
        unrest = ((now > before) | (now < before)).sum(axis=0) / max(len(now), 1)
        rounding = least**2 * xp.minimum(unrest / 4, 1 / 12)
        return cls(is_used, unit, xp.maximum(rounding, eps**0.5 * unit**2))


def _is_fixed(moves: Float[AnyArray, "rows d"]) -> Bool[AnyArray, " d"]:
    """Whether the features before it leave a feature no freedom but its rounding."""
    xp, d = array_module(moves), moves.shape[1]
    moves = xp.where(xp.isnan(moves).any(axis=1, keepdims=True), 0, moves)
    lengths = xp.linalg.norm(moves, axis=1, keepdims=True)
    moves = moves / xp.where(lengths > 0, lengths, 1)  # or one far row would tie all the features
    gram = xp.matmul(moves.T, moves) if xp is np else matmul(moves.T, moves)
    least = max(1e-11, 30 * float(np.finfo(gram.dtype).eps))
    own = xp.where(gram.diagonal() > 0, gram.diagonal(), 1)
    left = xp.linalg.cholesky(gram + xp.diag(least * own)).diagonal() ** 2
    return (left < 10 * d * least * gram.diagonal()) & (xp.sum(lengths > 0) > 2 * d)


class NoiseSums(NamedTuple):
    """Sums over the steps. A step weighs its posterior, times its trust, over its state's variance.

    Attributes:
        mass, pull, scatter: The weights, and the weighted residuals and their squares.
        trust: The weights, but for the variances.
        n_values, spread: Each state's values, and its trusted squared distances in widths.
        tails: The nats with each of `_other_tails`.
        lagged: The products of the whitened noise at a step and the step before, with itself.
        n_pairs: The pairs of steps in those.
    """

    mass: Float[Array, " codes"]
    pull: Float[Array, "codes d"]
    scatter: Float[Array, "groups size size"]
    trust: Float[Array, ""]
    n_steps: Float[Array, ""]
    n_values: Float[Array, " codes"]
    spread: Float[Array, " codes"]
    tails: Float[Array, " 3"]
    lagged: Float[Array, "3 groups size size"]
    n_pairs: Float[Array, ""]

    @classmethod
    def of(
        cls,
        view: View,
        steps: Steps,
        codes: Float[Array, "codes d"],
        sizes: Float[Array, "lanes steps codes"],
        p: Float[Array, "lanes steps codes"],
    ) -> Self:
        noise, p = view.noise, p * view.is_seen[..., None]
        precisions = jnp.exp(-2 * noise.log_scales)
        trusted = p * view.trust(q := sizes * precisions)
        weight = trusted * precisions
        pull, scatter = _moments(view, steps.x, codes, weight)
        if view.doubt is not None:
            scatter += jnp.sum(view.is_seen[..., None, None, None] * view.doubt, axis=(0, 1))
        tails = [
            jnp.sum(p * view.nats(sizes, noise.log_scales + widening, tail))
            for tail, widening in zip(*_other_tails(noise), strict=True)
        ]
        mass, n_values, spread = (a.sum(axis=(0, 1)) for a in (weight, p * view.dims, trusted * q))
        totals = trusted.sum(), p.sum(), n_values, spread, jnp.stack(tails)
        return cls(mass, pull, scatter, *totals, *_lagged(view, steps, codes, p.argmax(axis=2)))


def best_for(
    sums: NoiseSums, codes: Float[Array, "codes d"], noise: Noise, resolution: Resolution
) -> tuple[Float[Array, "codes d"], Noise]:
    """The next codes and noise."""
    size, limits = noise.whitening.shape[1], jnp.finfo(codes.dtype)
    move = sums.pull / jnp.maximum(sums.mass, limits.tiny**0.5)[:, None]
    scatter = sums.scatter - _products(move, sums.pull, size)
    identity = jnp.eye(size, dtype=codes.dtype)
    if noise.is_round:
        variance = scatter.trace(0, 1, 2).sum() / (sums.n_steps * codes.shape[1])
        return codes + move, noise.of_size(jnp.log(jnp.maximum(variance, limits.eps**2)) / 2)

    def diagonal(values: Array) -> Array:
        return values.reshape(-1, 1, size) * identity

    both, floor = pairs_of(resolution.is_used.reshape(-1, size)), resolution.floor
    # Dividing by the trust, not the steps, reaches the same end sooner (Kent, Tyler and Vardi).
    covariance = (scatter + diagonal(sums.mass.sum() * floor)) / sums.trust
    # It shrinks towards what each feature has of its own, so loud shared noise spills into none.
    own = 1 / jnp.where(noise.is_used, noise.precisions, 1)
    shrinkage = (size - 1) / (sums.n_steps + size - 1)
    covariance = (1 - shrinkage) * covariance + shrinkage * diagonal(own)
    covariance *= 1 + 4 * size * limits.eps * identity

    log_scales = _best_log_scales(sums, noise)
    usual = matmul(sums.n_values, log_scales) / sums.n_values.sum()
    tail, widening = (a[sums.tails.argmin()] for a in _other_tails(noise))
    whitening = both * whitening_of(jnp.where(both, covariance, identity))
    whitening *= jnp.exp(-usual - widening)
    noise = Noise(whitening, log_scales - usual, tail, noise.blur, both * _best_carry(sums))
    return codes + move, dataclasses.replace(noise, blur=matmul(noise.precisions, floor))


def _moments(
    view: View, x: Float[Array, "l s d"], codes: Float[Array, "k d"], weight: Float[Array, "l s k"]
) -> tuple[Float[Array, "k d"], Float[Array, "groups size size"]]:
    """The weighted sums of every code's residuals, and of their squares."""
    size = view.noise.whitening.shape[1]
    if view.holes is not None:
        residuals = view.filled(x[:, :, None] - codes)
        weighted = weight[..., None] * residuals
        return weighted.sum(axis=(0, 1)), _products(weighted, residuals, size)
    # A step's residuals are one from the mean of its codes, plus their own spread round that mean.
    # Unlike sums of squares, these lose nothing where the states are far apart.
    x, weight = x.reshape(-1, x.shape[2]), weight.reshape(-1, len(codes))
    total = weight.sum(axis=1, keepdims=True)
    share = weight / jnp.where(total > 0, total, 1)
    residuals = x - matmul(share, codes)
    overlap = matmul(weight.T, share) * (1 - jnp.eye(len(codes), dtype=x.dtype))
    apart = overlap.sum(axis=1, keepdims=True) * codes - matmul(overlap, codes)
    scatter = _products(total * residuals, residuals, size) + _products(codes, apart, size)
    return matmul(weight.T, residuals) - apart, scatter


def _lagged(
    view: View, steps: Steps, codes: Float[Array, "codes d"], path: Int[Array, "lanes steps"]
) -> tuple[Float[Array, "3 groups size size"], Float[Array, ""]]:
    """The last two fields of `NoiseSums`."""
    whites = view.whites(steps.x - codes[path], view.noise.log_scales[path])
    root = jnp.sqrt(view.trust(jnp.sum(whites**2, axis=2, keepdims=True)))
    is_whole, whites = whites.any(axis=2), root * whites
    is_pair = (is_whole[:, 1:] & is_whole[:, :-1] & ~steps.is_first[:, 1:])[..., None]
    now, before, size = is_pair * whites[:, 1:], is_pair * whites[:, :-1], view.noise.carry.shape[1]
    products = [_products(a, b, size) for a, b in ((now, now), (now, before), (before, before))]
    return jnp.stack(products), is_pair.sum(dtype=codes.dtype)


def _best_carry(sums: NoiseSums) -> Float[Array, "groups size size"]:
    """The correlation of a step's noise with the last's, shrunk to 0 if chance explains it."""
    (now, cross, before), size = sums.lagged, sums.lagged.shape[2]
    ridge = (size + 1e-4 * sums.n_pairs) * jnp.eye(size, dtype=now.dtype)
    carry = matmul(matmul(whitening_of(now + ridge), cross), whitening_of(before + ridge).mT)
    strength, chance = sums.n_pairs * jnp.sum(carry**2), 2 * carry.size
    return carry * (1 - chance / jnp.maximum(strength, chance))


def _best_log_scales(sums: NoiseSums, noise: Noise) -> Float[Array, " codes"]:
    """Beside the states' mean, which the covariance takes."""
    spread = sums.spread * sums.n_values.sum() / jnp.maximum(sums.spread.sum(), 1e-30)
    squares = jnp.exp(2 * noise.log_scales) * spread
    return jnp.log((squares + _USUAL_VALUES) / (sums.n_values + _USUAL_VALUES)) / 2


def _other_tails(noise: Noise) -> tuple[Float[Array, " 3"], Float[Array, " 3"]]:
    """The tail, half of it and twice it; and the change in log width that goes with each."""
    tails = jnp.clip(noise.tail * np.array([1, 0.5, 2], np.float32), _LIGHTEST_TAIL, _HEAVIEST_TAIL)
    dims = noise.n_used
    return tails, (jnp.log1p(dims * noise.tail) - jnp.log1p(dims * tails)) / dims


def _products(
    a: Float[Array, "... d"], b: Float[Array, "... d"], size: int
) -> Float[Array, "groups size size"]:
    """The diagonal blocks of the sum of the rows' outer products."""
    a, b = (rows.reshape(-1, rows.shape[-1]) for rows in (a, b))
    return jnp.sum(a * b, axis=0)[:, None, None] if size == 1 else matmul(a.T, b)[None]
