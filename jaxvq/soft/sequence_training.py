"""Training a `SequenceQuantizer` with an optimiser, on windows of its sequences."""

from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Float, PRNGKeyArray, PyTree

from .._core.fit import Report, check_no_progress, repeat
from .._core.ops import (
    Count,
    Draws,
    array_module,
    compiled,
    has_float64,
    host_generator,
    invalidated,
    is_traced,
    is_transforming,
    rounded_up,
    to_jax,
)
from .descent import DivergenceError, Watcher
from .sequence_quantizer import Cost, SequenceQuantizer, history_of
from .sequences import Sequences, Steps
from .steps import descend, initial_state, probe

_WINDOW = 64  # steps; no gradient reaches further back
_LONGEST_RUN = 100
_LEAST_PADDED = 2048  # steps
_POOL = 32  # batches' worth of steps, from which one run draws its windows


def train_on_sequences(
    model: SequenceQuantizer,
    given: Any,
    optimizer: optax.GradientTransformation,
    n_steps: int,
    batch_size: int | None,
    key: PRNGKeyArray,
    progress: Watcher | None,
) -> tuple[SequenceQuantizer, Cost]:
    """See `soft.train`."""
    sequences, draws = Sequences.of(given, model.allow_missing), Draws.of(key)
    settings = probe(optimizer, model, 1) if is_transforming() else None
    dataset = sequences.dataset(model.quantizer, (model, key, settings))
    check_no_progress(progress, dataset)
    batch_size = batch_size if batch_size and batch_size < len(dataset) else None
    is_pooled = batch_size is not None and not dataset.is_traced

    def run(state: tuple, done: Count, count: int) -> tuple[tuple, Report]:
        steps = whole
        if steps is None:  # a pool of one size, so that a new length compiles nothing
            size, rng = _POOL * max(batch_size or 0, 128), host_generator(draws.fork(done).key())
            steps = sequences.sample(size, rng).enter(start.quantizer, size)
        return _run(*state, optimizer, steps, batch_size, count, draws.fork(done))

    def watch(done: int, figures: np.ndarray) -> None:
        if not np.isfinite(figures).all():
            raise _divergence(done)
        if progress is not None:
            progress(done, history_of(figures))

    with dataset.computing(has_float64()):
        whole = None if is_pooled else sequences.enter(model.quantizer, _padded_size(sequences))
        whole, start = to_jax((whole, model))
        (model, _), figures, _ = repeat(
            run,
            (start, initial_state(optimizer, start)),
            dataset,
            n_steps,
            name="sequence descent",
            identity=lambda: (sequences.lengths, key, batch_size, probe(optimizer, start, n_steps)),
            run_length=min(n_steps, _LONGEST_RUN),
            watch=watch,
        )
        model = to_jax(model)
    xp, bits = array_module(figures), figures[:, -1]
    # A bit for each feature is four times the distortion.
    is_stable = xp.median(bits[-_LONGEST_RUN:]) <= bits[0] + 2 * dataset.n_features + 8
    if dataset.is_traced:
        model, figures = dataset.flag_bad_input(
            invalidated((model, figures), is_stable & xp.isfinite(bits[-1]))
        )
    elif not is_stable:
        raise _divergence(n_steps)
    return model, history_of(figures)


def _padded_size(sequences: Sequences) -> int | None:
    """One of a few, so that most new lengths compile nothing. A stack keeps its lanes."""
    if is_traced(sequences.rows) or len(sequences.shape or ()) == 2:
        return None
    return rounded_up(len(sequences.rows), per_doubling=4, least=_LEAST_PADDED)


class _Objective(NamedTuple):
    """The description length of one batch."""

    steps: Steps
    key: PRNGKeyArray

    def value(self, model: SequenceQuantizer) -> tuple[Float[Array, ""], Cost]:
        cost = model.cost_of(self.steps, self.key)
        return cost.bits, cost

    def value_and_gradient(self, model: SequenceQuantizer) -> tuple[tuple[Array, Cost], Any]:
        return eqx.filter_value_and_grad(self.value, has_aux=True)(model)

    def constrained(self, model: SequenceQuantizer) -> SequenceQuantizer:
        return model


@compiled
def _run(
    model: SequenceQuantizer,
    state: PyTree,
    optimizer: optax.GradientTransformation,
    steps: Steps,
    batch_size: int | None,
    count: int,
    draws: Draws,
) -> tuple[tuple, Report]:
    def objective_at(number: Array) -> _Objective:
        where, key = jax.random.split(draws.fork(number).key())
        return _Objective(_windows(steps, batch_size, where) if batch_size else steps, key)

    model, state, costs, finite = descend(model, state, optimizer, objective_at, jnp.arange(count))
    return (model, state), Report(invalidated(jnp.column_stack(costs), finite))


def _windows(steps: Steps, batch_size: int, key: PRNGKeyArray) -> Steps:
    """Every step is drawn equally often. A window's first has no link, and so costs no bits."""
    n_real = jnp.sum(steps.weight > 0)
    firsts = jax.random.randint(key, (-(-batch_size // _WINDOW), 1), 0, n_real)
    index = (firsts + jnp.arange(_WINDOW)) % n_real
    return jax.tree.map(lambda a: a.reshape(-1, *a.shape[2:])[index], steps)


def _divergence(done: int) -> DivergenceError:
    return DivergenceError(f"Training diverged within {done} steps. Lower the learning rate.")
