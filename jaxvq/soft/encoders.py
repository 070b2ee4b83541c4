"""Parametric recognition models: Pr(y|x) as a function of logits."""

import abc
import math
from collections.abc import Callable
from typing import ClassVar, Protocol, Self, final

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from .._core.ops import Firing, full_precision, leading_logits, list_width, quick_matmul
from .keys import takes_key, with_key
from .simplex import project_to_simplex, softmax

_MOST_SLOTS = 2**22  # in all the lists of a batch, unless each has only 64


class Encoder(Protocol):
    """Any Equinox module called like this is an encoder. Both arguments are in working units.

    One that has a `key` argument is given a key. One that fires few codes may also have a method
    `fire(x, codebook)`, which gives the same probabilities as a `Firing`, and so trains faster.
    """

    def __call__(
        self, x: Float[Array, "rows d"], codebook: Float[Array, "codes d"], /
    ) -> Float[Array, "rows codes"]:
        """Pr(y|x) for a batch: not negative, with rows that sum to 1."""
        ...


@final
class Linear(eqx.Module):
    """The default logits, `weight @ x`. Unlike `eqx.nn.Linear`, it keeps float32's accuracy."""

    weight: Float[Array, "codes d"]

    def __call__(self, x: Float[Array, "*batch d"]) -> Float[Array, "*batch codes"]:
        return quick_matmul(x, self.weight.T)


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

    def logits(
        self, x: Float[Array, "rows d"], *, key: PRNGKeyArray | None = None
    ) -> Float[Array, "rows codes"]:
        """Each code's logit for each row, before they become probabilities."""
        if isinstance(self.network, Linear):  # as one product, whose size shows what suits it
            return self.network(x) + self.bias
        with full_precision():
            if key is None or not takes_key(self.network):
                return jax.vmap(with_key(self.network, None))(x) + self.bias
            each = jax.vmap(lambda row, key: with_key(self.network, key)(row))
            return each(x, jax.random.split(key, len(x))) + self.bias

    def __call__(
        self,
        x: Float[Array, "rows d"],
        codebook: Float[Array, "codes d"],
        *,
        key: PRNGKeyArray | None = None,
    ) -> Float[Array, "rows codes"]:
        return self.normalise(self.logits(x, key=key))

    def _leading(
        self, x: Array, wanted: int, least: int, reach: float, pooled: bool
    ) -> Firing | None:
        """The leading logits' heights in place of p, if the network is one that they need."""
        n_codes = len(self.bias)
        width = list_width(n_codes, min(wanted, n_codes), least)
        if width is None or not isinstance(self.network, Linear):
            return None
        lists = leading_logits(x, self.network.weight, self.bias, width, reach, pooled)
        return Firing(*lists, n_codes, may_overflow=width < n_codes)


def is_noisy(encoder: Encoder) -> bool:
    """Whether a key can change what it gives."""
    return takes_key(encoder.network if isinstance(encoder, AbstractLogitEncoder) else encoder)


@final
class SoftmaxEncoder(AbstractLogitEncoder):
    r"""$p_y \propto \exp a_y$: smooth, and every code always fires a little."""

    logit_gap: ClassVar[float] = 6.0

    def normalise(self, logits: Float[Array, "rows codes"]) -> Float[Array, "rows codes"]:
        return softmax(logits)

    def fire(self, x: Float[Array, "rows d"], codebook: Float[Array, "codes d"]) -> Firing | None:
        """The codes that rounding would not lose, or None if only the whole table can be had."""
        width = max(64, min(len(codebook) // 4, 256, _MOST_SLOTS // len(x)))
        reach = -math.log(jnp.finfo(x.dtype).eps / 2)
        heights = self._leading(x, width, 32, reach, False) if len(codebook) > 2 * width else None
        if heights is None:
            return None
        odds = jnp.where(heights.code >= 0, jnp.exp(heights.p - reach), 0)
        return heights.with_p(odds / jnp.where(heights.is_listed, odds.sum(axis=1), 1)[:, None])


@final
class PiecewiseLinearEncoder(AbstractLogitEncoder):
    r"""$p_y = \max(a_y - \tau, 0)$: sparse and piecewise linear, as the optimal encoder is."""

    logit_gap: ClassVar[float] = 1.0

    def normalise(self, logits: Float[Array, "rows codes"]) -> Float[Array, "rows codes"]:
        return project_to_simplex(logits)

    def fire(self, x: Float[Array, "rows d"], codebook: Float[Array, "codes d"]) -> Firing | None:
        """The codes that fire, or None if only the whole table can be had."""
        # A slot costs as much as a few logits, so many codes or features can afford more of them.
        is_small = 32 < len(codebook) <= 256 and x.shape[1] <= 128
        wanted = 16 if is_small else min(max(32, len(codebook) // 64), 128)
        return self._leading(x, wanted, 16, 1.0, True)


@final
class SigmoidEncoder(AbstractLogitEncoder):
    r"""$p_y = \sigma(a_y) / \sum_k \sigma(a_k)$: each code is a unit that saturates."""

    logit_gap: ClassVar[float] = 6.0

    def normalise(self, logits: Float[Array, "rows codes"]) -> Float[Array, "rows codes"]:
        return softmax(jax.nn.log_sigmoid(logits))
