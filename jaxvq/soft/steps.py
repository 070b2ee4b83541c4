"""The compiled part of gradient training: a run of an optimiser's steps."""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import equinox as eqx
import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Bool, Float

from .._core.data import Batches
from .._core.ops import AnyArray, Chunk, Draws, cast_floats, compiled, control, voided
from .evaluation import FIRING
from .loss import Objective
from .stage import AbstractModel

Model = TypeVar("Model", bound=AbstractModel)


class Course(NamedTuple):
    """What changes from step to step in one run, beside the rows."""

    row_weight: Float[AnyArray, "steps rows"] | None
    n_events: Float[AnyArray, " steps"] | None
    rate: Float[AnyArray, " steps"] | None
    draws: Draws


@compiled
def initial_state(optimizer: optax.GradientTransformation, model: eqx.Module) -> Any:
    state = optimizer.init(eqx.filter(model, eqx.is_inexact_array))  # pyright: ignore
    # Weakly typed leaves would come back strongly typed, and compile the second run afresh.
    return jax.tree.map(lambda a: a.astype(a.dtype) if eqx.is_inexact_array(a) else a, state)


@compiled
def probe(optimizer: optax.GradientTransformation, model: eqx.Module) -> Array:
    """How far two steps go down a parabola.

    An optimiser hides its settings. This tells a checkpoint of them, and is traced if `vmap`
    sweeps one.
    """
    update = optax.with_extra_args_support(optimizer).update

    def height(weights: Any) -> Array:
        return jnp.asarray(optax.tree.vdot(weights, weights)) / 2

    def descend(_: Array, carry: tuple[Any, Any]) -> tuple[Any, Any]:
        weights, state = carry
        change, state = update(
            weights, state, weights, value=height(weights), grad=weights, value_fn=height
        )
        return optax.apply_updates(weights, change), state

    start = eqx.filter(model, eqx.is_inexact_array), initial_state(optimizer, model)
    return height(control.fori_loop(0, 2, descend, start)[0])


@compiled
def run_steps(
    model: Model,
    state: Any,
    optimizer: optax.GradientTransformation,
    rows: Batches | Chunk,
    steps: int,
    n_rows: int,
    course: Course,
) -> tuple[Model, Any, Float[Array, "steps _"], Bool[Array, ""]]:
    """`steps` updates, each on one of some batches or all on one chunk, of `n_rows` either way.

    Also gives each step's `Terms` side by side, and whether some code has all but stopped firing.
    """

    def objective_at(inputs: tuple) -> Objective:
        number, index, *given = inputs
        pool = rows.pool if isinstance(rows, Batches) else rows
        weight, n_events, rate = cast_floats(given, model.units.dtype)
        return Objective(
            pool, n_rows, index, weight, n_events, rate, course.draws.fork(number).key()
        )

    order = rows.order if isinstance(rows, Batches) else None
    each = jnp.arange(steps), order, course.row_weight, course.n_events, course.rate
    model, state, terms, finite = descend(model, state, optimizer, objective_at, each)
    starved = terms.usage[steps // 2 :].mean(axis=0).min() * len(model.codes) < FIRING
    return model, state, voided(jnp.column_stack(terms), finite), starved


def descend(
    model: Any,
    state: Any,
    optimizer: optax.GradientTransformation,
    objective_at: Callable[[Any], Any],
    each: Any,
) -> tuple[Any, Any, Any, Bool[Array, ""]]:
    """One update for each slice of `each`, of which `objective_at` makes an objective.

    Gives the model, the state, every step's terms, and whether the weights are still finite.
    """
    weights, fixed = eqx.partition(model, eqx.is_inexact_array)
    update = optax.with_extra_args_support(optimizer).update

    def step(carry: tuple[Any, Any], inputs: Any) -> tuple[tuple[Any, Any], Any]:
        (weights, state), objective = carry, objective_at(inputs)
        (loss, terms), grad = objective.value_and_gradient(eqx.combine(weights, fixed))
        change, state = update(
            grad,
            state,
            weights,
            value=loss,
            grad=grad,
            value_fn=lambda weights: objective.value(eqx.combine(weights, fixed))[0],
        )
        moved = objective.constrained(eqx.combine(optax.apply_updates(weights, change), fixed))
        return (eqx.filter(moved, eqx.is_inexact_array), state), terms

    with jax.default_matmul_precision("highest"):  # for users' modules and optax's own products
        (weights, state), terms = control.scan(step, (weights, state), each)
    finite = jnp.stack([jnp.isfinite(leaf).all() for leaf in jax.tree.leaves(weights)]).all()
    return eqx.combine(weights, fixed), state, terms, finite
