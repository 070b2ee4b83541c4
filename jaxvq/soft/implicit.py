"""The derivative of a codebook that is at rest, which needs none of the rounds that led there.

The loss's gradient by the codebook is zero at rest, and the codebook moves so that it stays zero.
"""

import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.sparse.linalg import cg
from jaxtyping import Array, ArrayLike, Float, PyTree

from .._core.data import Dataset
from .._core.ops import AnyArray, split
from .._core.ops.programs import Skeleton
from .loss import loss
from .quantizer import Quantizer

Codes = Float[Array, "codes d"]


def tolerance(tol: float, dataset: Dataset) -> Float[AnyArray, ""]:
    """`tol`, or 0 if the fit is differentiated: short of rest, the derivative can be far off."""
    if not dataset.is_traced:
        return np.asarray(tol)
    inputs = dataset.reader.rows, dataset.weight
    return unless_differentiated(tol, inputs)


def unless_differentiated(value: ArrayLike, inputs: PyTree) -> Float[Array, ""]:
    """The value, or 0 while JAX differentiates by something that the inputs depend on."""
    return jax.lax.stop_gradient(_zero_if_differentiated(jnp.asarray(value, float), inputs))


@jax.custom_jvp
def _zero_if_differentiated(value: Array, inputs: PyTree) -> Array:
    return value


@_zero_if_differentiated.defjvp
def _zero_jvp(primals: tuple, _: tuple) -> tuple[Array, Array]:
    zero = jnp.zeros_like(primals[0])
    return zero, zero


def at_rest(model: Quantizer, codes: Codes, dataset: Dataset) -> Codes:
    """The codes as they are, with their derivative by the rows and weights."""
    if not dataset.is_traced:
        return codes
    arrays, skeleton = split(model.plain())
    return _at_rest(skeleton, arrays, codes, dataset.reader.rows, dataset.weight)


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def _at_rest(
    skeleton: Skeleton, arrays: list, codes: Codes, x: Array, weight: Array | None
) -> Codes:
    return codes


@_at_rest.defjvp
def _at_rest_jvp(skeleton: Skeleton, primals: tuple, tangents: tuple) -> tuple[Codes, Codes]:
    model, codes, rows = skeleton.fill(primals[0]), _at_rest(skeleton, *primals), primals[2:]

    @jax.jit  # or known weights would be checked inside the solver's trace
    @jax.grad
    def slope(codes: Codes, x: Array, weight: Array | None) -> Array:
        value = loss(model.with_codes(codes).constrained(), x, sample_weight=weight)
        return value / model.frame.scale.astype(value.dtype) ** 2

    def curvature(step: Codes) -> Codes:
        return jax.jvp(lambda codes: slope(codes, *rows), (codes,), (step,))[1]

    def solve(matrix: Callable, target: Codes) -> Codes:
        unit = jnp.where(target.any(), jnp.abs(target).max(), 1)  # so that no square underflows
        return unit * cg(matrix, target / unit, tol=float(jnp.finfo(codes.dtype).eps) ** 0.6)[0]

    tilt = jax.jvp(functools.partial(slope, codes), rows, tangents[2:])[1]
    return codes, jax.lax.custom_linear_solve(curvature, -tilt, solve, symmetric=True)
