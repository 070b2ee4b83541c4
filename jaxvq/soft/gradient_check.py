"""Check a model's gradients in float64, against finite differences and the closed forms."""

from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float

from .._core.data import Frame, as_matrix, check_untraced
from .._core.ops import Chunk, cast_floats, compiled, in_float64, matmul, to_host, to_jax
from .encoders import Encoder
from .loss import Objective
from .quantizer import Quantizer
from .stage import AbstractModel, Stage

_DIRECTIONS = 3
_STEPS = (1e-5, 1e-6, 1e-7)


class GradientErrors(NamedTuple):
    """The largest relative disagreement of autodiff with each reference."""

    finite_differences: float
    closed_form: float


def check_gradients(
    model: AbstractModel | Encoder,
    x: Float[ArrayLike, "rows d"],
    codebook: Float[ArrayLike, "codes d"] | None = None,
    n_events: int = 3,
    *,
    tolerance: float = 1e-6,
) -> GradientErrors:
    """Check that p is a distribution, and that every weight's gradient of D1 + D2 is right.

    Args:
        model: A `Quantizer` or `Chain`; or a bare encoder, with `codebook` and `n_events`.
        x: A few rows. A bare encoder sees them as they are.
        codebook: The codes for a bare encoder.
        n_events: The number of events for a bare encoder.
        tolerance: The largest relative error that passes.

    Raises:
        AssertionError: Naming the weight whose gradient is wrong.
    """
    check_untraced("check_gradients", "jax.grad of soft.loss", model, x)
    x = np.asarray(as_matrix(x))
    with in_float64():
        if not isinstance(model, AbstractModel):
            if codebook is None:
                raise ValueError("Checking a bare encoder needs a codebook.")
            codes = jnp.asarray(as_matrix(codebook, "codebook"), float)
            frame = Frame(np.zeros(x.shape[1]), 1.0)
            model = Quantizer(encoder=model, codes=codes, frame=frame, n_events=n_events)
        model = to_jax(cast_floats(to_host(model), jnp.float64))
        assert isinstance(model, AbstractModel)
        rows = model.enter(x)
        grad, closed, probabilities = _gradients(model, rows)
        for p in probabilities:
            if not (p.min() >= 0 and jnp.abs(p.sum(axis=1) - 1).max() < 1e-6):
                raise AssertionError("The encoder's rows are not probabilities that sum to 1.")
        value = float(_value(model, rows))
        errors = []
        leaves = zip(jax.tree.leaves_with_path(grad), jax.tree.leaves(closed), strict=True)
        for number, ((path, auto), exact) in enumerate(leaves):
            # The floor keeps a gradient that should be zero from being judged by rounding alone.
            size = float(jnp.linalg.norm(auto.ravel())) + 1e-3 * value
            errors.append(
                GradientErrors(
                    _difference_error(model, rows, number, np.asarray(auto)) / size,
                    float(jnp.linalg.norm((auto - exact).ravel())) / size,
                )
            )
            if not np.max(errors[-1]) <= tolerance:
                name = jax.tree_util.keystr(path)
                raise AssertionError(f"The gradient of model{name} is wrong: {errors[-1]}.")
    return GradientErrors(*np.max(errors, axis=0).tolist())


@compiled
def _value(model: AbstractModel, x: Float[Array, "rows d"]) -> Array:
    return Objective(Chunk(x, None), len(x)).value(model)[0]


@compiled
def _gradients(model: AbstractModel, x: Float[Array, "rows d"]) -> tuple[Any, Any, list[Array]]:
    """By autodiff throughout; and by the closed forms, pulled back through the encoders."""
    stages = model.stages(x)
    _, pull_back = eqx.filter_vjp(lambda m: [(s.x, s.p, s.codebook) for s in m.stages(x)], model)
    (closed,) = pull_back([_closed_form(stage) for stage in stages])
    return eqx.filter_grad(_value)(model, x), closed, [stage.p for stage in stages]


def _closed_form(stage: Stage) -> tuple[Array, Array, Array]:
    """dD/dx, dD/dp (along the simplex) and dD/dC, with z = n x - (n - 1) m."""
    x, p, codes, per_event = stage.x, stage.p, stage.codebook, 1 / stage.n_events
    mean = matmul(p, codes)
    aim = x - (1 - per_event) * mean  # z / n
    slope = per_event * jnp.sum(codes**2, axis=1) - 2 * matmul(aim, codes.T)
    pull = matmul(p.T, aim) - per_event * p.sum(axis=0)[:, None] * codes
    share = stage.importance / len(x)
    return share * 4 * (x - mean), share * 2 * slope, share * -4 * pull


def _difference_error(model: AbstractModel, x: Array, number: int, gradient: np.ndarray) -> float:
    """The error of one leaf's gradient along a few directions, by central differences."""
    weights, fixed = eqx.partition(model, eqx.is_inexact_array)
    leaves, structure = jax.tree.flatten(weights)

    def value(change: np.ndarray) -> float:
        moved = [*leaves[:number], np.asarray(leaves[number]) + change, *leaves[number + 1 :]]
        return float(_value(eqx.combine(structure.unflatten(moved), fixed), x))

    errors = []
    for direction in np.random.default_rng(number).normal(size=(_DIRECTIONS, *gradient.shape)):
        # One step size may straddle a kink and another drown in rounding; a wrong slope fails all.
        slopes = [(value(h * direction) - value(-h * direction)) / (2 * h) for h in _STEPS]
        errors.append(np.abs(np.array(slopes) - np.sum(gradient * direction)).min())
    return float(np.max(errors))
