"""The calls of `soft` that `StochasticVQ` makes, and how long it goes on."""

import dataclasses
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax.tree_util import Partial
from jaxtyping import Float, PRNGKeyArray, PyTree

from .. import hard, soft
from .._core.data import Dataset
from .._core.fit import journal
from .._core.ops import Draws
from ..graphs import Graph
from ..soft.descent import Watcher
from ..soft.exact import is_exact

_NAMED_RATE, _OWN_RATE = 0.05, 0.015
_HARD = 1e6  # a sharpness at which even the smallest cells have hard walls
_SHORT_ROUND, _LONG_ROUND = 1000, 2000
_ROUND_WORK = 2**35  # rows times codes times features, above which a round is short
_LLOYD = 20  # passes, which bring the start's k-means near rest
_SHORTEST_ROUND = 250
_PASSES = 5, 60
_ONLINE_ROWS, _ONLINE_ROWS_A_CODE = 16_384, 32
_SETTLED = 0.01  # of the loss
_NO_LOSS = 1e-24  # of the variance


class Attempt(NamedTuple):
    model: soft.Quantizer
    history: soft.History
    evaluation: soft.Evaluation
    kmeans_loss: float
    has_settled: bool


class Recipe(NamedTuple):
    """`StochasticVQ`'s parameters, checked and with their defaults filled in."""

    n_codes: int
    n_events: float
    encoder: str | soft.Encoder
    lattice: Graph | None
    leak_width: float
    n_groups: int
    max_iter: int
    learning_rate: float
    batch_size: int

    def fit(self, dataset: Dataset, key: PRNGKeyArray, report: Watcher) -> Attempt:
        with dataset.computing(False), journal.unrecorded():
            start = soft.Quantizer.init(dataset, self.n_codes, 1, "exact", key=key)
        kmeans = hard.kmeans(dataset, self.n_codes, start=start.codebook, tol=1e-4, max_iter=_LLOYD)
        kmeans_loss = 2 * kmeans.inertia / (len(dataset) * dataset.mean_weight)
        dataset = dataset.for_precision(np.float64 if start.fine else np.float32)
        with dataset.computing(start.fine):
            model = self._start(dataset, kmeans.codebook, key)
            # With no error left, Adam would wander on rounding until it broke the fit.
            least = _NO_LOSS * model.frame.scale.value**2
            is_perfect = kmeans_loss <= least and soft.evaluate(model, dataset).loss <= least
            recipe = self._replace(learning_rate=0.0) if is_perfect else self
            model, history, has_settled = recipe._train(model, dataset, key, report)
            return Attempt(model, history, soft.evaluate(model, dataset), kmeans_loss, has_settled)

    def adam(self, steps: int, share: float = 1.0) -> optax.GradientTransformation:
        """Its rate rises, holds until half way, and falls to nothing."""
        rate = _NAMED_RATE if isinstance(self.encoder, str) else _OWN_RATE
        rate *= share * self.learning_rate * (1e-3 if self._is_kmeans else 1)
        given = np.float32(rate), np.float32(steps)
        # As pytrees, these let all fits of one shape share their compiled steps.
        return optax.GradientTransformation(Partial(_init, *given), Partial(_update, *given))

    @property
    def _is_kmeans(self) -> bool:
        """Then the nearest code is the best encoder, and k-means has all but placed the codes."""
        is_plain = self.lattice is None and self.n_groups == 1 and isinstance(self.encoder, str)
        return is_plain and self.n_events == 1

    def _start(self, dataset: Dataset, centres: Any, key: PRNGKeyArray) -> soft.Quantizer:
        leak = None if self.lattice is None else soft.lattice_leak(self.lattice, self.leak_width)
        if self.lattice is not None:
            keys = jax.random.split(key, self.n_codes // len(self.lattice))
            centres = np.concatenate(
                [_order(dataset, self.lattice, self.leak_width, k) for k in keys]
            )
        elif self.n_groups > 1:
            centres = None  # each group has a k-means of its own
        model = soft.Quantizer.init(
            dataset,
            self.n_codes,
            self.n_events,
            self.encoder,
            key=key,
            leak=leak,
            n_groups=self.n_groups,
            codebook=centres,
            sharpness=_HARD if self._is_kmeans else None,
        )
        return model.with_events(self.n_events)

    def _train(
        self, model: soft.Quantizer, dataset: Dataset, key: PRNGKeyArray, report: Watcher
    ) -> tuple[soft.Quantizer, soft.History, bool]:
        """In rounds, until one has settled."""
        if not is_exact(model.encoder):
            one_round = self._descend
        elif len(dataset) >= max(_ONLINE_ROWS, _ONLINE_ROWS_A_CODE * self.n_codes):
            one_round = self._alternate_online
        else:
            one_round = self._alternate
        histories, done, has_settled = [], 0, False
        while done < self.max_iter and not has_settled:
            model, history, has_settled = one_round(
                model,
                dataset,
                self.max_iter - done,
                Draws.of(key).fork(done).key() if done else key,
                lambda more, latest, done=done: report(done + more, latest),
            )
            histories, done = [*histories, history], done + len(history.loss)
        return model, soft.History(*map(np.concatenate, zip(*histories, strict=True))), has_settled

    def _descend(
        self, model: soft.Quantizer, dataset: Dataset, most: int, key: PRNGKeyArray, report: Watcher
    ) -> tuple[soft.Quantizer, soft.History, bool]:
        is_cheap = _LONG_ROUND * self.batch_size * model.outline.size <= _ROUND_WORK
        steps = _LONG_ROUND if is_cheap else _SHORT_ROUND
        steps = min(most, _SHORTEST_ROUND if self._is_kmeans else steps)
        settings = {"steps": steps, "batch_size": self.batch_size, "key": key, "progress": report}
        model, history = soft.train(model, dataset, self.adam(steps), **settings)
        # While the rate holds, a lower loss is progress. Once it falls, it is also less jitter.
        held = history.loss[steps // 4 : steps // 2]
        return model, history, steps >= _SHORTEST_ROUND and _is_level(*np.array_split(held, 2))

    def _alternate_online(
        self, model: soft.Quantizer, dataset: Dataset, most: int, key: PRNGKeyArray, report: Watcher
    ) -> tuple[soft.Quantizer, soft.History, bool]:
        work = len(dataset) * model.outline.size
        passes = int(np.clip(_ROUND_WORK // work, *_PASSES))
        settings = {"passes": min(passes, most), "key": key, "progress": report}
        # It comes to rest as its rate falls. Another round would only stir the codes again.
        return *soft.alternate_online(model, dataset, **settings), passes <= most

    def _alternate(
        self, model: soft.Quantizer, dataset: Dataset, most: int, _: PRNGKeyArray, report: Watcher
    ) -> tuple[soft.Quantizer, soft.History, bool]:
        # The fit flatters itself by about codes / rows, so far smaller gains are noise.
        tol = max(3e-5, 1.5e-3 * self.n_codes / len(dataset))
        model, history = soft.alternate(model, dataset, max_iter=most, tol=tol, progress=report)
        return model, history, len(history.loss) < most


def _is_level(earlier: Float[np.ndarray, " steps"], later: Float[np.ndarray, " steps"]) -> bool:
    """Whether the batches' losses fell no more than a little, or than chance would explain."""
    noise = np.sqrt(earlier.var() / len(earlier) + later.var() / len(later))
    return bool(earlier.mean() - later.mean() <= _SETTLED * abs(earlier.mean()) + 2 * noise)


def _adam(rate: Any, steps: Any) -> optax.GradientTransformation:
    def schedule(taken: Any) -> Any:
        fall = jnp.clip(2 - 2 * taken / steps, 0, 1) ** 2
        return rate * jnp.minimum((taken + 1) / jnp.maximum(steps / 16, 1), fall)

    return optax.adam(schedule, b2=0.99)


def _init(rate: Any, steps: Any, weights: PyTree) -> optax.OptState:
    return _adam(rate, steps).init(weights)


def _update(rate: Any, steps: Any, gradient: Any, state: PyTree, weights: Any = None) -> tuple:
    return _adam(rate, steps).update(gradient, state, weights)


def _order(
    dataset: Dataset, lattice: Graph, width: float, key: PRNGKeyArray
) -> Float[np.ndarray, "codes d"]:
    """Unfold a map by narrowing a wide leak."""
    model = soft.Quantizer.init(dataset, len(lattice), 1, "exact", key=key)
    last = max(width, 0.4)
    for now in np.geomspace(max(lattice.distances.max() / 3, last), last, 8):
        encoder = soft.Leaky(soft.ExactEncoder(1), soft.lattice_leak(lattice, now))
        model = dataclasses.replace(model, encoder=encoder)
        with journal.unrecorded():
            model, _ = soft.alternate(model, dataset, max_iter=10)
    return np.asarray(model.codebook)
