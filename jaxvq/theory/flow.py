"""The mean flow dw/dt = G(w), which an online rule follows as its steps fall."""

import math
from typing import Any, NamedTuple

import jax
import numpy as np
import scipy
from jaxtyping import Array, ArrayLike, Float

from .. import hard
from .._core.data import check_count, check_positive
from .._core.ops import AnyArray, cast_floats, compiled, control, matmul, on_host, to_host
from ..hard import Rule
from .distributions import Distribution, checked_inputs
from .tabulation import psi_table

_RECORDS = 200
_MOST_STEPS = 10**7
_JITTER = 1e-3  # of the whole path's size
_RETURN = 0.03  # of a loop's size: how near the path must come to where it was


class Flow(NamedTuple):
    """Where the prototypes are, from the start to the end.

    Attributes:
        times: Evenly spaced. An online step of size alpha takes a time alpha.
        path: The prototypes at each.
    """

    times: Float[np.ndarray, " times"]
    path: Float[np.ndarray, "times codes d"]

    @property
    def drift(self) -> float:
        """How far any prototype moved in the last quarter of the time. Near 0, it has settled."""
        late = self.path[-len(self.path) // 4 :]
        return float(np.linalg.norm(late - late[-1], axis=2).max())

    @property
    def period(self) -> float | None:
        """How long ago the path last passed its end, within 3% of the loop's size; or None."""
        back = (self.path[::-1] - self.path[-1]).reshape(len(self.path), -1)
        moves, farthest = np.diff(back, axis=0), np.maximum.accumulate(np.linalg.norm(back, axis=1))
        along = -np.sum(back[:-1] * moves, axis=1) / np.maximum(np.sum(moves**2, axis=1), 1e-300)
        miss = np.linalg.norm(back[:-1] + along.clip(0, 1)[:, None] * moves, axis=1)
        # A loop must span several records, or it is only the integrator's jitter.
        is_loop = np.linalg.norm(moves, axis=1) < farthest[:-1] / 2
        is_loop &= farthest[:-1] > _JITTER * np.ptp(self.path, axis=(0, 1)).max()
        returns = np.flatnonzero(is_loop & (along <= 1) & (miss < _RETURN * farthest[:-1]))
        if not returns.size:
            return None
        return float((returns[0] + max(along[returns[0]], 0)) * self.times[1])


class OnlineRuns(NamedTuple):
    """Runs of the online rule, beside the mean flow from the same start.

    Attributes:
        times: The sum of the steps taken so far.
        paths: Each run's prototypes at those times.
        flow: The flow's.
    """

    times: Float[np.ndarray, " times"]
    paths: Float[np.ndarray, "runs times codes d"]
    flow: Float[np.ndarray, "times codes d"]

    @property
    def gap(self) -> Float[np.ndarray, " times"]:
        """The root mean square distance of a run's prototype from the flow's."""
        return np.sqrt(np.sum((self.paths - self.flow) ** 2, axis=3).mean(axis=(0, 2)))


def mean_flow(
    rule: Rule,
    prototypes: Float[ArrayLike, "codes d"],
    distribution: Distribution,
    duration: float,
    *,
    step: float | None = None,
) -> Flow:
    """Follow dw/dt = G(w) by fourth-order Runge-Kutta steps, and record it at 201 times.

    G is a mean over fixed points: your rows, those of a `Box`, or 16,384 quantiles of a
    `PiecewiseConstant`. To check a result, halve the step and take more points.

    Args:
        rule: Any rule.
        prototypes: The start.
        distribution: A `PiecewiseConstant` density, a `Box` or rows.
        duration: How long to follow it. N prototypes of k-means on a line need about N^3.
        step: The longest step in time. By default it is 1 over the mean sum of psi at the start.
    """
    w, distribution = checked_inputs(prototypes, distribution)
    v, weight = distribution.points()
    total_psi = weight @ np.abs(psi_table(rule, w, v)).sum(axis=1)
    step = check_positive(1 / (total_psi or 1) if step is None else step, "step")
    between = math.ceil(check_positive(duration, "duration") / step / _RECORDS)
    if between * _RECORDS > _MOST_STEPS:
        raise ValueError(
            f"A duration of {duration:g} in steps of {step:.3g} takes over {_MOST_STEPS:,} of them."
        )
    with on_host(True, "cpu"):  # The steps are small and sequential, which suits a CPU.
        given: Any = w, v, weight, np.array(duration / _RECORDS / between), np.array(between)
        path = np.asarray(_follow(cast_floats(to_host(rule), np.float64), *given))
    if not np.isfinite(path).all():
        raise FloatingPointError("The flow left the finite numbers. Try a smaller step.")
    return Flow(np.linspace(0, duration, _RECORDS + 1), np.concatenate([w[None], path]))


def online_runs(
    rule: Rule,
    prototypes: Float[ArrayLike, "codes d"],
    distribution: Distribution,
    duration: float,
    *,
    steps: int = 100_000,
    runs: int = 16,
    seed: int = 0,
) -> OnlineRuns:
    """Run `hard.train_online` many times, with falling steps that add up to `duration`.

    Step k has a size in proportion to 1 / (1 + 9 k / steps), so the last is a tenth of the first.
    While the flow is stable, four times the steps halve the runs' `gap` from it.
    """
    w, distribution = checked_inputs(prototypes, distribution)
    steps, runs = check_count(steps, "steps"), check_count(runs, "runs")
    flow, every = mean_flow(rule, w, distribution, duration), -(-steps // _RECORDS)
    elapsed = np.cumsum(_falling(np.arange(steps), steps))
    first = duration / elapsed[-1]
    if first > 1:
        raise ValueError(f"The first step would be {first:.3g}, which is over 1. Take more steps.")
    with on_host(True, "cpu"):
        keys = jax.random.split(jax.random.key(seed), runs)
        given: Any = (
            cast_floats(to_host(rule), np.float64),
            w,
            *distribution.points(),
            np.array(first),
        )
        paths = np.array(_run_online(*given, keys, steps, every))
    recorded = np.arange(every, steps + every, every).clip(max=steps)
    times = first * np.append(0, elapsed[recorded - 1])
    return OnlineRuns(times, paths, scipy.interpolate.PchipInterpolator(*flow)(times))


@compiled
def _follow(
    rule: Rule, start: Array, v: Array, weight: Array, step: Array, between: Array
) -> Float[Array, "records codes d"]:
    origin = v[0]  # Summing offsets from a data point avoids cancellation far from zero.

    def update(w: Array) -> Array:
        pull = weight[:, None] * jax.vmap(rule.psi, (None, 0))(w, v)
        return matmul(pull.T, v - origin) - pull.sum(axis=0)[:, None] * (w - origin)

    def advance(_: Array, w: Array) -> Array:
        def stage(slope: Array, reach: Array) -> tuple[Array, Array]:
            slope = update(w + step * reach * slope)
            return slope, slope

        slopes = control.scan(stage, 0 * w, np.array([0, 0.5, 0.5, 1]))[1]
        return w + step / 6 * (slopes[0] + 2 * slopes[1] + 2 * slopes[2] + slopes[3])

    def record(w: Array, _: None) -> tuple[Array, Array]:
        w = control.fori_loop(0, between, advance, w)
        return w, w

    return control.scan(record, start, length=_RECORDS)[1]


@compiled
def _run_online(
    rule: Rule, w: Array, v: Array, weight: Array, first: Array, keys: Array, steps: int, every: int
) -> Float[AnyArray, "runs times codes d"]:
    def rate(step: Array) -> Array:
        return first * _falling(step, steps)

    options = {"steps": steps, "sample_weight": weight, "record_every": every}
    return jax.vmap(lambda key: hard.train_online(rule, w, v, rate, key=key, **options))(keys)


def _falling(step: AnyArray, steps: int) -> AnyArray:
    """The size of a step, as a share of the first."""
    return 1 / (1 + 9 * step / steps)
