"""A quantiser for sequences, whose events are sent in a Markov code."""

import dataclasses
import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, Self, final

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, Int, PRNGKeyArray

from .._core.data import Constant, Scalar, check_choice, check_factor, value_of
from .._core.ops import (
    AnyArray,
    DenseFiring,
    array_module,
    cast_floats,
    compiled,
    invalidated,
    is_traced,
    matmul,
)
from .encoders import AbstractLogitEncoder, Encoder
from .exact import ExactEncoder
from .markov import Links, MarkovPrior, Passage, forward_backward, recur, viterbi
from .noise import NOISES, Noise, View
from .quantizer import Quantizer
from .sequences import Sequences, Steps, delayed
from .stage import Stage


class Cost(NamedTuple):
    r"""What a step costs, on average. Training gives one value of each for every update or round.

    Attributes:
        d1, d2: The two distortions, in the user's units.
        event_bits: H, the bits that send the step's n events.
        bits: The description length: H, and the bits that then send x. With round noise those are
            $((D_1 + D_2) / 4\sigma^2 + d \log(\sqrt{2\pi}\sigma)) / \log 2$. It counts x to a
            resolution of 1, and so is negative if sigma is far below 1.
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
        quantizer: The codes, the units, n and the encoder. An exact encoder weighs every path
            through a whole sequence; any other is causal.
        prior: The chain.
        feedback: A causal encoder adds `p @ feedback` to its logits, for the p of the step before.
        log_sigma: The size of the noise, in working units. `sigma` gives it in yours. A larger
            one makes distortion cheaper beside bits, so the codes change less often.
        noise: The rest of the exact encoder's noise, which `soft.alternate` learns and no optimiser
            changes. A causal encoder has None, and its noise is a round Gaussian.
        allow_missing: Whether NaN stands for a missing value.
    """

    quantizer: Quantizer
    prior: MarkovPrior
    feedback: Float[Array, "before after"] | None
    log_sigma: Float[Array, ""] | Constant
    noise: Noise | None = None
    allow_missing: bool = eqx.field(static=True, default=False)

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
        noise: str = "learned",
        allow_missing: bool = False,
    ) -> Self:
        """Start as the static model does, with round noise and no feedback.

        Args:
            sequences: They fix the working units.
            n_codes, n_events, key, codebook: As for `Quantizer.init`.
            encoder: "exact", for one event; or "softmax", "piecewise-linear", "sigmoid" or a
                `soft.AbstractLogitEncoder` of your own, which are causal.
            sigma: Hold sigma at this value, in the units of the data. By default it is learned.
            prior: The chain to start from. By default it is uniform. For a causal encoder, no
                transition starts below 1/10,000 of the likeliest from the same code.
            noise: For the exact encoder: "learned", or "round" to keep it a round Gaussian.
            allow_missing: For the exact encoder: take NaN as a missing value, and leave it out.
        """
        check_choice(noise, "noise", NOISES)
        sequences = Sequences.of(sequences, allow_missing)
        rows, xp = sequences.rows, array_module(sequences.rows)
        if sequences.has_gaps:
            sequences.check_columns()
            rows = xp.where(xp.isnan(rows), xp.nanmean(rows, axis=0), rows)
        quantizer = Quantizer.init(
            rows, n_codes, n_events, encoder, key=key, codebook=codebook
        ).plain()  # sigma, the prior and the feedback have no natural coordinates to match
        is_exact = isinstance(quantizer.encoder, ExactEncoder)
        if not (is_exact or isinstance(quantizer.encoder, AbstractLogitEncoder)):
            raise ValueError(
                "A causal encoder needs logits. Pass soft.SoftmaxEncoder.of(network, n_codes)."
            )
        check_encoder(is_exact, n_events, allow_missing)
        prior = MarkovPrior.uniform(n_codes) if prior is None else prior
        if prior.initial_logits.shape != (n_codes,):
            raise ValueError(f"The prior has {len(prior.initial_logits)} codes, not {n_codes}.")
        if not is_exact:  # it gives every code some chance, so none may cost without limit
            prior = prior.softened()
        dtype = quantizer.codes.dtype
        feedback = None if is_exact else jnp.zeros((n_codes, n_codes), dtype)
        shape = Noise.round(n_codes, rows.shape[1], noise == "round").frozen() if is_exact else None
        uniform, log_sigma = MarkovPrior.uniform(n_codes), jnp.zeros((), dtype)
        static = cls(quantizer, uniform, feedback, log_sigma, shape, allow_missing)
        static = static.with_best_sigma(sequences) if sigma is None else static.holding(sigma)
        return dataclasses.replace(static, prior=prior)

    @property
    def codebook(self) -> Float[AnyArray, "codes d"]:
        return self.quantizer.codebook

    @property
    def sigma(self) -> Scalar:
        log_sigma = getattr(self.log_sigma, "value", self.log_sigma)
        return array_module(log_sigma).exp(log_sigma) * self.quantizer.frame.scale.value

    def probabilities(self, sequences: Any, *, key: PRNGKeyArray | None = None) -> Any:
        """Pr(y|x) for one event at each step: for the exact encoder, given the whole sequence."""
        sequences, blocks = self._blocks(sequences, key)
        return sequences.gathered(_sweep(_probabilities, self, blocks, key))

    def path(self, sequences: Any, *, key: PRNGKeyArray | None = None) -> Any:
        """The code of each step: that of the best path, or a causal encoder's most probable."""
        sequences, blocks = self._blocks(sequences, key)
        return sequences.gathered(_sweep(_path, self, blocks, key))

    def cost(self, sequences: Any, *, key: PRNGKeyArray | None = None) -> Cost:
        """The distortions and the bits: for the exact encoder, those of the best path."""
        sequences, blocks = self._blocks(sequences, key)
        paths = {} if self.noise is None else dict(_sweep(_path, self, blocks, key))
        return _cost(self, blocks, paths, len(sequences.rows), key)

    def path_and_cost(self, sequences: Any, *, key: PRNGKeyArray | None = None) -> tuple[Any, Cost]:
        """Both, for one search."""
        sequences, blocks = self._blocks(sequences, key)
        paths = dict(_sweep(_path, self, blocks, key))
        cost = _cost(self, blocks, paths, len(sequences.rows), key)
        return sequences.gathered(paths.items()), cost

    def cost_of(self, steps: Steps, key: PRNGKeyArray | None) -> Cost:
        """`cost`, for one block that is in working units already."""
        tally = _Tally.before(self, steps)
        path = None if self.noise is None else _path(self, steps, tally.p, tally.p, key).found
        return _means(_tally(self, steps, path, tally, key).sums, steps.weight.sum())

    def holding(self, sigma: Scalar) -> Self:
        """The same model with this sigma, in the units of the data, which no training changes."""
        width = check_factor(sigma, "sigma") / self.quantizer.frame.scale.value
        if not is_traced(width) and not 1e-15 < width < 1e15:
            raise ValueError(f"sigma must be within 1e15 times the data's spread, got {sigma}.")
        return dataclasses.replace(self, log_sigma=Constant(array_module(width).log(width)))

    def with_best_sigma(self, sequences: Any) -> Self:
        """For round noise. It stops at the rounding of the rows, if the codes fit them exactly."""
        if isinstance(self.log_sigma, Constant):  # the user holds it
            return self
        log_sigma = _best_log_sigma(self.quantizer, self.cost(sequences))
        return dataclasses.replace(self, log_sigma=log_sigma)

    def _blocks(self, given: Any, key: PRNGKeyArray | None) -> tuple[Sequences, list[Steps]]:
        sequences = Sequences.of(given, self.allow_missing)
        check_encoder(self.noise is not None, 1, sequences.has_gaps)
        return sequences, sequences.blocks(self.quantizer, self, key)


