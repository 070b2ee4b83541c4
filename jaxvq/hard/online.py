"""The online form of any rule: one datum, one step."""

from collections.abc import Callable, Mapping

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, Int, PRNGKeyArray

from .._core.data import Dataset, Frame, Units, check_count
from .._core.ops import AnyArray, array_module, cast_floats, compiled, control
from .rule import AbstractUnitFreeRule, Rule, check_rule
from .schedules import Rebuild, Schedule, check_rebuild, sample, with_graph, with_settings
from .stream import Run, follow, run_length, standard_units, where_quickest


def step(
    rule: Rule, prototypes: Float[Array, "codes d"], v: Float[Array, " d"], rate: ArrayLike
) -> Float[Array, "codes d"]:
    r"""$w_p + \alpha \psi_p (v - w_p)$: a pure function, for loops of your own."""
    return prototypes + (rate * rule.psi(prototypes, v))[:, None] * (v - prototypes)


def train_online(
    rule: Rule,
    prototypes: Float[ArrayLike, "codes d"],
    x: Float[ArrayLike, "rows d"] | Dataset,
    learning_rate: Schedule | float | None = None,
    *,
    steps: int,
    key: PRNGKeyArray,
    schedules: Mapping[str, Schedule] | None = None,
    rebuild: Rebuild | None = None,
    rebuild_every: int = 500,
    metric: str = "euclidean",
    sample_weight: Float[ArrayLike, " rows"] | None = None,
    progress: Callable[[int], None] | None = None,
    record_every: int | None = None,
) -> Float[AnyArray, "*records codes d"]:
    """Take `steps` steps, in runs that are each one `lax.scan`.

    A rule of your own sees the data as it is, in float64. It works under `jit` and `vmap`,
    without `rebuild` and `progress`, and then in the precision that JAX is set to.

    Args:
        rule: Any rule.
        prototypes: The start.
        x: The rows, visited in shuffled passes.
        learning_rate: A number or an optax schedule. With None each prototype is the running mean
            of what drew it, weighted by psi, as in MacQueen's k-means.
        steps: The number of steps.
        key: Seeds the order of the rows.
        schedules: For fields of the rule, by step: `{"width": hard.decay(3, 0.5, steps)}`.
        rebuild: Makes the rule's graph afresh from the prototypes.
        rebuild_every: The steps between those graphs.
        metric: "euclidean", or "cosine", which scales rows and prototypes to unit length.
        sample_weight: Rows are drawn in proportion to these.
        progress: Called after each run with the steps done.
        record_every: Return the trajectory: the prototypes at the start, after every so many
            steps, and at the end.
    """
    schedules = dict(schedules or {})
    rate = 1 if learning_rate is None else learning_rate
    first = [
        sample(s, np.arange(1), name) for name, s in {"learning_rate": rate, **schedules}.items()
    ]
    dataset = Dataset.of(x, sample_weight, metric, other_inputs=(rule, prototypes, key, first))
    prototypes = dataset.checked_codes(prototypes, "prototypes")
    check_rule(rule, prototypes)
    check_rebuild(rebuild, dataset)
    length = run_length(dataset) if rebuild is None else check_count(rebuild_every, "rebuild_every")
    every = None if record_every is None else check_count(record_every, "record_every")
    dataset = where_quickest(dataset, len(prototypes))
    if isinstance(rule, AbstractUnitFreeRule):
        units = standard_units(dataset)
    else:
        dtype = jnp.result_type(float) if dataset.is_traced else np.float64
        units = dataset.units(dtype, Frame(0.0, 1.0))

    def advance(rule: Rule, state: tuple, run: Run) -> tuple:
        if rebuild is not None:
            rule = cast_floats(
                with_graph(rule, rebuild(np.asarray(units.leave(state[0])))), units.dtype
            )
        rates = sample(rate, run.step, "learning_rate") * run.live
        settings = {name: sample(s, run.step, name) for name, s in schedules.items()}
        slots = None if every is None else run.step // every - run.step[0] // every
        given = cast_floats((rates, settings), units.dtype)
        return _run(rule, state, run, *given, slots, units, bool(dataset.gaps))

    start = units.enter(prototypes)
    mass = np.zeros(len(start), units.dtype) if learning_rate is None else None
    records = None if every is None else np.zeros((length // every + 2, *start.shape), units.dtype)
    (codes, *_), kept, _ = follow(
        advance,
        rule,
        lambda _: (start, mass, records),
        dataset,
        units,
        steps=steps,
        key=key,
        settings=(learning_rate, schedules, rebuild, every),
        schedules=[rate, *schedules.values()],
        progress=progress,
        length=length,
        record=lambda state: state[2],
    )
    if every is not None:
        codes = _trajectory(start, kept, steps, length, every)
    codes = units.leave(codes)
    if not (dataset.is_traced or np.isfinite(codes).all()):
        raise FloatingPointError(
            "Training diverged. Keep psi finite, and the learning rate times psi below 2."
        )
    return dataset.flag_bad_input(codes, prototypes)


def _trajectory(
    start: Float[AnyArray, "codes d"], kept: AnyArray, steps: int, length: int, every: int
) -> Float[AnyArray, "records codes d"]:
    """From each run's records. A record is complete in the run that takes its last step."""
    record = np.arange(-(-steps // every))
    run = (np.minimum((record + 1) * every, steps) - 1) // length
    later = kept.reshape(len(kept), -1, *start.shape)[run, record - run * length // every]
    return array_module(start, later).concatenate([start[None], later])


@compiled
def _run(
    rule: Rule,
    start: tuple[Float[Array, "codes d"], Float[Array, " codes"] | None, Array | None],
    run: Run,
    rates: Float[Array, " steps"],
    settings: dict[str, Array],
    slots: Int[Array, " steps"] | None,
    units: Units,
    gaps: bool,
) -> tuple[Array, Array | None, Array | None]:
    def one(carry: tuple, given: tuple) -> tuple[tuple, None]:
        (prototypes, mass, records), (v, rate, values, slot) = carry, given
        now = with_settings(rule, values)
        if mass is not None:
            mass = mass + rate * now.psi(prototypes, v)
            rate = rate / jnp.where(mass > 0, mass, 1)
        if gaps:  # with the missing features zeroed on both sides, any rule ignores them
            present = ~jnp.isnan(v)
            moved = step(now, prototypes * present, jnp.where(present, v, 0), rate)
            moved = jnp.where(present, moved, prototypes)
        else:
            moved = units.project(step(now, prototypes, v, rate))
        return (moved, mass, None if records is None else records.at[slot].set(moved)), None

    return control.scan(one, start, (run.batches.rows(), rates, settings, slots), unroll=4)[0]
