"""A learner says what to sum over the rows, and how to update. `learn` does everything else."""

import abc
from collections.abc import Callable
from typing import Any, ClassVar, TypeVar

import equinox as eqx
import jax
import numpy as np
from jaxtyping import ArrayLike, Float, PyTree

from ..data import Dataset, check_count
from ..ops import AnyArray, Chunk, Count, compiled
from .repeat import Outcome, Report, check_no_progress, repeat
from .sweeps import sum_tables

Learner = TypeVar("Learner", bound="AbstractLearner")


class AbstractLearner(eqx.Module):
    """Its state is the codebook, unless it overrides `first_state`, `sweep` and `result` too.

    Attributes:
        name: Of its entry in a checkpoint.
    """

    name: ClassVar[str]

    def summarise(self, state: PyTree, chunk: Chunk) -> Any:
        """Any pytree of sums over one chunk, in which each row counts by `chunk.weight`."""
        raise NotImplementedError("A learner needs `summarise`, or a `sweep` of its own.")

    @abc.abstractmethod
    def update(self, state: PyTree, sums: PyTree) -> tuple[Any, Report]:
        """The next state, from the sums over all the rows."""

    def first_state(self, start: Any, dataset: Dataset) -> Any:
        return dataset.site.enter(dataset.checked_codes(start, "prototypes"))

    def sweep(self, state: PyTree, dataset: Dataset) -> Any:
        return sum_tables(_summarise, (self, state), dataset, len(state))

    def result(self, state: PyTree, dataset: Dataset) -> Any:
        return dataset.site.leave(state)

    def sums_in_numpy(self) -> bool:
        """Whether `sweep` uses a CPU's kernel directly, so that no pass can be queued ahead."""
        return False

    def updates_in_numpy(self, start: Any) -> bool:
        """Whether `update` can then run in NumPy too, and would end before a program started."""
        return False


def learn(
    learner: Learner,
    start: Float[ArrayLike, "codes d"],
    x: Float[ArrayLike, "rows d"] | Dataset,
    max_iter: int,
    *,
    sample_weight: Float[ArrayLike, " rows"] | None = None,
    progress: Callable[[int, np.ndarray], None] | None = None,
    schedule: Callable[[Learner, Any, Any], Learner] = lambda learner, *_: learner,
    identity: Callable[[], Any] | None = None,
) -> Outcome:
    """Sum and update until the learner reports that it has converged.

    Args:
        learner: Its fields may be traced.
        start: The first codebook.
        x: The rows, in any container.
        max_iter: The most passes.
        sample_weight: One weight per row.
        progress: Called after each pass with the passes done and that pass's figures.
        schedule: From the learner, its state and the passes done, to the learner for this pass.
        identity: Gives what tells this fit's checkpoint from another's. The default, the learner
            itself, does not cover a `schedule`.

    Returns:
        The learner's result, the figures of each pass, and whether it converged.
    """
    dataset = Dataset.of(x, sample_weight, other_inputs=(learner, start))
    check_no_progress(progress, dataset)

    def step(state: PyTree, done: Count, _: int) -> tuple[Any, Report]:
        now = schedule(placed, state, done)
        return update(now, state, now.sweep(state, dataset))

    with dataset.computing():
        state, placed, update = learner.first_state(start, dataset), learner, type(learner).update
        is_direct = dataset.placement.is_direct and learner.sums_in_numpy()
        if not (is_direct and learner.updates_in_numpy(start)):
            placed, update = dataset.placement.replicate(learner), _update
        outcome = repeat(
            step,
            state,
            dataset,
            check_count(max_iter, "max_iter"),
            name=learner.name,
            identity=identity or (lambda: learner),
            may_converge=True,
            is_direct=is_direct,
            watch=progress,
        )
        codebook: AnyArray = learner.result(outcome.state, dataset)
    if not (dataset.is_traced or np.isfinite(codebook).all()):
        raise FloatingPointError(
            "The prototypes are no longer finite. Check any psi or update of your own."
        )
    return dataset.flag_bad_input(outcome._replace(state=codebook), jax.tree.leaves(state)[0])


def _summarise(given: tuple[AbstractLearner, Any], chunk: Chunk) -> Any:
    return given[0].summarise(given[1], chunk)


@compiled
def _update(learner: AbstractLearner, state: PyTree, sums: PyTree) -> tuple[Any, Report]:
    after, report = learner.update(state, sums)
    # The sums are in the widest float, which must not spread to the state.
    return jax.tree.map(lambda new, old: new.astype(old.dtype), after, state), report
