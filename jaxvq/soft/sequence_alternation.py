"""Baum and Welch's alternation: the posterior over paths, then the best model for it."""

import dataclasses
import math
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from .._core.data import Constant, Dataset, Frame
from .._core.fit import Report, check_no_progress, journal, repeat
from .._core.ops import AnyArray, array_module, cast_floats, compiled, has_float64, to_host, to_jax
from .descent import Watcher
from .markov import Links, MarkovPrior, forward_backward
from .noise import Noise, View, pairs_of
from .noise_learning import NoiseSums, Resolution, best_for
from .quantizer import Quantizer
from .sequence_quantizer import Cost, SequenceQuantizer, history_of
from .sequences import Sequences, Steps


class Weights(NamedTuple):
    """What alternation learns, in working units."""

    codes: Float[AnyArray, "codes d"]
    prior: MarkovPrior
    noise: Noise

    def model(self, quantizer: Quantizer) -> SequenceQuantizer:
        codes, prior, noise = self
        log_sigma = array_module(noise).asarray(noise.log_sigma)
        return SequenceQuantizer(
            quantizer.with_codes(codes), prior, None, log_sigma, noise.frozen()
        )


class _Sums(NamedTuple):
    noise: NoiseSums
    links: Links
    n_steps: Float[Array, ""]
    nats: Float[Array, ""]
    error: Float[Array, ""]


class _State(NamedTuple):
    """The best weights so far with their `Cost`, and the next to try."""

    kept: Weights
    figures: Float[AnyArray, " 4"]
    trial: Weights


class Alternation(NamedTuple):
    """Some sequences, made ready for alternation from any start."""

    dataset: Dataset
    lengths: Int[np.ndarray, " sequences"]
    frame: Frame
    blocks: list[Steps]
    resolution: Resolution
    scale: Float[AnyArray, ""]

    @classmethod
    def on(cls, sequences: Sequences, quantizer: Quantizer, others: Any = None) -> Self:
        scale = array_module(scale := quantizer.frame.scale.value).asarray(scale)
        dtype = quantizer.outline.dtype
        resolution = Resolution.of(sequences.rows, scale, float(np.finfo(dtype).eps))
        dataset, blocks = sequences.dataset(quantizer, others), sequences.blocks(quantizer, others)
        sizes = cast_floats((resolution, scale), dtype)
        return cls(dataset, sequences.lengths, quantizer.frame, blocks, *sizes)

    def run(
        self, start: Weights, max_iter: int, tol: float, progress: Watcher | None = None
    ) -> tuple[Weights, Cost]:
        dtype = self.scale.dtype
        if journal.awaits("sequence start"):
            start = _inherited(start, self.frame)
        start, settings = cast_floats(start, dtype), (self.resolution, self.scale, dtype.type(tol))

        def step(state: _State, *_: Any) -> tuple[_State, Report]:
            return _update(state, _sums(state.trial, self.blocks), *settings)

        state, figures, _ = repeat(
            step,
            _State(start, np.full(len(Cost._fields), np.inf, dtype), start),
            self.dataset,
            max_iter,
            name="sequence posteriors",
            identity=lambda: (self.lengths, tol),
            may_converge=True,
            watch=progress and (lambda done, figures: progress(done, history_of(figures))),
            is_direct=True,  # a round queued ahead would be a whole pass, and wasted at the end
        )
        weights, figures = self.dataset.flag_bad_input((to_host(state.kept), figures))
        return weights, history_of(figures)

    def bits_in_any_order(self, weights: Weights) -> float:
        """What a step would cost if the states were as common, but drawn independently."""
        lazy = (weights.prior.transitions + np.eye(len(weights.codes))) / 2
        logits = np.log(np.linalg.matrix_power(lazy, 1024).mean(axis=0))
        prior = MarkovPrior(logits, np.tile(logits, (len(logits), 1)))
        return float(self.run(weights._replace(prior=prior), 1, 0)[1].bits[0])


