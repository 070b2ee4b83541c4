"""How `StochasticVQ` trains: a k-means start, then Adam or alternation, scaled to the data."""

import dataclasses
import functools
import math
from typing import Any, NamedTuple

import equinox as eqx
import jax
import numpy as np
import optax
from jaxtyping import Float, PRNGKeyArray

from .. import soft
from .._core import Source, host_generator
from ..graphs import Graph
from .base import Progress
from .kmeans import KMeans

_FLOAT32_CELL = 3e-3  # cells smaller than this share of the data's spread need float64 logits


class Fit(NamedTuple):
    model: soft.Quantizer
    history: soft.History
    evaluation: soft.Evaluation
    kmeans_loss: float


class Recipe(NamedTuple):
    """`StochasticVQ`'s parameters, checked and with their defaults filled in."""

    n_codes: int
    n_events: int
    encoder: str
    lattice: Graph | None
    leak_width: float
    n_groups: int
    max_iter: int
    learning_rate: float

    def fit(self, source: Source, key: PRNGKeyArray, progress: Progress | None) -> Fit:
        source = source.framed(frame := source.standard_frame(), source.dtype)
        codebook, kmeans_loss = _kmeans(source, self.n_codes, key)
        cell = math.sqrt(kmeans_loss / 2) / float(frame.scale.value)
        with jax.enable_x64(cell < _FLOAT32_CELL):
            model, history = self._train(source, codebook, cell, key, progress)
            return Fit(model, history, soft.evaluate(model, source), kmeans_loss)

    def _train(
        self,
        source: Source,
        codebook: Float[np.ndarray, "codes d"],
        cell: float,
        key: PRNGKeyArray,
        progress: Progress | None,
    ) -> tuple[soft.Quantizer, soft.History]:
        def report(done: int, history: soft.History) -> None:
            if progress is not None:
                progress(done, self.max_iter, float(history.loss.mean()))

        lattice = self.lattice
        start = functools.partial(
            soft.Quantizer.init,
            source,
            self.n_codes,
            self.n_events,
            self.encoder,
            key=key,
            leak=None if lattice is None else soft.lattice_leak(lattice, self.leak_width),
            n_groups=self.n_groups,
            codebook=self._arrange(source, codebook, key),
        )
        if self.encoder == "exact":
            return soft.alternate(
                start(), source, max_iter=self.max_iter, tol=3e-5, progress=report
            )
        # A step that moves a boundary by more than a small share of a cell scrambles the encoder.
        step = self.learning_rate * min(0.005, 2.0 ** math.floor(math.log2(cell / 30 + 1e-12)))
        model, history = soft.train(
            start(),
            source,
            _optimizer(step, self.max_iter),
            steps=self.max_iter,
            batch_size=max(256, 4 * self.n_codes),
            key=key,
            progress=report,
        )
        # With one event, or with clusters far apart, nothing beats the hard rule at the start.
        hard = start(sharpness=1e3)
        return min(model, hard, key=lambda m: soft.evaluate(m, source).loss), history

    def _arrange(
        self, source: Source, codebook: Float[np.ndarray, "codes d"], key: PRNGKeyArray
    ) -> Float[np.ndarray, "codes d"]:
        """The starting codes: k-means for each group, put in order if there is a lattice."""
        if self.lattice is not None:
            keys = jax.random.split(key, self.n_codes // len(self.lattice))
            return np.concatenate([_order(source, self.lattice, self.leak_width, k) for k in keys])
        if self.n_groups == 1:
            return codebook
        size, keys = self.n_codes // self.n_groups, jax.random.split(key, self.n_groups)
        return np.concatenate([_kmeans(source, size, k)[0] for k in keys])


def _kmeans(source: Source, n_codes: int, key: PRNGKeyArray) -> tuple[np.ndarray, float]:
    """The best codebook for one event, and its loss."""
    seed = host_generator(key).integers(2**31)
    kmeans = KMeans(n_codes, random_state=seed).fit(source.rows, sample_weight=source.weight)
    return kmeans.codebook_, 2 * kmeans.inertia_ / (len(source) * source.mean_weight)


def _order(
    source: Source, lattice: Graph, width: float, key: PRNGKeyArray
) -> Float[np.ndarray, "codes d"]:
    """Unfold a map by narrowing a wide leak."""
    model = soft.Quantizer.init(source, len(lattice), 1, "exact", key=key)
    last = max(width, 0.4)
    for now in np.geomspace(max(lattice.distances.max() / 3, last), last, 8):
        encoder = soft.Leaky(soft.ExactEncoder(1), soft.lattice_leak(lattice, now))
        model = dataclasses.replace(model, encoder=encoder)
        model, _ = soft.alternate(model, source, max_iter=10)
    return np.asarray(model.codebook)


@functools.lru_cache  # an optimiser made afresh would compile the steps again
def _optimizer(step: float, steps: int) -> optax.GradientTransformation:
    """Adam with steps relative to each array's size, four times longer for the codes."""

    def hasten_codes(change: Any, _: Any) -> Any:
        return eqx.tree_at(lambda model: model.codes, change, replace_fn=lambda codes: 4 * codes)

    return optax.chain(
        # Sharp encoders have tiny gradients, which the usual epsilon would swamp.
        optax.scale_by_adam(b2=0.99, eps=1e-16),
        optax.scale_by_param_block_rms(),
        optax.stateless(hasten_codes),
        optax.scale_by_learning_rate(optax.cosine_decay_schedule(step, steps)),
    )
