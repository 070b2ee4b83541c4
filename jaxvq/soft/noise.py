"""The noise round a sequence's states, and the nats that it takes to send a step."""

import dataclasses
import math
from typing import Any, NamedTuple, Self, final

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import scipy.linalg
from jax.scipy.linalg import solve_triangular
from jax.scipy.special import gammaln
from jax.typing import DTypeLike
from jaxtyping import Array, Bool, Float

from .._core.data import Constant
from .._core.ops import AnyArray, array_module, matmul, squared_distances

NOISES = "learned", "round"
_MOST_CORRELATED = 256  # features; the work on their covariance grows as the cube


def group_size(d: int) -> int:
    """How many features share one covariance matrix: all of them, or each has its own."""
    return d if d <= _MOST_CORRELATED else 1


@final
class Noise(eqx.Module):
    r"""Student's t: in state k, $W (x - c_k) / s_k$ is round, with $\nu$ degrees of freedom.

    A model holds each array as a constant, and `thawed` gives the numbers. Matrices come as a stack
    of diagonal blocks: one for all the features, or beyond 256 features, one for each.

    Attributes:
        whitening: W, in working units. It is lower triangular. A feature that is constant, or that
            others fix exactly, has zeros, and so is left out.
        log_scales: Of each $s_k$.
        tail: $1 / \nu$, and 0 for a Gaussian.
        blur: What the rows' resolution adds to a squared whitened distance. No state can gain by
            shrinking below it.
        carry: Predicts a step's whitened noise from that of the step before. The `cost` of a path
            counts only the rest, so that a state gains nothing by following slow noise.
        is_round: Whether learning changes only its size.
    """

    whitening: Any
    log_scales: Any
    tail: Any
    blur: Any
    carry: Any
    is_round: bool = eqx.field(static=True, default=False)

    @classmethod
    def round(cls, n_codes: int, d: int, stays_round: bool = True) -> Self:
        """A Gaussian of width 1."""
        size, zero = group_size(d), np.zeros(())
        identity = np.tile(np.eye(size), (d // size, 1, 1))
        return cls(identity, np.zeros(n_codes), zero, zero, 0 * identity, stays_round)

    def frozen(self) -> Self:
        return jax.tree.map(Constant, self)

    def thawed(self, dtype: DTypeLike | None = None) -> Self:
        """With plain arrays: in NumPy's float64 by default, unless under a trace."""

        def thaw(constant: Constant) -> AnyArray:
            value = array_module(value := constant.value).asarray(value)
            return value if dtype is None else value.astype(dtype)

        return jax.tree.map(thaw, self, is_leaf=lambda node: isinstance(node, Constant))

    @property
    def is_used(self) -> Bool[AnyArray, " d"]:
        return self.whitening.diagonal(0, 1, 2).ravel() > 0

    @property
    def n_used(self) -> Float[AnyArray, ""]:
        return self.is_used.sum(dtype=self.whitening.dtype)

    @property
    def precisions(self) -> Float[AnyArray, " d"]:
        """One over the variance that each feature has of its own, given the others."""
        return (self.whitening**2).sum(axis=1).ravel()

    @property
    def log_sigma(self) -> Float[AnyArray, ""]:
        """Its size: the mean logarithm of its widths."""
        xp, diagonal = array_module(self), self.whitening.diagonal(0, 1, 2).ravel()
        return -xp.log(xp.where(self.is_used, diagonal, 1)).sum() / self.n_used

    @property
    def covariance(self) -> Float[np.ndarray, "d d"]:
        """$(W^T W)^{-1}$, with zeros for the features that are left out."""
        unused = ~np.asarray(self.is_used).reshape(self.whitening.shape[:2])
        gap = unused[:, None] * np.eye(unused.shape[1])
        root = np.linalg.inv(self.whitening + gap) - gap
        return np.asarray(scipy.linalg.block_diag(*(root @ root.mT)))

    def of_size(self, log_sigma: Float[AnyArray, ""]) -> Self:
        factor = array_module(self, log_sigma).exp(self.log_sigma - log_sigma)
        return dataclasses.replace(
            self, whitening=factor * self.whitening, blur=factor**2 * self.blur
        )


class View(NamedTuple):
    """The noise as a block of steps shows it, with whatever they lack integrated out.

    Attributes:
        dims: The features that count at a step that is seen. Without holes it is one number.
        log_volume: Half the log-determinant of their covariance.
        doubt: The covariance of a step's missing values, given its others.
    """

    noise: Noise
    is_seen: Bool[Array, "lanes steps"]
    holes: Bool[Array, "lanes steps d"] | None
    dims: Float[Array, "..."]
    log_volume: Float[Array, "..."]
    doubt: Float[Array, "lanes steps groups size size"] | None

    @classmethod
    def of(
        cls,
        noise: Noise,
        is_seen: Bool[Array, "lanes steps"],
        holes: Bool[Array, "lanes steps d"] | None,
    ) -> Self:
        dims = jnp.asarray(noise.n_used)
        if holes is None:
            return cls(noise, is_seen, None, dims, dims * noise.log_sigma, None)
        lacks = (holes & noise.is_used).reshape(*is_seen.shape, *noise.whitening.shape[:2])
        both, identity = pairs_of(lacks), jnp.eye(lacks.shape[-1], dtype=dims.dtype)
        root = whitening_of(jnp.where(both, matmul(noise.whitening.mT, noise.whitening), identity))
        log_volume = dims * noise.log_sigma - jnp.log(root.diagonal(0, -2, -1)).sum(axis=(2, 3))
        dims -= lacks.sum(axis=(2, 3), dtype=dims.dtype)
        doubt = jnp.where(both, matmul(root.mT, root), 0)
        return cls(
            noise, is_seen & (dims > 0), holes, dims[..., None], log_volume[..., None], doubt
        )

    @property
    def n_values(self) -> Float[Array, "lanes steps 1"]:
        return self.dims * self.is_seen[..., None]

    def filled(self, residuals: Float[Array, "l s k d"]) -> Float[Array, "l s k d"]:
        """With the likeliest value in each hole."""
        if self.holes is None or self.doubt is None:
            return residuals
        known, whitening = jnp.where(self.holes[:, :, None], 0, residuals), self.noise.whitening
        return known - times(self.doubt[:, :, None], times(whitening.mT, times(whitening, known)))

    def sizes(
        self, x: Float[Array, "lanes steps d"], codes: Float[Array, "codes d"]
    ) -> Float[Array, "lanes steps codes"]:
        """The squared whitened distances."""
        whitening = self.noise.whitening
        if self.holes is not None:
            return self._size(times(whitening, self.filled(x[:, :, None] - codes)))
        rows = times(whitening, x.reshape(-1, x.shape[2]))
        sizes = squared_distances(rows, times(whitening, codes))
        return sizes.reshape(*x.shape[:2], -1) + self.noise.blur

    def nats(
        self, sizes: Float[Array, "l s k"], log_scales: Array, tail: Array | None = None
    ) -> Float[Array, "l s k"]:
        """Minus the log-density. A step that is not seen has 0."""
        tail = jnp.asarray(self.noise.tail) if tail is None else tail
        q, dims = sizes * jnp.exp(-2 * log_scales), self.dims
        half = 1 / (2 * jnp.where(tail > 0, tail, 1))  # of the degrees of freedom
        bulk = gammaln(half) - gammaln(half + dims / 2) + dims / 2 * jnp.log(half)
        own = jnp.where(tail > 0, bulk + (half + dims / 2) * jnp.log1p(q / (2 * half)), q / 2)
        nats = own + dims * (log_scales + math.log(2 * math.pi) / 2) + self.log_volume
        return jnp.where(self.is_seen[..., None], nats, 0)

    def trust(self, q: Float[Array, "l s k"]) -> Float[Array, "l s k"]:
        """The weight of a step whose squared distance is q widths. A spike has almost none."""
        return (1 + self.noise.tail * self.dims) / (1 + self.noise.tail * q)

    def resized(self, nats: Float[Array, "l s k"], log_sigma: Array) -> Float[Array, "l s k"]:
        """The nats with the evidence weighed as by noise of this size, as a Gaussian's would be."""
        own = self.noise.log_sigma
        evidence = nats - self.n_values * (own + math.log(2 * math.pi) / 2)
        return (
            nats + jnp.expm1(2 * (own - log_sigma)) * evidence + self.n_values * (log_sigma - own)
        )

    def squared_error(self, residuals: Float[Array, "lanes steps d"]) -> Float[Array, ""]:
        is_known = self.is_seen[..., None] & (True if self.holes is None else ~self.holes)
        return jnp.sum(jnp.where(is_known, residuals, 0) ** 2)

    def whites(
        self, residuals: Float[Array, "lanes steps d"], log_scales: Float[Array, "lanes steps"]
    ) -> Float[Array, "lanes steps d"]:
        """The round noise behind these residuals; zeros at a step that lacks any value."""
        whites = times(self.noise.whitening, residuals) * jnp.exp(-log_scales)[..., None]
        return jnp.where(self.n_values == self.noise.n_used, whites, 0)

    def nats_after(
        self,
        previous: Float[Array, "lanes steps d"],
        residuals: Float[Array, "lanes steps d"],
        log_scales: Float[Array, "lanes steps"],
    ) -> Float[Array, "lanes steps 1"]:
        """The nats of one residual a step, given the `whites` of the step before."""
        noise, log_scales = self.noise, log_scales[..., None]
        alone = times(noise.whitening, self.filled(residuals[:, :, None]))
        identity = jnp.eye(noise.carry.shape[1], dtype=alone.dtype)
        root = whitening_of(identity - matmul(noise.carry, noise.carry.mT))
        expected = jnp.exp(log_scales) * times(noise.carry, previous)
        fresh = times(root, alone - expected[:, :, None])
        follows = previous.any(axis=2, keepdims=True) & (self.n_values == noise.n_used)
        sizes = self._size(jnp.where(follows[..., None], fresh, alone))
        return self.nats(sizes, log_scales) - follows * jnp.log(root.diagonal(0, 1, 2)).sum()

    def _size(self, whitened: Float[Array, "l s k d"]) -> Float[Array, "l s k"]:
        return jnp.sum(whitened**2, axis=3) + self.noise.blur * self.dims / self.noise.n_used


def times(blocks: Float[Array, "... groups m m"], rows: Float[Array, "... d"]) -> Array:
    """A block-diagonal matrix times each row."""
    grouped = rows.reshape(*rows.shape[:-1], *blocks.shape[-3:-1])
    if blocks.shape[-1] == 1 or blocks.ndim > 3:  # a batch of tiny products is slow
        return jnp.sum(blocks * grouped[..., None, :], axis=-1).reshape(rows.shape)
    return matmul(rows, blocks[0].T)


def pairs_of(marks: Bool[AnyArray, "*groups m"]) -> Bool[AnyArray, "*groups m m"]:
    """The entries of each block whose row and column are both marked."""
    return marks[..., None] & marks[..., None, :]


def whitening_of(covariance: Float[Array, "... m m"]) -> Float[Array, "... m m"]:
    """The inverse of its Cholesky factor."""
    if covariance.shape[-1] == 1:
        return covariance**-0.5
    root = jnp.linalg.cholesky(covariance, symmetrize_input=False)
    identity = jnp.broadcast_to(jnp.eye(root.shape[-1], dtype=root.dtype), root.shape)
    return solve_triangular(root, identity, lower=True)
