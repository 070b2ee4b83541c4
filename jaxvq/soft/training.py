"""Gradient training of encoder and codebook together, with any optax optimiser."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import ArrayLike, Float, PRNGKeyArray

from .._core.data import Dataset, Scalar, check_count, check_events
from .._core.fit import check_no_progress
from .._core.ops import AnyArray, array_module, is_traced, is_transforming, to_host
from .chain import layers_of
from .descent import Descent, Plan, Watcher
from .loss import checked_rate
from .sequence_quantizer import SequenceQuantizer
from .sequence_training import train_on_sequences
from .stage import AbstractModel
from .steps import initial_state, probe

Schedule = Callable[[Any], Any]

_LONGEST_RUN = 250


Model = TypeVar("Model", bound=AbstractModel | SequenceQuantizer)


def train(
    model: Model,
    x: Float[ArrayLike, "rows d"] | Dataset | Any,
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
    """Minimise `loss`, in runs of steps that are each one `lax.scan`.

    The optimiser sees working units, so its settings mean the same for any data. It works under
    `jit` and `vmap`, where a run that blows up gives a model of NaN. Each device takes a share of
    every batch. Beside the model it gives a `History`.

    A `SequenceQuantizer` is trained on its description length, on one device, and its history is a
    `Cost`. Its batches are whole windows of 64 steps. It takes no weights, `n_events` or `rate`,
    and revives no code.

    Args:
        model: A `Quantizer`, `Chain` or `SequenceQuantizer`.
        x: The rows, or the sequences.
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
        progress: Called after each run with the steps done and that run's history.

    Raises:
        DivergenceError: If the loss or a weight stops being finite, or the loss explodes.
    """
    steps = check_count(steps, "steps")
    batch_size = None if batch_size is None else check_count(batch_size, "batch_size")
    if not hasattr(optimizer, "update"):
        raise ValueError(f"Expected an optimiser, such as optax.adam(1e-3); got {optimizer!r}.")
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
    state = initial_state(optimizer, model)
    settings = probe(optimizer, model) if is_transforming() else None
    dataset = model.source(x, sample_weight, beside=(key, state, settings, events_at, rate_at))
    check_no_progress(progress, dataset)
    plan = Plan(optimizer, steps, key, reseed, events_at, rate_at)
    descent = Descent(dataset, model, batch_size or len(dataset), _LONGEST_RUN, steps)
    return descent.follow(plan, model, state, progress)[:2]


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