def check_encoder(is_exact: bool, n_events: Scalar, allow_missing: bool) -> None:
    if is_exact and (is_traced(n_events) or n_events != 1):
        raise ValueError('The exact encoder takes one event. For more, use encoder="softmax".')
    if not is_traced(n_events) and math.isinf(n_events):
        raise ValueError("Infinitely many events take infinitely many bits.")
    if allow_missing and not is_exact:
        raise ValueError(
            'Only encoder="exact", with n_events=1, bridges missing values. Fill them in first.'
        )


def history_of(figures: Float[AnyArray, "steps 4"]) -> Cost:
    return Cost(*cast_floats(figures, float).T)


def _sweep(
    recursion: Callable[..., Passage],
    model: SequenceQuantizer,
    blocks: list[Steps],
    key: PRNGKeyArray | None,
) -> Iterator[tuple[int, Array]]:
    """What it finds in each block. To read ahead it goes there and back, keeping only messages."""
    before = after = blocks[0].zeros(model.quantizer.outline.shape[0])
    if model.noise is None:
        for number, steps in enumerate(blocks):
            found, before, _ = recursion(model, steps, before, after, _folded(key, number))
            yield number, found
        return
    befores: list[AnyArray] = [before]
    for steps in blocks[:-1]:
        befores.append(recursion(model, steps, befores[-1], after, key).forward)
    for number in reversed(range(len(blocks))):
        found, _, after = recursion(model, blocks[number], befores[number], after, key)
        yield number, found


