"""The matrix products of gradient training: on the tensor cores, at float32's accuracy.

A float32 is the sum of three bfloat16 parts, and six of their nine products hold all its digits.
A precision that the user has set for JAX is followed instead.
"""

import contextlib

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from .devices import gpu_capabilities, is_accelerator, likely_platform

_FULL = "float32"
_SPLIT = "BF16_BF16_F32_X6"
# The A100, H100 and B200 lines. Other cards' tensor cores are under six times as fast as float32.
_QUICK_CARDS = {"8.0", "9.0", "10.0", "10.3"}
_LEAST_TERMS, _LEAST_SIDE = 2**28, 16  # a smaller product waits for memory either way


def full_precision() -> contextlib.AbstractContextManager:
    """For products that name no precision, which an accelerator would round coarsely."""
    return jax.default_matmul_precision(_asked())


def quick_matmul(a: Float[Array, "*rows n"], b: Float[Array, "n m"]) -> Float[Array, "*rows m"]:
    precision = _asked() if is_accelerator() and a.dtype == b.dtype == jnp.float32 else None
    is_large = a.size * b.shape[1] >= _LEAST_TERMS and min(b.shape) >= _LEAST_SIDE
    if precision == _FULL and is_large and _splitting_pays():
        precision = _SPLIT
    return jnp.matmul(a, b, precision=precision or _FULL)


def _asked() -> str:
    return jax.config.jax_default_matmul_precision or _FULL  # pyright: ignore[reportAttributeAccessIssue]


def _splitting_pays() -> bool:
    return likely_platform() == "gpu" and gpu_capabilities() <= _QUICK_CARDS
