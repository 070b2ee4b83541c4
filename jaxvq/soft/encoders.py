"""Parametric recognition models: Pr(y|x) as a function of logits."""

import abc
from collections.abc import Callable
from typing import ClassVar, Protocol, Self, final

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from .._core.ops import matmul
from .simplex import project_to_simplex, softmax


class Encoder(Protocol):
    """Any Equinox module called like this is an encoder. Both arguments are in working units."""

    def __call__(
        self, x: Float[Array, "rows d"], codebook: Float[Array, "codes d"], /
    ) -> Float[Array, "rows codes"]:
        """Pr(y|x) for a batch: not negative, with rows that sum to 1."""
        ...


@final
class Linear(eqx.Module):
    """The default logits, `weight @ x`. Unlike `eqx.nn.Linear`, its precision is pinned."""

    weight: Float[Array, "codes d"]

    def __call__(self, x: Float[Array, " d"]) -> Float[Array, " codes"]:
        return matmul(x, self.weight.T)


class AbstractLogitEncoder(eqx.Module):
    """An encoder that normalises the logits a = network(x) + bias.

    Attributes:
        network: Any module from one vector to one logit per code, such as an `eqx.nn.MLP`.
        bias: One offset per code. It is how training wakes a dead code, whatever the network.
    """

    network: Callable[[Float[Array, " d"]], Float[Array, " codes"]]
    bias: Float[Array, " codes"]
    logit_gap: ClassVar[float]  # a lead that makes the best code fire nearly alone

    @abc.abstractmethod
    def normalise(self, logits: Float[Array, "rows codes"]) -> Float[Array, "rows codes"]:
        """Turn logits into probabilities."""

    @classmethod
    def near(cls, codebook: Float[Array, "codes d"], beta: Float[Array, ""] | float) -> Self:
        r"""The soft nearest-code rule, with logits $-\beta \|x - c_y\|^2$ up to a constant."""
        return cls(Linear(2 * beta * codebook), -beta * jnp.sum(codebook**2, axis=1))

    @classmethod
    def of(cls, network: Callable[[Array], Array], n_codes: int) -> Self:
        """The encoder whose logits start as the network's own."""
        return cls(network, jnp.zeros(n_codes))

    def logits(self, x: Float[Array, "rows d"]) -> Float[Array, "rows codes"]:
        with jax.default_matmul_precision("highest"):
            return jax.vmap(self.network)(x) + self.bias

    def __call__(
        self, x: Float[Array, "rows d"], codebook: Float[Array, "codes d"]
    ) -> Float[Array, "rows codes"]:
        return self.normalise(self.logits(x))


@final
class SoftmaxEncoder(AbstractLogitEncoder):
    r"""$p_y \propto \exp a_y$: smooth, and every code always fires a little."""

    logit_gap: ClassVar[float] = 6.0

    def normalise(self, logits: Float[Array, "rows codes"]) -> Float[Array, "rows codes"]:
        return softmax(logits)


@final
class PiecewiseLinearEncoder(AbstractLogitEncoder):
    r"""$p_y = \max(a_y - \tau, 0)$: sparse and piecewise linear, as the optimal encoder is."""

    logit_gap: ClassVar[float] = 1.0

    def normalise(self, logits: Float[Array, "rows codes"]) -> Float[Array, "rows codes"]:
        return project_to_simplex(logits)


@final
class SigmoidEncoder(AbstractLogitEncoder):
    r"""$p_y = \sigma(a_y) / \sum_k \sigma(a_k)$: each code is a unit that saturates."""

    logit_gap: ClassVar[float] = 6.0

    def normalise(self, logits: Float[Array, "rows codes"]) -> Float[Array, "rows codes"]:
        return softmax(jax.nn.log_sigmoid(logits))