def alternate_on_sequences(
    model: SequenceQuantizer, given: Any, max_iter: int, tol: float, progress: Watcher | None
) -> tuple[SequenceQuantizer, Cost]:
    """See `soft.alternate`."""
    (sequences := Sequences.of(given, model.allow_missing)).check_columns()
    alternation = Alternation.on(sequences, model.quantizer, model)
    check_no_progress(progress, alternation.dataset)
    with alternation.dataset.computing(has_float64()):
        start = _first_weights(model, alternation.resolution)
        weights, history = alternation.run(start, max_iter, tol, progress)
        found = dataclasses.replace(
            weights.model(model.quantizer), allow_missing=model.allow_missing
        )
        if isinstance(model.log_sigma, Constant):  # the user holds it
            found = dataclasses.replace(found, log_sigma=model.log_sigma)
        return to_jax(found), history


def _first_weights(model: SequenceQuantizer, resolution: Resolution) -> Weights:
    assert model.noise is not None
    noise, log_sigma = model.noise.thawed(), getattr(model.log_sigma, "value", model.log_sigma)
    codes, prior, log_sigma = to_host((model.quantizer.codes, model.prior, log_sigma))
    if not noise.is_round:
        both = pairs_of(resolution.is_used.reshape(noise.whitening.shape[:2]))
        noise = dataclasses.replace(noise, whitening=both * noise.whitening)
    return Weights(codes, prior, noise.of_size(log_sigma))


def _inherited(start: Weights, frame: Frame) -> Weights:
    """With the codes and the chain that an earlier release's checkpoint had reached."""
    own = frame.leave(start.codes), cast_floats(start.prior, np.float64)
    codebook, prior = journal.remembered("sequence start", own, tuple)
    noise = dataclasses.replace(start.noise, log_scales=0 * start.noise.log_scales)
    return Weights(frame.enter(codebook, start.codes.dtype), prior, noise)


def _sums(weights: Weights, blocks: list[Steps]) -> _Sums:
    """One pass forward. The last steps of a block are weighed without those of the next, which
    leaves the likelihood exact and the estimates unbiased, and saves a second pass."""
    belief, total = blocks[0].zeros(len(weights.codes)), None
    for steps in blocks:
        belief, sums = _summarise(weights, steps, belief)
        total = sums if total is None else _add(total, sums)
    assert total is not None
    return total


@compiled
def _add(total: _Sums, sums: _Sums) -> _Sums:
    return jax.tree.map(jnp.add, total, sums)


@compiled
def _summarise(
    weights: Weights, steps: Steps, belief: Float[Array, "lanes codes"]
) -> tuple[Float[Array, "lanes codes"], _Sums]:
    codes, prior, noise = jnp.asarray(weights.codes), weights.prior, weights.noise
    view = View.of(noise, steps.is_seen, steps.holes)
    sizes = view.sizes(steps.x, codes)
    costs = view.nats(sizes, noise.log_scales)
    (p, links, nats), belief, _ = forward_backward(prior, costs, steps, belief, 0 * belief)
    error = view.squared_error(steps.x - codes[p.argmax(axis=2)])
    sums = NoiseSums.of(view, steps, codes, sizes, p)
    return belief, _Sums(sums, links, steps.weight.sum(), nats, error)


@compiled
def _update(
    state: _State, sums: _Sums, resolution: Resolution, scale: Array, tol: Array
) -> tuple[_State, Report]:
    trial = state.trial
    bits = (sums.nats + sums.noise.n_values.sum() * jnp.log(scale)) / math.log(2)
    totals = 2 * scale**2 * sums.error, 0, trial.prior.bits(sums.links), bits
    figures = jnp.stack(totals) / sums.n_steps
    gain = state.figures[-1] - figures[-1]
    # What keeps the estimates from extremes can cost a little, so a round may have to be undone.
    kept, figures = jax.tree.map(
        lambda old, new: jnp.where(gain >= 0, new, old), state[:2], (trial, figures)
    )
    codes, noise = best_for(sums.noise, jnp.asarray(trial.codes), trial.noise, resolution)
    after = _State(kept, figures, Weights(codes, MarkovPrior.counted(sums.links), noise))
    return cast_floats(after, codes.dtype), Report(figures[None], ~(gain > tol))
