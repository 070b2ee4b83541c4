"""Gradient training for `StochasticVQ`: how soft to start, and when to stop."""

import math
from collections.abc import Callable, Iterable

import equinox as eqx
import jax
import numpy as np
from jaxtyping import PRNGKeyArray

from .. import soft
from .._core.data import Dataset
from .._core.fit import journal
from .._core.ops import CHUNK_ELEMENTS, Draws, to_host
from ..soft.descent import Descent, Plan, Watcher
from .stochastic_cells import Cells
from .stochastic_start import Logits, logit_encoders, spacing_of
from .stochastic_steps import LocalAdam

_HARD = 1e6  # a sharpness at which even the smallest cells have hard walls
_PROBE_ROWS = 4096
_RUN_LENGTH = 125
_TRIAL_STEPS = 250
_SETTLED = 0.003  # the share of the loss that doubling the steps must gain

Trained = tuple[soft.Quantizer, soft.History]


class Training:
    """Trains from a model whose codes are placed already, on the scale of each code's cell."""

    def __init__(
        self,
        model: soft.Quantizer,
        dataset: Dataset,
        n_groups: int,
        batch_size: int,
        max_iter: int,
        learning_rate: float,
        key: PRNGKeyArray,
    ):
        self.model, self.dataset, self.key = model, dataset, key
        self.max_iter, self.learning_rate = max_iter, learning_rate
        self.cells = cells = Cells.of(dataset, model.codebook)
        self.groups = np.split(np.asarray(model.codes, float), n_groups)
        radii = np.split(cells.radii(), n_groups)
        self.spacing = np.stack(list(map(spacing_of, self.groups, radii)))
        # A tight cluster far from the others has nothing to gain, and noise would move its code.
        spacing = self.spacing.ravel()
        self.reach = spacing * np.minimum(1, 3 * cells.radii(pooled=True) / spacing) ** 2
        self.descent = Descent(dataset, model, batch_size, _RUN_LENGTH, max_iter, cells.draw)

    def of_any_encoder(self, report: Watcher) -> Trained:
        adam = LocalAdam.of(self.model, None, self.reach, self.learning_rate)
        return self._settle(self.model, adam, report, reseed=True)

    def of_linear_logits(self, kmeans_loss: float, leaks: bool, report: Watcher) -> Trained:
        """Every code fires from the start. None is revived: that would ruin the small cells."""
        if self.model.n_events == 1 and not leaks:
            # The nearest-code rule is the best encoder, and k-means has all but placed the codes.
            adam = LocalAdam.of(self.model, self.spacing, self.reach, self.learning_rate / 100)
            return self._settle(self._starts(map(Logits.nearest, self.groups))(_HARD), adam, report)
        adam = LocalAdam.of(self.model, self.spacing, self.reach, self.learning_rate)
        start = self._starts(map(Logits.graded, self.groups, self.spacing))

        def untrained(sharpness: float) -> float:
            return max(soft.evaluate(start(sharpness), self.dataset).loss, 2 * kmeans_loss)

        def after_trial(sharpness: float) -> float:
            steps = self._whole_runs(min(self.max_iter // 8, _TRIAL_STEPS))
            with journal.unrecorded():
                plan = Plan(adam.ending_at(steps), steps, self.key)
                loss = self.descent.follow(plan, start(sharpness))[1].loss
            return float(loss[3 * steps // 4 :].mean())

        # Training changes the sharpness only slowly. The untrained loss favours too much of it,
        # so that only rules out starts far worse than k-means, and short trials decide.
        sharpness = _sharpened(0.45 / math.sqrt(self.model.n_events), untrained)
        return self._settle(start(_sharpened(sharpness, after_trial)), adam, report)

    def _settle(
        self, start: soft.Quantizer, adam: LocalAdam, report: Watcher, reseed: bool = False
    ) -> Trained:
        """Hold the step until the loss has settled, then lower it over as many steps again."""
        # Format 1 holds Adam's state in other coordinates, from a start that could lose to k-means.
        journal.pass_over_migrated(lambda entry: len(entry.state) > len(jax.tree.leaves(start)))
        most, follow = self.max_iter, self.descent.follow
        half = self._whole_runs(most // 2)
        hold = Plan(adam.ending_at(most), half, self.key, reseed, has_settled=_has_settled)
        model, held, state = follow(hold, start, progress=report)
        done = len(held.loss)
        end = most if done >= half else 2 * done
        if end == done:
            return model, held
        fall = Plan(adam.ending_at(end), end - done, jax.random.fold_in(self.key, 1))
        model, fell, _ = follow(fall, model, state, lambda more, run: report(done + more, run))
        return model, soft.History(*map(np.concatenate, zip(held, fell, strict=True)))

    def _whole_runs(self, steps: int) -> int:
        """About so many steps, but no shorter last run to compile."""
        length = self.descent.run_length
        return max(1, steps // length) * length

    def _starts(self, groups: Iterable[Logits]) -> Callable[[float], soft.Quantizer]:
        """The model with these logits in its groups, as a function of their sharpness."""
        model, n_rows = self.model, min(_PROBE_ROWS, CHUNK_ELEMENTS // self.dataset.n_features)
        index, weight = self.cells.draw(Draws.of(self.key).fork(-2), n_rows)
        x = np.asarray(model.units.enter(to_host(self.dataset.take(index))), float)
        fitted = [logits.fitted(x, weight) for logits in groups]
        farthest = np.linalg.norm(x, axis=1).max()

        def start(sharpness: float) -> soft.Quantizer:
            pairs = zip(fitted, logit_encoders(model), strict=True)
            encoders = [logits.encoder(like, sharpness, farthest) for logits, like in pairs]
            return eqx.tree_at(logit_encoders, model, encoders)

        return start


def _has_settled(runs: list[np.ndarray]) -> bool:
    """Whenever the runs have doubled: whether the new ones did hardly better than those before."""
    count = len(runs)
    if count.bit_count() != 1 or sum(map(len, runs)) < 2 * _RUN_LENGTH or count == 1:
        return False
    recent, earlier = runs[count // 2 :], runs[count // 4 : count // 2]
    return np.concatenate(recent).mean() >= (1 - _SETTLED) * np.concatenate(earlier).mean()


def _sharpened(sharpness: float, loss_at: Callable[[float], float]) -> float:
    """Doubled for as long as that lowers the loss by a hundredth."""
    loss = loss_at(sharpness)
    while sharpness < _HARD and (sharper := loss_at(2 * sharpness)) < 0.99 * loss:
        sharpness, loss = 2 * sharpness, sharper
    return sharpness
