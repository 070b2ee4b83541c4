"""How `StochasticVQ` trains: a k-means start, then Adam or alternation, scaled to the data."""

import dataclasses
from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Float, PRNGKeyArray

from .. import soft
from .._core.data import Dataset, cells_are_fine
from .._core.fit import nearest_codes
from .._core.ops import host_generator
from ..graphs import Graph
from ..soft.exact import is_exact
from .base import Progress
from .kmeans import KMeans
from .stochastic_training import Training


class Attempt(NamedTuple):
    model: soft.Quantizer
    history: soft.History
    evaluation: soft.Evaluation
    kmeans_loss: float


class Recipe(NamedTuple):
    """`StochasticVQ`'s parameters, checked and with their defaults filled in."""

    n_codes: int
    n_events: int
    encoder: str | soft.Encoder
    lattice: Graph | None
    leak_width: float
    n_groups: int
    max_iter: int
    learning_rate: float
    batch_size: int | None

    def fit(self, dataset: Dataset, key: PRNGKeyArray, progress: Progress | None) -> Attempt:
        def report(done: int, history: soft.History) -> None:
            if progress is not None:
                progress(done, self.max_iter, float(history.loss.mean()))

        codebook, kmeans_loss = _kmeans(dataset, self.n_codes, key)
        scale, lattice = float(dataset.frame.scale.value), self.lattice
        needs_float64 = cells_are_fine(nearest_codes(dataset, codebook)[1] / scale**2)
        dataset = dataset.for_precision(np.float64 if needs_float64 else np.float32)
        with dataset.computing(bool(needs_float64)):
            model = soft.Quantizer.init(
                dataset,
                self.n_codes,
                self.n_events,
                self.encoder,
                key=key,
                leak=None if lattice is None else soft.lattice_leak(lattice, self.leak_width),
                n_groups=self.n_groups,
                codebook=self._arrange(dataset, codebook, key),
            )
            if is_exact(model.encoder):
                # The fit flatters itself by about codes / rows, so far smaller gains are noise.
                model, history = soft.alternate(
                    model.with_events(self.n_events),
                    dataset,
                    max_iter=self.max_iter,
                    tol=max(3e-5, 1.5e-3 * self.n_codes / len(dataset)),
                    progress=report,
                )
            else:
                batch_size = self.batch_size or min(max(256, 4 * self.n_codes), 2048)
                settings = batch_size, self.max_iter, self.learning_rate
                training = Training(model, dataset, self.n_groups, *settings, key)
                if isinstance(self.encoder, str):
                    model, history = training.of_linear_logits(
                        kmeans_loss, lattice is not None, report
                    )
                else:
                    model, history = training.of_any_encoder(report)
            return Attempt(model, history, soft.evaluate(model, dataset), kmeans_loss)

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