def _cost(
    model: SequenceQuantizer,
    blocks: list[Steps],
    paths: dict[int, Array],
    count: int,
    key: PRNGKeyArray | None,
) -> Cost:
    tally = _Tally.before(model, blocks[0])
    for number, steps in enumerate(blocks):
        path = None if model.noise is None else paths[number]
        tally = _tally(model, steps, path, tally, _folded(key, number))
    return _means(tally.sums, np.asarray(count, tally.sums.dtype))


def _folded(key: PRNGKeyArray | None, number: int) -> PRNGKeyArray | None:
    return key if key is None or not number else jax.random.fold_in(key, number)


@compiled
def _probabilities(
    model: SequenceQuantizer, steps: Steps, before: Array, after: Array, key: PRNGKeyArray | None
) -> Passage:
    if model.noise is None:
        p = _fire(model, steps, before, key)
        return Passage(p, p[:, -1], after)
    costs = _costs(model, model.noise, steps)
    found, *messages = forward_backward(model.prior, costs, steps, before, after)
    return Passage(invalidated(found.p, unless=jnp.isfinite(costs).all(axis=(1, 2))), *messages)


@compiled
def _path(
    model: SequenceQuantizer, steps: Steps, before: Array, after: Array, key: PRNGKeyArray | None
) -> Passage:
    if model.noise is None:
        p = _fire(model, steps, before, key)
        return Passage(invalidated(p.argmax(axis=2), jnp.isfinite(p).all(axis=2)), p[:, -1], after)
    prior, costs = jax.lax.stop_gradient((model.prior, _costs(model, model.noise, steps)))
    found, *messages = viterbi(prior, costs, steps, before, after)
    return Passage(invalidated(found, unless=jnp.isfinite(costs).all(axis=(1, 2))), *messages)


def _fire(
    model: SequenceQuantizer, steps: Steps, before: AnyArray, key: PRNGKeyArray | None
) -> Float[Array, "lanes steps codes"]:
    encoder = model.quantizer.encoder
    assert isinstance(encoder, AbstractLogitEncoder) and model.feedback is not None
    logits = encoder.logits(steps.x.reshape(-1, steps.x.shape[2]), key=key)
    logits = logits.reshape(*steps.weight.shape, -1)
    return recur(encoder.normalise, model.feedback, logits, steps.is_first, before)


def _costs(model: SequenceQuantizer, noise: Noise, steps: Steps) -> Float[Array, "l steps codes"]:
    view = View.of(noise.thawed(steps.x.dtype), steps.is_seen, steps.holes)
    nats = view.nats(view.sizes(steps.x, model.quantizer.codes), view.noise.log_scales)
    return view.resized(nats, _log_sigma(model))


def _log_sigma(model: SequenceQuantizer) -> Float[Array, ""]:
    return jnp.asarray(value_of(model.log_sigma), model.quantizer.outline.dtype)


