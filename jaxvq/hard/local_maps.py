"""Function approximation by local linear maps, with prototypes that go where the error is."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, PRNGKeyArray

from .._core.data import Dataset, Frame, as_matrix, check_finite, check_untraced, small_blocks
from .._core.fit import nearest_codes
from .._core.ops import AnyArray, cast_floats, compiled, to_host
from .kohonen import RecruitingKohonenRule
from .neural_gas import RecruitingNeuralGasRule
from .online import step
from .rule import distances_from, setting
from .schedules import Schedule, sample, with_settings
from .stream import Run, follow, standard_units, where_quickest

RecruitingRule = RecruitingNeuralGasRule | RecruitingKohonenRule

_ERROR_RATE = 0.05
_PENALTIES = np.array([np.inf, 100, 10, 1, 0.1])  # in rows of the cell


class LocalMaps(NamedTuple):
    """Prototype p predicts `offsets[p] + slopes[p] @ (v - prototypes[p])` for the rows it wins."""

    prototypes: Float[AnyArray, "codes d"]
    offsets: Float[AnyArray, "codes outputs"]
    slopes: Float[AnyArray, "codes outputs d"]

    def predict(self, x: Float[ArrayLike, "rows d"] | Dataset) -> Float[np.ndarray, "rows outputs"]:
        """Each row's value under the map of its nearest prototype, in float64."""
        dataset = _on_host(x)
        winners = self._winners(dataset)
        prototypes, offsets, slopes = (np.asarray(a, np.float64) for a in self)
        values = offsets[winners]
        for where in small_blocks((len(dataset), dataset.n_features)):
            own = winners[where]
            apart = _rows(dataset, np.arange(where.start, where.stop)) - prototypes[own]
            for output in range(values.shape[1]):
                values[where, output] += np.einsum("ij,ij->i", slopes[own, output], apart)
        return values

    def refined(
        self,
        x: Float[ArrayLike, "rows d"] | Dataset,
        y: Float[ArrayLike, "rows outputs"],
        sample_weight: Float[ArrayLike, " rows"] | None = None,
    ) -> "LocalMaps":
        """Each map corrected by least squares on the rows of its cell, as far as they support it.

        Single steps learn a slope the more slowly the smaller its cell is, and recruiting makes
        the cells small just where slopes matter.
        """
        dataset = _on_host(x, sample_weight)
        residuals = _targets(y, dataset) - self.predict(dataset)
        winners = self._winners(dataset)
        weight = np.asarray(dataset.weights())
        prototypes, offsets, slopes = (np.array(a, np.float64) for a in self)
        for code in np.unique(winners[weight > 0]):
            own = np.flatnonzero((winners == code) & (weight > 0))
            apart, root = _rows(dataset, own) - prototypes[code], np.sqrt(weight[own])[:, None]
            apart -= (centre := np.average(apart, axis=0, weights=weight[own]))
            radius = np.sqrt(np.average(np.sum(apart**2, axis=1), weights=weight[own]))
            # Equal rows differ from their mean by rounding alone, and tell nothing of the slope.
            radius = radius if np.ptp(apart, axis=0).any() else np.inf
            design = np.column_stack([np.ones(len(own)), apart / radius])
            change = _ridge(root * design, root * residuals[own])
            offsets[code] += change[0] - centre @ change[1:] / radius
            slopes[code] += change[1:].T / radius
        return LocalMaps(prototypes, offsets, slopes)

    def _winners(self, dataset: Dataset) -> np.ndarray:
        return nearest_codes(dataset, dataset.checked_codes(self.prototypes, "prototypes"))[0][:, 0]


