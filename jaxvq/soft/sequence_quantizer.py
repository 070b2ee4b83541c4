"""A quantiser for sequences, whose events are sent in a Markov code."""

import dataclasses
import math
from typing import Any, NamedTuple, Self, final

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float, PRNGKeyArray

from .._core.data import Constant, Scalar, check_factor, value_of
from .._core.ops import (
    AnyArray,
    DenseFiring,
    array_module,
    compiled,
    invalidated,
    is_traced,
    matmul,
    squared_distances,
)
from .encoders import AbstractLogitEncoder, Encoder
from .exact import ExactEncoder
from .markov import Links, MarkovPrior, recur, viterbi
from .quantizer import Quantizer
from .sequences import Sequences, Steps
from .stage import Stage


class Cost(NamedTuple):
    r"""What a step costs, on average. Training gives one value of each for every update or round.

    Attributes:
        d1, d2: The two distortions, in the user's units.
        event_bits: H, the bits that send the step's n events.
        bits: The description length, $H + ((D_1 + D_2) / 4\sigma^2 + d \log(\sqrt{2\pi}\sigma))
            / \log 2$. It counts x to a resolution of 1, and so is negative if sigma is far below 1.
    """

    d1: Any
    d2: Any
    event_bits: Any
    bits: Any


@final
class SequenceQuantizer(eqx.Module):
    r"""A `Quantizer` that prefers the events which a Markov chain expects.

    Its methods take a list of (steps, d) arrays, one such array, or an array (sequences, steps, d),
    and answer in the same form. They work under `jit`, `vmap` and `grad`.

    Attributes:
        quantizer: The codes, the units, n and the encoder. An exact encoder finds the best path
            through each sequence by Viterbi's algorithm; any other is causal.
        prior: The chain.
        feedback: A causal encoder adds `p @ feedback` to its logits, for the p of the step before.
        log_sigma: Of the Gaussian round each reconstruction, in working units. `sigma` gives it in
            yours. A wider one makes distortion cheaper beside bits, so the codes change less often.
    """

    quantizer: Quantizer
    prior: MarkovPrior
    feedback: Float[Array, "before after"] | None
    log_sigma: Float[Array, ""] | Constant

    @classmethod
    def init(
        cls,
        sequences: Any,
        n_codes: int,
        n_events: Scalar = 1,
        encoder: str | Encoder = "softmax",
        *,
        key: PRNGKeyArray,
        sigma: Scalar | None = None,
        prior: MarkovPrior | None = None,
        codebook: Float[ArrayLike, "codes d"] | None = None,
    ) -> Self:
        """Start as the static model does, with no feedback.

        Args:
            sequences: They fix the working units.
            n_codes, n_events, key, codebook: As for `Quantizer.init`.
            encoder: "exact", for one event; or "softmax", "piecewise-linear", "sigmoid" or a
                `soft.AbstractLogitEncoder` of your own, which are causal.
            sigma: Hold sigma at this value, in the units of the data. By default it is learned.
            prior: The chain to start from. By default it is uniform. For a causal encoder, no
                transition starts below 1/10,000 of the likeliest from the same code.
        """
        sequences = Sequences.of(sequences)
        quantizer = Quantizer.init(
            sequences.rows, n_codes, n_events, encoder, key=key, codebook=codebook
        ).plain()  # sigma, the prior and the feedback have no natural coordinates to match
        is_exact = isinstance(quantizer.encoder, ExactEncoder)
        if not (is_exact or isinstance(quantizer.encoder, AbstractLogitEncoder)):
            raise ValueError(
                "A causal encoder needs logits. Pass soft.SoftmaxEncoder.of(network, n_codes)."
            )
        check_sequence_events(n_events, is_exact)
        prior = MarkovPrior.uniform(n_codes) if prior is None else prior
        if prior.initial_logits.shape != (n_codes,):
            raise ValueError(f"The prior has {len(prior.initial_logits)} codes, not {n_codes}.")
        if not is_exact:  # it gives every code some chance, so none may cost without limit
            prior = prior.softened()
        feedback = None if is_exact else jnp.zeros((n_codes, n_codes), quantizer.codes.dtype)
        if sigma is None:
            log_sigma = _first_log_sigma(quantizer, sequences.enter(quantizer))
            return cls(quantizer, prior, feedback, log_sigma)
        width = check_factor(sigma, "sigma") / quantizer.frame.scale.value
        if not is_traced(width) and not 1e-15 < width < 1e15:
            raise ValueError(f"sigma must be within 1e15 times the data's spread, got {sigma}.")
        return cls(quantizer, prior, feedback, Constant(array_module(width).log(width)))

    @property
    def codebook(self) -> Float[AnyArray, "codes d"]:
        return self.quantizer.codebook

    @property
    def sigma(self) -> Scalar:
        log_sigma = getattr(self.log_sigma, "value", self.log_sigma)
        return array_module(log_sigma).exp(log_sigma) * self.quantizer.frame.scale.value

    def probabilities(self, sequences: Any, *, key: PRNGKeyArray | None = None) -> Any:
        """Pr(y|x) for one event at each step. The exact encoder gives ones and zeros."""
        sequences = Sequences.of(sequences)
        return sequences.split(_probabilities(self, sequences.enter(self.quantizer), key))

    def cost(self, sequences: Any, *, key: PRNGKeyArray | None = None) -> Cost:
        """The distortions and the bits. Training lowers `bits`."""
        return _cost(self, Sequences.of(sequences).enter(self.quantizer), key)

    def fire(self, steps: Steps, key: PRNGKeyArray | None) -> Float[Array, "lanes steps codes"]:
        """`probabilities`, for steps that are in working units already."""
        encoder, codes = self.quantizer.encoder, self.quantizer.codes
        rows, shape = steps.x.reshape(-1, codes.shape[1]), (*steps.x.shape[:2], len(codes))
        if isinstance(encoder, AbstractLogitEncoder) and self.feedback is not None:
            logits = encoder.logits(rows, key=key).reshape(shape)
            return recur(encoder.normalise, self.feedback, logits, steps.is_first)
        costs = squared_distances(rows, codes).reshape(shape) / (2 * self._variance)
        path = viterbi(*jax.lax.stop_gradient((self.prior, costs)), steps.is_first)
        p = jax.nn.one_hot(path, len(codes), dtype=rows.dtype)
        return invalidated(p, unless=jnp.isfinite(costs).all(axis=(1, 2)))

    def cost_of(self, p: Float[Array, "lanes steps codes"], steps: Steps) -> Cost:
        """`cost`, for any probabilities."""
        quantizer, count = self.quantizer, steps.weight.sum()
        d1, d2 = _mean_distortion(quantizer, p, steps)
        event_bits = quantizer.n_events * self.prior.bits(Links.of(p, steps)) / count
        scale, variance = quantizer.frame.scale.astype(p.dtype), self._variance
        width = jnp.log(scale) + jnp.log(2 * math.pi * variance) / 2
        rest = (d1 + d2) / (4 * variance) + steps.x.shape[2] * width
        return Cost(scale**2 * d1, scale**2 * d2, event_bits, event_bits + rest / math.log(2))

    def with_best_sigma(self, p: Float[Array, "lanes steps codes"], steps: Steps) -> Self:
        if isinstance(self.log_sigma, Constant):  # the user holds it
            return self
        return dataclasses.replace(self, log_sigma=_best_log_sigma(self.quantizer, p, steps))

    @property
    def _variance(self) -> Float[Array, ""]:
        return jnp.exp(2 * value_of(self.log_sigma)).astype(self.quantizer.codes.dtype)


