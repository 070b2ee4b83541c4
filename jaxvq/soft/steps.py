"""The compiled part of gradient training: a run of an optimiser's steps."""

from collections.abc import Callable
from typing import Any, NamedTuple, Self, TypeVar

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Bool, Float, PRNGKeyArray, PyTree

from .._core.data import Batches
from .._core.ops import (
    AnyArray,
    Chunk,
    Draws,
    cast_floats,
    compiled,
    control,
    full_precision,
    invalidated,
)
from .chain import layers_of
from .coordinates import LocalCodes
from .loss import Objective
from .revival import missed_after
from .stage import AbstractModel

Model = TypeVar("Model", bound=AbstractModel)

_PROBED_STEPS = 256
_LEAST_LOSS = 0.1  # that an optimiser sees at first; Adam's epsilon would swamp a far smaller one


class TrainState(NamedTuple):
    """What one `soft.step` hands to the next.

    Attributes:
        optimizer: The optimiser's state.
        missed: For each code, the rows that it was due to fire for since it last did.
    """

    optimizer: Any
    missed: Float[Array, " codes"]

    @classmethod
    def init(cls, model: AbstractModel, optimizer: optax.GradientTransformation) -> Self:
        """The state before the first step."""
        check_optimizer(optimizer)
        return _first_state(cls, optimizer, model)


class StepInputs(NamedTuple):
    """What changes from step to step in one run, beside the rows.

    Attributes:
        draws: Gives each step a key, for an encoder that takes one. Or the one key, or None.
    """

    row_weight: Float[AnyArray, "steps rows"] | None
    n_events: Float[AnyArray, " steps"] | None
    rate: Float[AnyArray, " steps"] | None
    draws: Draws | PRNGKeyArray | None


def check_optimizer(optimizer: Any) -> None:
    if not hasattr(optimizer, "update"):
        raise ValueError(f"Expected an optimiser, such as optax.adam(1e-3); got {optimizer!r}.")


@compiled
def _first_state(kind: type, optimizer: optax.GradientTransformation, model: AbstractModel) -> Any:
    n_codes = sum(layer.outline.shape[0] for layer in layers_of(model))
    return kind(initial_state(optimizer, model), jnp.zeros(n_codes, model.units.dtype))


@compiled
def initial_state(optimizer: optax.GradientTransformation, model: eqx.Module) -> Any:
    state = optimizer.init(eqx.filter(model, eqx.is_inexact_array))  # pyright: ignore
    # Weakly typed leaves would come back strongly typed, and compile the second run afresh.
    return jax.tree.map(lambda a: a.astype(a.dtype) if eqx.is_inexact_array(a) else a, state)


@compiled
def probe(optimizer: optax.GradientTransformation, model: eqx.Module, steps: int) -> Array:
    """How far two steps go down a parabola, when they are taken at each of many times in a run.

    An optimiser hides its settings. This tells a checkpoint of them, and is traced if `vmap`
    sweeps one.
    """
    update = optax.with_extra_args_support(optimizer).update

    def slope(weights: PyTree) -> Any:
        return jax.tree.map(lambda a: a - 1, weights)  # most weights start at 0

    def height(weights: PyTree) -> Array:
        return jnp.asarray(optax.tree.vdot(slope(weights), slope(weights))) / 2

    def descend(_: Array, carry: tuple[Any, Any]) -> tuple[Any, Any]:
        weights, state = carry
        change, state = update(
            slope(weights),
            state,
            weights,
            value=height(weights),
            grad=slope(weights),
            value_fn=height,
        )
        return optax.apply_updates(weights, change), state

    def starting_at(step: Array) -> Array:
        def advanced(leaf: Any) -> Any:
            is_count = (
                eqx.is_array(leaf) and not leaf.ndim and jnp.issubdtype(leaf.dtype, jnp.integer)
            )
            return leaf + step.astype(leaf.dtype) if is_count else leaf

        state = jax.tree.map(advanced, initial_state(optimizer, model))
        return height(
            control.fori_loop(0, 2, descend, (eqx.filter(model, eqx.is_inexact_array), state))[0]
        )

    return jax.lax.map(
        starting_at, np.unique(np.linspace(0, steps - 1, _PROBED_STEPS).astype(np.int32))
    )


