"""The arithmetic of projecting onto the simplex."""

import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from . import control
from .arithmetic import matmul
from .devices import is_accelerator

_SECTIONS = 8


def simplex_level(logits: Float[Array, "*batch codes"]) -> Float[Array, "*batch 1"]:
    """The level above which the logits' heights add up to 1. Each row's largest must be 0.

    It rises by Newton's method, which is exact once the support stops shrinking. An accelerator
    would wait for the host to tell that, so it first closes in by a fixed number of sections.
    """
    ones = jnp.ones_like(logits[..., :1])

    def rise(carry: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        level, size, _ = carry
        above = logits > level
        count, total = _row_sums(above.astype(logits.dtype)), _row_sums(jnp.where(above, logits, 0))
        return jnp.maximum(level, (total - 1) / count), count, jnp.any(count < size)

    start = -ones, jnp.inf * ones, jnp.any(ones > 0)
    if is_accelerator():
        return rise((_close_below(logits), *start[1:]))[0]
    return control.while_loop(lambda carry: carry[2], rise, start)[0]


def along_simplex(
    support: Bool[Array, "*batch codes"], step: Float[Array, "*batch codes"]
) -> Float[Array, "*batch codes"]:
    """The part of a step that keeps p's sum, and keeps p at zero off its support."""
    size = jnp.maximum(_row_sums(support.astype(step.dtype)), 1)
    mean = _row_sums(jnp.where(support, step, 0)) / size
    return jnp.where(support, step - mean, 0)


def _close_below(logits: Float[Array, "*batch codes"]) -> Float[Array, "*batch 1"]:
    """Within rounding of the level. Each pass over the logits tries several, to gain three bits."""

    def narrow(_: Array, carry: tuple[Array, Array]) -> tuple[Array, Array]:
        low, width = carry[0], carry[1] / _SECTIONS
        tried = (low + part * width for part in range(1, _SECTIONS))
        passed = sum(_row_sums(jnp.maximum(logits - level, 0)) > 1 for level in tried)
        return low + passed * width, width

    start = -jnp.ones_like(logits[..., :1]), jnp.ones((), logits.dtype)
    return control.fori_loop(0, jnp.finfo(logits.dtype).nmant // 3 + 1, narrow, start)[0]


def _row_sums(table: Float[Array, "*batch codes"]) -> Float[Array, "*batch 1"]:
    """On CPU as a product, which XLA runs faster there than a reduction over short rows."""
    if is_accelerator():
        return table.sum(axis=-1, keepdims=True)
    return matmul(table, jnp.ones(table.shape[-1], table.dtype))[..., None]
