"""Gradient training of encoder and codebook together, with any optax optimiser."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, ArrayLike, Float, PRNGKeyArray

from .._core.data import Scalar, check_count, check_events, check_untraced
from .._core.fit import check_no_progress
from .._core.ops import (
    AnyArray,
    Chunk,
    array_module,
    compiled,
    is_traced,
    is_transforming,
    take_rows,
    to_host,
)
from .batches import REVIVAL_ROWS, Given, batches_of, gives_batches
from .chain import layers_of
from .descent import Plan, Watcher, follow, revived
from .loss import checked_events, checked_rate
from .sequence_quantizer import SequenceQuantizer
from .sequence_training import train_on_sequences
from .stage import AbstractModel, check_static, dataset_for
from .steps import StepInputs, TrainState, check_optimizer, probe, run_steps

Schedule = Callable[[Any], Any]

Model = TypeVar("Model", bound=AbstractModel | SequenceQuantizer)


def step(
    model: AbstractModel,
    state: TrainState,
    x: Float[ArrayLike, "*batch d"],
    optimizer: optax.GradientTransformation,
    *,
    sample_weight: Float[ArrayLike, "*batch"] | None = None,
    n_events: Scalar | None = None,
    rate: Scalar = 0.0,
    reseed: Any = True,
    key: PRNGKeyArray | None = None,
) -> tuple[Any, TrainState, Array]:
    """One of `train`'s updates, for a loop of your own. It works under `jit`, `scan` and `vmap`.

    Beside the optimiser's move, it revives dead codes and keeps codes on the metric's surface.

    Args:
        model: A `Quantizer` or `Chain`.
        state: From `soft.TrainState.init(model, optimizer)`, or from the last step.
        x: The batch.
        optimizer: Any optax optimiser.
        sample_weight, n_events, rate, key: As for `loss`.
        reseed: Whether to revive codes, which may be traced. None is revived if `rate` is above 0.

    Returns:
        The model, the state, and D1 + D2 of the batch before the update. That is NaN once a weight
        is no longer finite.
    """
    check_static(model, "soft.step")
    check_optimizer(optimizer)
    if not isinstance(state, TrainState):
        raise TypeError(
            "Expected the state from soft.TrainState.init(model, optimizer) as the second "
            f"argument, got a {type(state).__name__}."
        )
    batch, price = model.enter_batch(x, sample_weight), checked_rate(model, rate)
    events, rates = (a if a is None else a[None] for a in (checked_events(model, n_events), price))
    inputs = StepInputs(None, events, rates, key)
    try:
        model, state, terms = run_steps(model, state, optimizer, batch, 1, len(batch.x), inputs)
    except (TypeError, ValueError) as error:
        error.add_note("Is the state from soft.TrainState.init with this model and this optimiser?")
        raise
    is_due = reseed if price is None else reseed & (price == 0)
    model, state = revived(model, state, is_due, lambda: _real_rows(batch))
    return model, state, _in_users_units(model, terms)


@compiled
def _in_users_units(model: AbstractModel, terms: Float[Array, "1 _"]) -> Array:
    return (terms[0, 0] + terms[0, 1]) * model.frame.scale.astype(terms.dtype) ** 2


@compiled
def _real_rows(batch: Chunk) -> Float[Array, "rows d"]:
    """Not too many, and with the heaviest in place of any that has no weight."""
    index = jnp.arange(0, len(batch.x), -(-len(batch.x) // REVIVAL_ROWS))
    if batch.weight is not None:
        index = jnp.where(take_rows(batch.weight, index) > 0, index, batch.weight.argmax())
    return take_rows(batch.x, index)


def train(
    model: Model,
    x: Any,
    optimizer: optax.GradientTransformation,
    *,
    steps: int,
    batch_size: int | None = None,
    key: PRNGKeyArray,
    sample_weight: Float[ArrayLike, " rows"] | None = None,
    n_events: Scalar | Schedule | None = None,
    rate: Scalar | Schedule = 0.0,
    reseed: bool = True,
    progress: Watcher | None = None,
) -> tuple[Model, Any]:
    """Minimise `loss` by repeating `step`, in runs that are each one `lax.scan`.

    The optimiser sees each code's own units, so its settings mean the same for any data. It works
    under `jit` and `vmap`, where a run that blows up gives a model of NaN. Each device takes a
    share of every batch. Beside the model it gives a `History`.

    A `SequenceQuantizer` is trained on its description length, on one device, and its history is a
    `Cost`. Its batches are whole windows of 64 steps. It takes no weights, `n_events` or `rate`,
    and revives no code.

    Args:
        model: A `Quantizer`, `Chain` or `SequenceQuantizer`.
        x: The rows, or the sequences. Or, outside `jit`, an iterable whose items are each a batch
            or a pair of a batch and its weights. Training ends early if it runs out.
        optimizer: Any optax optimiser. Line searches, as in `optax.lbfgs()`, are given the loss.
        steps: The number of updates.
        batch_size: Rows drawn for each step. None, or the row count or more, takes them all.
        key: Seeds the batches, and an encoder that takes a key.
        sample_weight: One weight per row.
        n_events: The n to train with, in place of the model's own, which it keeps. It may be a
            function of the step's number, such as an optax schedule.
        rate: The price of a bit, or its schedule; see `loss`. It makes some codes die, so none is
            reseeded.
        reseed: Revive codes that fire for no row, during the first three quarters of the steps.
            A fit that is differentiated does so only for a `plain()` model.
        progress: Called after each run with the steps done and that run's history.

    Raises:
        DivergenceError: If the loss or a weight stops being finite, or the loss explodes.
    """
    steps = check_count(steps, "steps")
    batch_size = None if batch_size is None else check_count(batch_size, "batch_size")
    check_optimizer(optimizer)
    if isinstance(model, SequenceQuantizer):
        if sample_weight is not None or n_events is not None or is_traced(rate) or rate:
            raise ValueError(
                "A SequenceQuantizer takes no sample_weight, n_events or rate. Its sigma sets the "
                "price of a bit."
            )
        return cast(Any, train_on_sequences(model, x, optimizer, steps, batch_size, key, progress))
    events_at = _by_step(n_events, steps, lambda n: None if n is None else check_events(n))
    rate_at = _by_step(rate, steps, lambda rate: checked_rate(model, rate))
    n = layers_of(model)[-1].n_events if events_at is None else events_at
    if rate_at is not None and not is_traced(n, rate_at) and np.any(np.isinf(n) & (rate_at > 0)):
        raise ValueError("Infinitely many events take infinitely many bits, so rate must be 0.")
    state = TrainState.init(model, optimizer)
    if gives_batches(x):
        check_untraced("soft.train on an iterator", "soft.step", model, key, state)
        if batch_size is not None or sample_weight is not None:
            raise ValueError(
                "An iterator gives its own batches, so leave out batch_size and sample_weight. "
                "For weights, let it give pairs of (rows, weights)."
            )
        batches = Given(iter(x), model, steps)
    else:
        settings = probe(optimizer, model, 1) if is_transforming() else None
        dataset = dataset_for(
            model, x, sample_weight, other_inputs=(key, state, settings, events_at, rate_at)
        )
        check_no_progress(progress, dataset)
        batches = batches_of(dataset, model, batch_size, steps)
    plan = Plan(optimizer, steps, key, reseed, events_at, rate_at)
    return follow(plan, model, state, batches, progress)[:2]


def _by_step(setting: Any, steps: int, check: Callable) -> Float[AnyArray, " steps"] | None:
    """A number or a schedule as one checked value for each step, or None if `check` gives that."""
    if not callable(setting):
        value = to_host(check(setting))
        return None if value is None else array_module(value).full(steps, value, float)
    values = to_host(jax.vmap(setting)(jnp.arange(steps))).astype(float)
    if is_traced(values):
        return jax.vmap(check)(values)
    check(float(values.min())), check(float(values.max()))  # pyright: ignore[reportUnusedExpression]
    return values