def check_sequence_events(n_events: Scalar, is_exact: bool) -> None:
    if is_exact and (is_traced(n_events) or n_events != 1):
        raise ValueError('The exact encoder takes one event. For more, use encoder="softmax".')
    if not is_traced(n_events) and math.isinf(n_events):
        raise ValueError("Infinitely many events take infinitely many bits.")


def _mean_distortion(
    quantizer: Quantizer, p: Float[Array, "lanes steps codes"], steps: Steps
) -> tuple[Array, Array]:
    """D1 and D2 in working units."""
    x, p, weight = (a.reshape(-1, *a.shape[2:]) for a in (steps.x, p, steps.weight))
    stage = Stage(x, DenseFiring(p), quantizer.codes, quantizer.n_events, fine=quantizer.fine)
    d1, d2 = stage.row_terms()
    return matmul(weight, d1) / weight.sum(), matmul(weight, d2) / weight.sum()


def _best_log_sigma(
    quantizer: Quantizer, p: Float[Array, "lanes steps codes"], steps: Steps
) -> Float[Array, ""]:
    """It stops at the rounding of the rows, where the codes fit them exactly."""
    variance = jnp.add(*_mean_distortion(quantizer, p, steps)) / (2 * steps.x.shape[2])
    return jnp.log(jnp.maximum(variance, jnp.finfo(variance.dtype).eps ** 2)) / 2


@compiled
def _first_log_sigma(quantizer: Quantizer, steps: Steps) -> Float[Array, ""]:
    p = quantizer.stages(steps.x.reshape(-1, steps.x.shape[2]))[0].p
    return _best_log_sigma(quantizer, p.reshape(*steps.weight.shape, -1), steps)


@compiled
def _probabilities(model: SequenceQuantizer, steps: Steps, key: PRNGKeyArray | None) -> Array:
    return model.fire(steps, key)


@compiled
def _cost(model: SequenceQuantizer, steps: Steps, key: PRNGKeyArray | None) -> Cost:
    return model.cost_of(model.fire(steps, key), steps)
