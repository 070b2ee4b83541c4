"""How `SequenceVQ` starts and trains. It runs with JAX's float64 on."""

import functools

import equinox as eqx
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import PRNGKeyArray

from .. import soft
from .._core.data import Constant
from .._core.fit import journal
from .._core.ops import host_generator
from ..soft.descent import Watcher
from ..soft.sequence_alternation import Alternation, Weights
from ..soft.sequences import Sequences
from .sequence_starts import bridged, evenly, starts, without_spikes

Fit = tuple[soft.SequenceQuantizer, int]
"""A model, and the rounds or steps that it took."""

_SAMPLE, _SAMPLE_A_CODE = 4096, 512  # the steps on which starts are tried
_TRIAL_ROUNDS = 12
_TRIAL_TOL, _TOL = 3e-3, 1e-5  # bits a step
_ORDER_BONUS = 2
_BATCH = 2048
_LEARNING_RATE = 0.05
_DOUBT = 0.3  # the share of a causal encoder's first chain that is uniform


def fit_paths(
    sequences: Sequences,
    n_codes: int,
    noise: str,
    sigma: float | None,
    max_iter: int,
    n_init: int,
    key: PRNGKeyArray,
    watch: Watcher = lambda *_: None,
) -> Fit:
    """The exact encoder's fit, from the start that does best in a few rounds on a sample."""
    rng = host_generator(key)
    sample = sequences.sample(max(_SAMPLE, _SAMPLE_A_CODE * n_codes), rng)
    if noise != "round":
        sample = without_spikes(sample, bridged(sample, sequences))
    rows = evenly(filled := bridged(sample, sequences), n_codes)
    with journal.unrecorded():
        quantizer = soft.Quantizer.init(rows, n_codes, 1, "exact", key=key, codebook=rows[:n_codes])
        whole = Alternation.on(sequences, quantizer := quantizer.plain())
        some = whole if sample is sequences else Alternation.on(sample, quantizer)
        some = some._replace(resolution=whole.resolution)
        x = np.asarray(quantizer.frame.enter(filled, np.float64))
        trials = [
            some.run(start, min(max_iter, _TRIAL_ROUNDS), _TRIAL_TOL)
            for start in starts(x, sample.is_first, whole.resolution, n_codes, noise, n_init, rng)
        ]
        best, _ = min(trials, key=lambda trial: _demerit(some, *trial))
    weights, history = whole.run(best, max_iter, _TOL, watch)
    model = weights.model(quantizer)
    return model if sigma is None else model.holding(sigma), len(history.bits)


def _demerit(alternation: Alternation, weights: Weights, history: soft.Cost) -> float:
    """Any states gain by fitting skewed noise, but only true ones by the order of the steps."""
    bits = float(history.bits[-1])
    return bits - _ORDER_BONUS * (alternation.bits_in_any_order(weights) - bits)


def fit_causal(
    paths: soft.SequenceQuantizer,
    sequences: Sequences,
    n_events: int,
    encoder: str,
    steps: int,
    key: PRNGKeyArray,
    watch: Watcher = lambda *_: None,
) -> Fit:
    """Adam's fit, from the encoder that weighs each row against the chain as Bayes' rule would."""
    n_codes = len(codebook := paths.codebook)
    rows = evenly(np.asarray(sequences.rows), n_codes)
    static = soft.Quantizer.init(rows, n_codes, n_events, encoder, key=key, codebook=codebook)
    codes = (static := static.plain()).codes
    kind = type(static.encoder)
    assert issubclass(kind, soft.AbstractLogitEncoder)
    gain = kind.logit_gap / soft.SoftmaxEncoder.logit_gap
    width = paths.sigma / static.frame.scale.value
    near = kind.near(codes, float(gain / (2 * width**2)))
    if kind is soft.SigmoidEncoder:  # it acts as a softmax only on negative logits
        near = kind(near.network, near.bias - near.logits(static.enter(rows)).max())
    static = eqx.tree_at(lambda m: m.encoder, static, near)
    # A causal encoder makes mistakes, and must be able to leave them.
    chain = (1 - _DOUBT) * paths.prior.transitions + _DOUBT / n_codes
    prior = soft.MarkovPrior.of(chain, paths.prior.initial)
    is_held = isinstance(paths.log_sigma, Constant)
    log_sigma = Constant(np.log(width)) if is_held else jnp.log(width)
    start = soft.SequenceQuantizer(static, prior, gain * jnp.log(chain), log_sigma)
    model, _ = soft.train(
        start, sequences, _adam(steps), steps=steps, batch_size=_BATCH, key=key, progress=watch
    )
    return model.with_best_sigma(sequences), steps  # on a clean signal, Adam's jitter inflates it


@functools.lru_cache  # the same object, or each fit would compile
def _adam(steps: int) -> optax.GradientTransformation:
    return optax.adam(optax.cosine_decay_schedule(_LEARNING_RATE, steps))
