"""The one loop behind every learner.

A learner is a step. Under a trace the step becomes the body of a `lax.scan` or `lax.while_loop`.
On the host a Python loop calls it, and can then stream rows, report progress and checkpoint.
"""

import collections
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Bool, Float, PyTree

from .. import ops
from ..data import Dataset, blocks, check_hosts_agree
from ..ops import AnyArray, Count, control
from .journal import Loop


class Report(NamedTuple):
    """What a step tells the loop: a line of figures for each step taken, and whether to stop."""

    figures: Float[AnyArray, "steps figures"]
    converged: Bool[AnyArray, ""] | bool = False


class Outcome(NamedTuple):
    """The last state, and every step's figures. Under a trace, those of steps not taken are NaN."""

    state: Any
    figures: Float[AnyArray, "steps figures"]
    converged: Any


Step = Callable[[Any, Any, int], tuple[Any, Report]]
"""From the state, the steps done and the number to take now, to the next state."""


def repeat(
    step: Step,
    state: PyTree,
    dataset: Dataset,
    steps: int,
    *,
    name: str,
    identity: Callable[[], Any],
    run_length: int = 1,
    may_converge: bool = False,
    watch: Callable[[int, np.ndarray], None] | None = None,
    until: Callable[[list[np.ndarray]], bool] | None = None,
    is_direct: bool = False,
) -> Outcome:
    """Take `steps` steps, `run_length` at a time.

    Args:
        step: It must not branch on the steps done, which may be traced.
        state: Any pytree. The step keeps its shapes and types.
        dataset: The rows that the step reads.
        steps: The most steps.
        name: Of the loop's entry in a checkpoint.
        identity: Gives whatever, beside the rows, fixes the loop's course.
        run_length: The steps in one call of `step`.
        may_converge: Whether a report can end the loop, which then takes one step a call.
        watch: Called on the host after each run, with the steps done and the run's figures.
        until: Asked on the host, with the figures of each run so far, whether to stop.
        is_direct: Whether the step works on NumPy arrays, and so has finished when it returns.
    """
    if dataset.is_traced:
        traced = _until_converged if may_converge else _scan
        return _with_notes(traced, step, state, dataset, steps, run_length)

    first_state = state
    place = (lambda tree: tree) if is_direct else dataset.placement.replicate

    def whole_identity() -> Any:
        return ops.split(first_state)[0], identity(), dataset.signature, steps

    loop = Loop(name, place(state), whole_identity)
    check_hosts_agree(lambda: (whole_identity(), loop.done))
    state, pending = place(loop.state), collections.deque()
    runs = blocks(steps - (first := loop.done), run_length)
    while loop.done < steps and not loop.converged and not (until and until(loop.history)):
        # The device is given its next run before the host waits to hear about the last.
        while len(pending) < (1 if is_direct else 2) and (run := next(runs, None)):
            state, report = step(state, first + run.start, run.stop - run.start)
            pending.append((state, report))
        reached, report = pending.popleft()
        if not report.figures.size:  # reading any figures would wait anyway
            jax.block_until_ready(reached)
        loop.keep(reached, np.asarray(report.figures), bool(report.converged))
        if watch is not None:
            watch(loop.done, loop.history[-1])
    return Outcome(loop.state, np.concatenate(loop.history), loop.converged)


def check_no_progress(progress: Callable | None, dataset: Dataset) -> None:
    if progress is not None and dataset.is_traced:
        raise TypeError("progress cannot be called under jit or vmap. Leave it out.")


def _with_notes(
    loop: Callable[..., Outcome], step: Step, state: PyTree, dataset: Dataset, *counts: int
) -> Outcome:
    """Run a traced loop on the state's arrays and the dataset's notes, which each pass renews."""
    (arrays, skeleton), placement = ops.split(state), dataset.placement

    def on_arrays(carry: tuple, done: Count, count: int) -> tuple[tuple, Report]:
        placement.notes = dict(carry[1])
        state, report = step(skeleton.fill(carry[0]), done, count)
        return (ops.split(state)[0], placement.notes), report

    arrays = control.varying_like(arrays, dataset.reader.rows)
    outcome = loop(on_arrays, (arrays, placement.notes), *counts)
    arrays, placement.notes = outcome.state
    return outcome._replace(state=skeleton.fill(arrays))


def _scan(step: Step, state: PyTree, steps: int, run_length: int) -> Outcome:
    runs, rest = divmod(steps, run_length)
    starts = run_length * jnp.arange(runs, dtype=jnp.int32)
    state, reports = control.scan(lambda state, done: step(state, done, run_length), state, starts)
    figures = reports.figures.reshape(steps - rest, reports.figures.shape[2])
    if rest:
        state, report = step(state, jnp.int32(steps - rest), rest)
        figures = jnp.concatenate([figures, report.figures])
    return Outcome(state, figures, jnp.array(False))


def _until_converged(step: Step, state: PyTree, steps: int, _: int) -> Outcome:
    def advance(carry: Any) -> tuple[Any, Outcome]:
        done, (state, figures, _) = carry
        state, report = step(state, done, 1)
        converged = jnp.asarray(report.converged)
        return done + 1, Outcome(state, figures.at[done].set(report.figures[0]), converged)

    done = jnp.int32(0)
    line = jax.eval_shape(lambda: step(state, done, 1)[1].figures)
    first = Outcome(state, jnp.full((steps, line.shape[1]), jnp.nan, line.dtype), jnp.array(False))
    return control.while_loop(lambda c: (c[0] < steps) & ~c[1].converged, advance, (done, first))[1]