class _Tally(NamedTuple):
    """The `Cost` summed over the blocks so far, and what the next needs of their last step."""

    sums: Float[AnyArray, " 4"]
    p: Float[AnyArray, "lanes codes"]
    white: Float[AnyArray, "lanes d"]

    @classmethod
    def before(cls, model: SequenceQuantizer, steps: Steps) -> Self:
        return cls(steps.zeros(4)[0], *map(steps.zeros, model.quantizer.outline.shape))


@compiled
def _tally(
    model: SequenceQuantizer,
    steps: Steps,
    path: Int[Array, "lanes steps"] | None,
    tally: _Tally,
    key: PRNGKeyArray | None,
) -> _Tally:
    if path is None:
        p = _fire(model, steps, tally.p, key)
        terms, white = _causal_terms(model, steps, p), tally.white
    else:
        n_codes = model.quantizer.outline.shape[0]
        p = invalidated(jax.nn.one_hot(path, n_codes, dtype=steps.x.dtype), unless=path >= 0)
        terms, white = _path_terms(model, steps, path, tally.white)
    scale = model.quantizer.frame.scale.astype(steps.x.dtype)
    event_bits = model.quantizer.n_events * model.prior.bits(Links.of(p, tally.p, steps))
    bits = event_bits + (terms.nats + terms.n_values * jnp.log(scale)) / math.log(2)
    sums = jnp.stack([scale**2 * terms.d1, scale**2 * terms.d2, event_bits, bits])
    return _Tally(tally.sums + sums.astype(tally.sums.dtype), p[:, -1], white)


class _Terms(NamedTuple):
    """A block's distortions and the nats that send its values given the codes, in working units."""

    d1: Float[Array, ""]
    d2: Float[Array, ""]
    nats: Float[Array, ""]
    n_values: Float[Array, ""]


def _causal_terms(
    model: SequenceQuantizer, steps: Steps, p: Float[Array, "lanes steps codes"]
) -> _Terms:
    quantizer, log_sigma = model.quantizer, _log_sigma(model)
    x, each, weight = (a.reshape(-1, *a.shape[2:]) for a in (steps.x, p, steps.weight))
    stage = Stage(x, DenseFiring(each), quantizer.codes, quantizer.n_events, fine=quantizer.fine)
    d1, d2 = (matmul(weight, terms) for terms in stage.row_terms())
    n_values, width = x.shape[1] * weight.sum(), log_sigma + math.log(2 * math.pi) / 2
    return _Terms(d1, d2, (d1 + d2) / (4 * jnp.exp(2 * log_sigma)) + n_values * width, n_values)


def _path_terms(
    model: SequenceQuantizer,
    steps: Steps,
    path: Int[Array, "lanes steps"],
    white: Float[AnyArray, "lanes d"],
) -> tuple[_Terms, Float[Array, "lanes d"]]:
    """It takes the whitened noise of the step before the block, and gives that of its last."""
    assert model.noise is not None
    view = View.of(model.noise.thawed(steps.x.dtype), steps.is_seen, steps.holes)
    residuals, log_scales = steps.x - model.quantizer.codes[path], view.noise.log_scales[path]
    whites = view.whites(residuals, log_scales)
    previous = jnp.where(steps.is_first[..., None], 0, delayed(whites, white))
    nats = view.resized(view.nats_after(previous, residuals, log_scales), _log_sigma(model))
    d1 = 2 * view.squared_error(residuals)
    return _Terms(d1, jnp.zeros_like(d1), nats.sum(), view.n_values.sum()), whites[:, -1]


@compiled
def _means(sums: Float[Array, " 4"], count: Float[Array, ""]) -> Cost:
    return Cost(*(sums / count))


@compiled
def _best_log_sigma(quantizer: Quantizer, cost: Cost) -> Float[Array, ""]:
    (_, d), dtype = quantizer.outline.shape, quantizer.outline.dtype
    variance = (cost.d1 + cost.d2) / (2 * d * quantizer.frame.scale.astype(dtype) ** 2)
    return jnp.log(jnp.maximum(variance, jnp.finfo(dtype).eps ** 2)).astype(dtype) / 2