@compiled
def run_steps(
    model: Model,
    state: TrainState,
    optimizer: optax.GradientTransformation,
    rows: Batches | Chunk,
    steps: int,
    n_rows: int,
    inputs: StepInputs,
) -> tuple[Model, TrainState, Float[Array, "steps _"]]:
    """`steps` updates, each on one of some batches or all on one chunk, of `n_rows` either way.

    Also gives each step's `Terms` side by side.
    """

    def objective_at(this_step: tuple) -> Objective:
        (number, index, *given), key = this_step, inputs.draws
        pool = rows.pool if isinstance(rows, Batches) else rows
        weight, n_events, rate = cast_floats(given, model.units.dtype)
        key = key.fork(number).key() if isinstance(key, Draws) else key
        return Objective(pool, n_rows, index, weight, n_events, rate, key)

    order = rows.order if isinstance(rows, Batches) else None
    each = jnp.arange(steps), order, inputs.row_weight, inputs.n_events, inputs.rate
    model, inner, terms, finite = descend(
        model, state.optimizer, optimizer, objective_at, each, loss_gain(model)
    )
    if inputs.n_events is not None:
        model = model.constrained(inputs.n_events[-1])
    weight = None if isinstance(rows, Batches) else rows.weight
    n_real = n_rows if weight is None else jnp.sum(weight > 0)
    missed = missed_after(state.missed, model, terms.usage, n_real)
    return model, TrainState(inner, missed), invalidated(jnp.column_stack(terms), finite)


def loss_gain(model: AbstractModel) -> Float[Array, ""]:
    """What the loss in working units is multiplied by, before an optimiser sees it."""
    return jnp.maximum(_LEAST_LOSS / starting_loss(model), 1)


def starting_loss(model: AbstractModel) -> Any:
    """That of the starting cells with one event, in working units, or else that of one code."""
    codes = layers_of(model)[0].held("codes")
    if not isinstance(codes, LocalCodes):
        return 2.0
    return codes.distortion.value + (100 * float(jnp.finfo(model.outline.dtype).eps)) ** 2


def descend(
    model: Any,
    state: PyTree,
    optimizer: optax.GradientTransformation,
    objective_at: Callable[[Any], Any],
    each: Any,
    gain: Any = 1.0,
) -> tuple[Any, Any, Any, Bool[Array, ""]]:
    """One update for each slice of `each`, of which `objective_at` makes an objective.

    The optimiser sees the loss times `gain`. Gives the model, the state, every step's terms,
    and whether the weights are still finite.
    """
    weights, fixed = eqx.partition(model, eqx.is_inexact_array)
    update = optax.with_extra_args_support(optimizer).update

    def magnified(tree: PyTree) -> Any:
        return jax.tree.map(lambda a: a * jnp.asarray(gain, a.dtype), tree)

    def step(carry: tuple[Any, Any], inputs: Any) -> tuple[tuple[Any, Any], Any]:
        (weights, state), objective = carry, objective_at(inputs)
        (loss, terms), grad = objective.value_and_gradient(eqx.combine(weights, fixed))
        loss, grad = magnified((loss, grad))
        change, state = update(
            grad,
            state,
            weights,
            value=loss,
            grad=grad,
            value_fn=lambda weights: magnified(objective.value(eqx.combine(weights, fixed))[0]),
        )
        moved = objective.constrained(eqx.combine(optax.apply_updates(weights, change), fixed))
        return (eqx.filter(moved, eqx.is_inexact_array), state), terms

    with full_precision():  # for users' modules and optax's own products
        (weights, state), terms = control.scan(step, (weights, state), each)
    finite = jnp.stack([jnp.isfinite(leaf).all() for leaf in jax.tree.leaves(weights)]).all()
    return eqx.combine(weights, fixed), state, terms, finite
