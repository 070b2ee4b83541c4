"""How `SequenceVQ` starts and trains. It runs with JAX's float64 on."""

import dataclasses
import functools
from collections.abc import Callable

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Float, Int, PRNGKeyArray

from .. import soft
from .._core.ops import compiled
from ..soft.descent import Watcher
from ..soft.sequence_training import best_for
from ..soft.sequences import Sequences, Steps

Fit = tuple[soft.SequenceQuantizer, int]
"""A model, and the rounds or steps that it took."""

Cluster = Callable[[np.ndarray, bool], tuple[np.ndarray, np.ndarray]]
"""From some rows, and whether they are the user's own, to k-means' codebook and labels."""

_REACHES = 0, 2, 7  # the steps on either side over which each start averages
_TRIAL_TOL, _TOL = 1e-2, 1e-4  # bits a step
_BATCH = 2048
_LEARNING_RATE = 0.05
_DOUBT = 0.3  # the share of a causal encoder's first chain that is uniform


def fit_paths(
    cluster: Cluster,
    sequences: Sequences,
    n_codes: int,
    sigma: float | None,
    max_iter: int,
    n_init: int,
    key: PRNGKeyArray,
    watch: Watcher = lambda *_: None,
) -> Fit:
    """The exact encoder's best fit from several starts.

    Each start is k-means on a moving average. Noise hides lasting states from the plain rows, and
    an average hides brief ones, so the description length is left to choose.
    """
    starts = [cluster(_averaged(sequences, reach), not reach) for reach in _REACHES * n_init]
    settings = {"key": key, "sigma": sigma, "codebook": starts[0][0]}
    blank = soft.SequenceQuantizer.init(sequences, n_codes, 1, "exact", **settings)
    steps = sequences.enter(blank.quantizer)

    def tried(labels: np.ndarray) -> tuple[soft.SequenceQuantizer, soft.Cost]:
        labels = np.pad(labels, (0, steps.weight.size - len(labels)))
        p = jax.nn.one_hot(labels.reshape(steps.weight.shape), n_codes)
        return soft.alternate(
            best_for(blank, p, steps), sequences, max_iter=max_iter, tol=_TRIAL_TOL
        )

    model, trial = min((tried(labels) for _, labels in starts), key=lambda fit: fit[1].bits[-1])
    watch(rounds := len(trial.bits), trial)
    if rounds == max_iter:
        return model, rounds
    model, rest = soft.alternate(
        model,
        sequences,
        max_iter=max_iter - rounds,
        tol=_TOL,
        progress=lambda more, latest: watch(rounds + more, latest),
    )
    return model, rounds + len(rest.bits)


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
    codes, n_codes = paths.quantizer.codes, len(paths.codebook)
    static = soft.Quantizer.init(
        sequences.rows, n_codes, n_events, encoder, key=key, codebook=paths.codebook
    ).plain()
    kind = type(static.encoder)
    assert issubclass(kind, soft.AbstractLogitEncoder)
    gain = kind.logit_gap / soft.SoftmaxEncoder.logit_gap
    width = paths.sigma / paths.quantizer.frame.scale.value
    near = kind.near(codes, float(gain / (2 * width**2)))
    if kind is soft.SigmoidEncoder:  # it acts as a softmax only on negative logits
        near = kind(near.network, near.bias - near.logits(static.enter(sequences.rows)).max())
    static = eqx.tree_at(lambda m: m.encoder, static, near)
    # A causal encoder makes mistakes, and must be able to leave them.
    chain = (1 - _DOUBT) * paths.prior.transitions + _DOUBT / n_codes
    prior = soft.MarkovPrior.of(chain, paths.prior.initial)
    start = dataclasses.replace(
        paths, quantizer=static, prior=prior, feedback=gain * jnp.log(chain)
    )
    model, _ = soft.train(
        start, sequences, _adam(steps), steps=steps, batch_size=_BATCH, key=key, progress=watch
    )
    return _with_best_sigma(model, sequences.enter(static)), steps


@compiled
def _with_best_sigma(model: soft.SequenceQuantizer, steps: Steps) -> soft.SequenceQuantizer:
    """On a clean signal, Adam's jitter inflates it."""
    return model.with_best_sigma(model.fire(steps, None), steps)


@functools.lru_cache  # the same object, or each fit would compile
def _adam(steps: int) -> optax.GradientTransformation:
    return optax.adam(optax.cosine_decay_schedule(_LEARNING_RATE, steps))


def _averaged(sequences: Sequences, reach: int) -> Float[np.ndarray, "rows d"]:
    """Each row's mean with its neighbours in the same sequence."""
    rows = np.asarray(sequences.rows)
    if not reach:
        return rows
    ends = np.cumsum(sequences.lengths)
    end, start = (np.repeat(a, sequences.lengths) for a in (ends, ends - sequences.lengths))
    places: Int[np.ndarray, " rows"] = np.arange(len(rows))
    low, high = np.maximum(places - reach, start), np.minimum(places + reach + 1, end)
    running = np.pad(np.cumsum(rows - rows[0].astype(float), axis=0), ((1, 0), (0, 0)))
    return ((running[high] - running[low]) / (high - low)[:, None]).astype(np.float32)
