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
from .._core.data import Dataset, cells_are_fine
from .._core.fit import nearest_codes
from .._core.ops import host_generator
from ..graphs import Graph
from .base import Progress
from .kmeans import KMeans


class Attempt(NamedTuple):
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

    def fit(self, dataset: Dataset, key: PRNGKeyArray, progress: Progress | None) -> Attempt:
        codebook, kmeans_loss = _kmeans(dataset, self.n_codes, key)
        scale = float(dataset.frame.scale.value)
        needs_float64 = cells_are_fine(nearest_codes(dataset, codebook)[1] / scale**2)
        with dataset.computing(bool(needs_float64)):
            models, history = self._train(
                dataset, codebook, math.sqrt(kmeans_loss / 2) / scale, key, progress
            )
            attempts = (Attempt(m, history, soft.evaluate(m, dataset), kmeans_loss) for m in models)
            return min(attempts, key=lambda attempt: attempt.evaluation.loss)

    def _train(
        self,
        dataset: Dataset,
        codebook: Float[np.ndarray, "codes d"],
        cell: float,
        key: PRNGKeyArray,
        progress: Progress | None,
    ) -> tuple[list[soft.Quantizer], soft.History]:
        """The models to choose from, and the course of training."""

        def report(done: int, history: soft.History) -> None:
            if progress is not None:
                progress(done, self.max_iter, float(history.loss.mean()))

        lattice = self.lattice
        start = functools.partial(
            soft.Quantizer.init,
            dataset,
            self.n_codes,
            self.n_events,
            self.encoder,
            key=key,
            leak=None if lattice is None else soft.lattice_leak(lattice, self.leak_width),
            n_groups=self.n_groups,
            codebook=self._arrange(dataset, codebook, key),
        )
        if self.encoder == "exact":
            model, history = soft.alternate(
                start(), dataset, max_iter=self.max_iter, tol=3e-5, progress=report
            )
            return [model], history
        # A step that moves a boundary by more than a small share of a cell scrambles the encoder.
        step = self.learning_rate * min(0.005, 2.0 ** math.floor(math.log2(cell / 30 + 1e-12)))
        model, history = soft.train(
            start(),
            dataset,
            _optimizer(step, self.max_iter),
            steps=self.max_iter,
            batch_size=max(256, 4 * self.n_codes),
            key=key,
            progress=report,
        )
        # With one event, or with clusters far apart, nothing beats the hard rule at the start.
        return [model, start(sharpness=1e3)], history

    def _arrange(
        self, dataset: Dataset, codebook: Float[np.ndarray, "codes d"], key: PRNGKeyArray
    ) -> Float[np.ndarray, "codes d"]:
        """The starting codes: k-means for each group, put in order if there is a lattice."""
        if self.lattice is not None:
            keys = jax.random.split(key, self.n_codes // len(self.lattice))
            return np.concatenate([_order(dataset, self.lattice, self.leak_width, k) for k in keys])
        if self.n_groups == 1:
            return codebook
        size, keys = self.n_codes // self.n_groups, jax.random.split(key, self.n_groups)
        return np.concatenate([_kmeans(dataset, size, k)[0] for k in keys])


def _kmeans(dataset: Dataset, n_codes: int, key: PRNGKeyArray) -> tuple[np.ndarray, float]:
    """The best codebook for one event, and its loss."""
    seed = host_generator(key).integers(2**31)
    kmeans = KMeans(n_codes, random_state=seed).fit(dataset)  # pyright: ignore[reportArgumentType]
    return kmeans.codebook_, 2 * kmeans.inertia_ / (len(dataset) * dataset.mean_weight)


def _order(
    dataset: Dataset, lattice: Graph, width: float, key: PRNGKeyArray
) -> Float[np.ndarray, "codes d"]:
    """Unfold a map by narrowing a wide leak."""
    model = soft.Quantizer.init(dataset, len(lattice), 1, "exact", key=key)
    last = max(width, 0.4)
    for now in np.geomspace(max(lattice.distances.max() / 3, last), last, 8):
        encoder = soft.Leaky(soft.ExactEncoder(1), soft.lattice_leak(lattice, now))
        model = dataclasses.replace(model, encoder=encoder)
        model, _ = soft.alternate(model, dataset, max_iter=10)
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