def train_local_maps(
    rule: RecruitingRule,
    prototypes: Float[ArrayLike, "codes d"],
    x: Float[ArrayLike, "rows d"] | Dataset,
    y: Float[ArrayLike, "rows outputs"],
    *,
    learning_rate: Schedule | float,
    map_rate: Schedule | float,
    width: Schedule | float,
    steps: int,
    key: PRNGKeyArray,
    recruit: bool = True,
    sample_weight: Float[ArrayLike, " rows"] | None = None,
    progress: Callable[[int], None] | None = None,
) -> LocalMaps:
    r"""Learn prototypes and their maps together, one pair (v, target) per step.

    With $r_p$ the residual of map p and $h_p$ the plain rule's weight, $o_p \mathrel{+}= \beta h_p
    r_p$ and $A_p \mathrel{+}= \beta h_p r_p (v - w_p)^T$, shortened where that would overshoot the
    target. Each prototype keeps a running mean of $|r|^2$ over its wins. That mean, as a share of
    the largest, is its factor in the gas, and scales its width in the map. Both x and y are
    centred and scaled to a total variance of 1 for this.

    Args:
        rule: A `RecruitingNeuralGasRule` or `RecruitingKohonenRule`. Training sets its factors and
            widths.
        prototypes: The start.
        x: The inputs, visited in shuffled passes.
        y: Their targets.
        learning_rate: The prototypes' rate: like the next two, a number or an optax schedule.
        map_rate: $\beta$.
        width: The width of the plain rule.
        steps: The number of steps.
        key: Seeds the order of the rows.
        recruit: With False all errors count as equal, which gives the plain rule.
        sample_weight: Rows are drawn in proportion to these.
        progress: Called after each run with the steps done.
    """
    if not isinstance(rule, RecruitingRule):
        raise ValueError(f"Expected one of the two recruiting rules, got {type(rule).__name__}.")
    dataset = _on_host(x, sample_weight)
    prototypes, y = dataset.checked_codes(prototypes, "prototypes"), _targets(y, dataset)
    inputs, outputs = standard_units(dataset), Dataset.trusted(y, dataset.weight).frame
    rows, dtype = _rows(dataset, np.arange(len(dataset))), inputs.dtype
    pairs = Dataset.trusted(
        np.hstack([inputs.enter(rows), outputs.enter(y, dtype)]), dataset.weight
    )
    pairs = where_quickest(pairs, len(prototypes))
    schedules = {"learning_rate": learning_rate, "map_rate": map_rate, "width": width}

    def advance(rule: RecruitingRule, state: _State, run: Run) -> _State:
        now = {name: sample(s, run.step, name) for name, s in schedules.items()}
        setting(now["learning_rate"], "learning_rate", most=1)
        now["learning_rate"] = now["learning_rate"] * run.live
        now["map_rate"] = now["map_rate"] * run.live
        now["error_rate"] = np.full(len(run.step), _ERROR_RATE * recruit)
        return _run(rule, state, run, cast_floats(now, dtype))

    slopes = np.zeros((len(prototypes), y.shape[1], dataset.n_features), dtype)
    first = LocalMaps(inputs.enter(prototypes), slopes[..., 0], slopes)
    state, *_ = follow(
        advance,
        rule,
        lambda _: (first, np.ones(len(prototypes), dtype)),
        pairs,
        pairs.units(dtype, Frame(0.0, 1.0)),
        steps=steps,
        key=key,
        settings=(schedules, recruit),
        schedules=list(schedules.values()),
        progress=progress,
    )
    maps, gain = state[0], outputs.scale.value / inputs.frame.scale.value
    slopes = np.asarray(maps.slopes, np.float64) * gain
    return LocalMaps(inputs.leave(maps.prototypes), outputs.leave(maps.offsets), slopes)


def _on_host(x: ArrayLike | Dataset, sample_weight: ArrayLike | None = None) -> Dataset:
    check_untraced("Training or applying local maps", "hard.train_online and jaxvq.nearest", x)
    return Dataset.of(x, sample_weight)


def _rows(dataset: Dataset, index: np.ndarray) -> Float[np.ndarray, "rows d"]:
    return to_host(dataset.take(index))


def _targets(y: ArrayLike, dataset: Dataset) -> Float[np.ndarray, "rows outputs"]:
    check_finite(y := np.asarray(as_matrix(y, "y")), "y")
    if len(y) != len(dataset):
        raise ValueError(f"x has {len(dataset)} rows, but y has {len(y)}.")
    return y


def _ridge(
    design: Float[np.ndarray, "rows terms"], targets: Float[np.ndarray, "rows outputs"]
) -> Float[np.ndarray, "terms outputs"]:
    """Ridge regression, with the penalty that best predicts each row from the others."""
    left, singular, right = np.linalg.svd(design, full_matrices=False)
    projected = left.T @ targets

    def left_out_error(penalty: float) -> float:
        kept = singular**2 / (singular**2 + penalty)
        misses = targets - (left * kept) @ projected
        return np.sum((misses / (1 - left**2 @ kept)[:, None]) ** 2)

    penalty = min(_PENALTIES, key=left_out_error)
    return (right.T * (singular / (singular**2 + penalty))) @ projected


_State = tuple[LocalMaps, Float[Any, " codes"]]


@compiled
def _run(rule: RecruitingRule, state: _State, run: Run, settings: Mapping[str, Array]) -> _State:
    def one(state: _State, given: tuple) -> tuple[_State, None]:
        ((prototypes, offsets, slopes), errors), (pair, now) = state, given
        prototypes = jnp.asarray(prototypes)
        v, target = jnp.split(pair, [prototypes.shape[1]])
        distances, apart = distances_from(prototypes, v), (v - prototypes)[:, None]
        residuals = target - offsets - jnp.sum(slopes * apart, axis=2)
        plain = _with_need(rule, jnp.ones_like(errors), now["width"]).psi(prototypes, v)
        # A gain of 1 / (1 + distance) would fit this pair exactly; beyond it far rows diverge.
        change = jnp.minimum(now["map_rate"] * plain, 1 / (1 + distances))[:, None] * residuals
        wins = jnp.arange(len(errors)) == jnp.argmin(distances)
        errors += wins * now["error_rate"] * (jnp.sum(residuals**2, axis=1) - errors)
        need = jnp.where(errors.max() > 0, errors / errors.max(), 1)
        moved = step(_with_need(rule, need, now["width"]), prototypes, v, now["learning_rate"])
        maps = LocalMaps(moved, offsets + change, slopes + change[..., None] * apart)
        return (maps, errors), None

    return jax.lax.scan(one, state, (run.batches.rows(), settings))[0]


def _with_need(
    rule: RecruitingRule, need: Float[Array, " codes"], width: Float[Array, ""]
) -> RecruitingRule:
    if isinstance(rule, RecruitingKohonenRule):
        return with_settings(rule, {"widths": width * need})
    return with_settings(rule, {"factors": need, "width": width})
