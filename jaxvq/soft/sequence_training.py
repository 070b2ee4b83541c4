"""Training a `SequenceQuantizer`: by alternation, or by an optimiser."""

import dataclasses
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Float, PRNGKeyArray, PyTree

from .._core.fit import Report, check_no_progress, repeat
from .._core.ops import (
    AnyArray,
    Count,
    Draws,
    array_module,
    cast_floats,
    compiled,
    has_float64,
    invalidated,
    is_transforming,
    matmul,
    to_jax,
)
from .descent import DivergenceError, Watcher
from .markov import Links, MarkovPrior
from .sequence_quantizer import Cost, SequenceQuantizer
from .sequences import Sequences, Steps
from .stage import dataset_for
from .steps import descend, initial_state, probe

_WINDOW = 64  # steps; no gradient reaches further back
_LONGEST_RUN = 100


def alternate_on_sequences(
    model: SequenceQuantizer, given: Any, max_iter: int, tol: float, progress: Watcher | None
) -> tuple[SequenceQuantizer, Cost]:
    """See `soft.alternate`."""
    sequences = Sequences.of(given)
    dataset = dataset_for(model.quantizer, sequences.rows, other_inputs=model)
    check_no_progress(progress, dataset)
    with dataset.computing(has_float64()):
        steps, start = to_jax((sequences.enter(model.quantizer), model))
        (model, _, _), figures, _ = repeat(
            lambda state, *_: _round(*state, steps, np.asarray(tol)),
            (start, start, jnp.full(len(Cost._fields), jnp.inf, steps.x.dtype)),
            dataset,
            max_iter,
            name="sequence alternation",
            identity=lambda: (sequences.lengths, tol),
            may_converge=True,
            watch=progress and (lambda done, figures: progress(done, _history(figures))),
        )
        model, figures = dataset.flag_bad_input((to_jax(model), figures))
    return model, _history(figures)


@compiled
def best_for(
    model: SequenceQuantizer, p: Float[Array, "lanes steps codes"], steps: Steps
) -> SequenceQuantizer:
    """With the codes, prior and sigma that suit these probabilities of one event."""
    codes = model.quantizer.codes
    share = (p * steps.weight[..., None]).reshape(-1, len(codes))
    # Sums of differences lose nothing where the cells are small beside the spread.
    pull = matmul(share.T, steps.x.reshape(len(share), -1) - matmul(share, codes))
    mass = share.sum(axis=0)[:, None]
    quantizer = model.quantizer.with_codes(codes + pull / jnp.maximum(mass, 1))
    prior = MarkovPrior.counted(Links.of(p, steps))
    return dataclasses.replace(model, quantizer=quantizer, prior=prior).with_best_sigma(p, steps)


@compiled
def _round(
    kept: SequenceQuantizer, trial: SequenceQuantizer, last: Array, steps: Steps, tol: Array
) -> tuple[tuple, Report]:
    """From the best model so far, the next to try, and the first one's cost."""
    p = trial.fire(steps, None)
    figures = jnp.stack(trial.cost_of(p, steps))
    gain = last[-1] - figures[-1]
    # What the prior adds to its counts can cost a little, so a round may have to be undone.
    kept, figures = jax.tree.map(
        lambda old, new: jnp.where(gain < 0, old, new), (kept, last), (trial, figures)
    )
    return (kept, best_for(trial, p, steps), figures), Report(figures[None], ~(gain > tol))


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
    sequences, draws = Sequences.of(given), Draws.of(key)
    settings = probe(optimizer, model, 1) if is_transforming() else None
    dataset = dataset_for(model.quantizer, sequences.rows, other_inputs=(model, key, settings))
    check_no_progress(progress, dataset)
    batch_size = batch_size if batch_size and batch_size < len(dataset) else None

    def run(state: tuple, done: Count, count: int) -> tuple[tuple, Report]:
        return _run(*state, optimizer, steps, batch_size, count, draws.fork(done))

    def watch(done: int, figures: np.ndarray) -> None:
        if not np.isfinite(figures).all():
            raise _divergence(done)
        if progress is not None:
            progress(done, _history(figures))

    with dataset.computing(has_float64()):
        steps, start = to_jax((sequences.enter(model.quantizer), model))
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
    return model, _history(figures)


class _Objective(NamedTuple):
    """The description length of one batch."""

    steps: Steps
    key: PRNGKeyArray

    def value(self, model: SequenceQuantizer) -> tuple[Float[Array, ""], Cost]:
        cost = model.cost_of(model.fire(self.steps, self.key), self.steps)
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
    return Steps(*(a.reshape(-1, *a.shape[2:])[index] for a in steps))


def _history(figures: Float[AnyArray, "steps 4"]) -> Cost:
    return Cost(*cast_floats(figures, float).T)


def _divergence(done: int) -> DivergenceError:
    return DivergenceError(f"Training diverged within {done} steps. Lower the learning rate.")
