"""The exact encoder's probabilities, and their derivative."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from . import backends, control
from .firing import Firing
from .precision import invalidated
from .programs import is_traced
from .search import is_sound


def mix(
    x: Float[Array, "rows d"],
    codebook: Float[Array, "codes d"],
    surcharge: Float[Array, " codes"] | None,
    n_events: Any,
    tolerance: float,
) -> Firing:
    """The p that minimises sum_y p_y (|c_y - x|^2 + s_y) + (n - 1) |p C - x|^2 for each row.

    Every row is listed, and a bad value gives NaN. The rows must be those of one device.
    """
    is_hard = not is_traced(n_events) and n_events == 1
    width = 1 if is_hard else min(len(codebook), x.shape[1] + 2)
    # Beyond this the first term is lost in rounding, so it stands for infinity.
    most = 1 / float(jnp.finfo(jnp.result_type(x, codebook, jnp.float32)).eps)
    n = jnp.minimum(n_events, most) if is_traced(n_events) else min(float(n_events), most)
    given = jax.lax.stop_gradient((x, codebook, surcharge))
    code, p = backends.mix(
        *given, jax.lax.stop_gradient(n) if is_traced(n) else n, width, tolerance
    )
    if width > 1:
        p = _as_optimum(code, p, (x, codebook, surcharge, jnp.asarray(1 / n, p.dtype)))
    is_valid = is_sound(x, codebook) & (n >= 1)
    if surcharge is not None:
        is_valid &= jnp.isfinite(surcharge).all()
    return Firing(code, invalidated(p, unless=is_valid), len(codebook), may_overflow=False)


@jax.custom_jvp
def _as_optimum(code: Array, p: Array, problem: tuple) -> Array:
    return p


@_as_optimum.defjvp
def _optimum_jvp(primals: tuple, tangents: tuple) -> tuple[Array, Array]:
    """The firing codes' slopes are equal at the optimum, and p moves so that they stay equal."""
    code, _, problem = primals
    _, codebook, _, per_event = problem
    firing = Firing(code, _as_optimum(*primals), len(codebook))

    # The unknowns are the steps of all but each row's first code, which makes up their sum.
    is_free = code[:, 1:] >= 0

    def whole(step: Array) -> Array:
        step = jnp.where(is_free, step, 0)
        return jnp.concatenate([-step.sum(axis=1, keepdims=True), step], axis=1)

    def beside_first(slopes: Array) -> Array:
        return jnp.where(is_free, slopes[:, 1:] - slopes[:, :1], 0)

    def curvature(step: Array) -> Array:
        moved = firing.with_p(whole(step)).times(codebook)
        return beside_first(2 * (1 - per_event) * firing.products(moved, codebook))

    def solve(matrix: Any, target: Array) -> Array:
        return _conjugate_gradients(matrix, jnp.where(is_free, target, 0))

    tilt = jax.jvp(functools.partial(_slopes, firing), problem, tangents[2])[1]
    step = jax.lax.custom_linear_solve(curvature, beside_first(-tilt), solve, symmetric=True)
    return firing.p, whole(step)


def _slopes(
    firing: Firing, x: Array, codebook: Array, surcharge: Array | None, per_event: Array
) -> Float[Array, "rows width"]:
    """Of the objective over n, along each firing code's probability, up to a constant."""
    cost = jnp.sum(codebook**2, axis=1) + (0 if surcharge is None else surcharge)
    aim = x - (1 - per_event) * firing.times(codebook)
    return per_event * firing.entries(cost) - 2 * firing.products(aim, codebook)


def _conjugate_gradients(matrix: Any, target: Float[Array, "rows width"]) -> Array:
    """Solves each row's own small system. It takes about as many rounds as codes fire."""

    def dot(a: Array, b: Array) -> Array:
        return jnp.sum(a * b, axis=1, keepdims=True)

    unit = jnp.abs(target).max(axis=1, keepdims=True)  # so that no square underflows
    target = target / jnp.where(unit > 0, unit, 1)
    solved = (4 * jnp.finfo(target.dtype).eps) ** 2 * dot(target, target)

    def improve(state: tuple) -> tuple:
        answer, rest, direction, size, count = state
        image = matrix(direction)
        bend = dot(direction, image)
        is_busy = (size > solved) & (bend > 0)
        length = jnp.where(is_busy, size / bend, 0)
        rest = rest - length * image
        left = jnp.where(is_busy, dot(rest, rest), 0)
        onward = jnp.where(is_busy, rest + left / size * direction, 0)
        return answer + length * direction, rest, onward, left, count + 1

    def goes_on(state: tuple) -> Array:
        return (state[3] > solved).any() & (state[4] < 4 * target.shape[1])

    start = jnp.zeros_like(target), target, target, dot(target, target), 0
    return unit * control.until_settled(goes_on, improve, start)[0]
