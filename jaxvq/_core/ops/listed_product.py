"""Products with lists of codes as one JAX primitive, so that their derivatives are products too.

A custom VJP would rule out forward mode, and a custom JVP cannot say how a kernel is transposed.
"""

import functools
from typing import Any

import jax
import jax.numpy as jnp
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir
from jaxtyping import Array, Int

from . import backends, control
from .lists import Product
from .programs import compiled

_product = Primitive("listed_product")


def listed_product(
    wanted: Product, code: Int[Array, "rows width"], a: Array, b: Array, n_codes: int
) -> Array:
    """See `Product`. The rows must be those of one device. `PAIRS` has no reverse derivative."""
    if not wanted.takes(code.shape, a.shape, b.shape, n_codes):  # a kernel would read past the end
        raise ValueError(
            f"Lists of shape {code.shape} among {n_codes} codes do not suit arrays of shapes "
            f"{a.shape} and {b.shape}."
        )
    dtype = jnp.result_type(a, b)
    operands = jnp.asarray(code, jnp.int32), jnp.asarray(a, dtype), jnp.asarray(b, dtype)
    return _product.bind(*control.varying_alike(*operands), wanted=wanted, n_codes=n_codes)


@compiled
def _run(code: Array, a: Array, b: Array, wanted: Product, n_codes: int) -> Array:
    return backends.listed_product(code, a, b, wanted=wanted, n_codes=n_codes)


def _result_type(code: Any, a: Any, b: Any, *, wanted: Product, n_codes: int) -> Any:
    return a.update(shape=wanted.shape(code.shape, b.shape, n_codes), weak_type=False)


def _transpose(cotangent: Any, code: Array, *given: Any, wanted: Product, n_codes: int) -> list:
    """The cotangent takes the result's place, and the linear operand is wanted instead."""
    if wanted == Product.PAIRS:
        raise NotImplementedError("Firing.pairs has no reverse derivative. Use its table().")
    operands = [*given[:wanted], ad.instantiate_zeros(cotangent), *given[wanted:]]
    linear = next(place for place, a in enumerate(operands) if ad.is_undefined_primal(a))
    del operands[linear]
    pulled = listed_product(Product(linear), code, *operands, n_codes)  # pyright: ignore
    return [None, *(pulled if ad.is_undefined_primal(a) else None for a in given)]


def _batch(_: Any, operands: tuple, axes: tuple, **settings: Any) -> tuple[Array, int | None]:
    if all(axis is None for axis in axes):
        return _product.bind(*operands, **settings), None
    return jax.vmap(functools.partial(backends.plain_listed_product, **settings), axes)(
        *operands
    ), 0


_product.def_impl(lambda *operands, wanted, n_codes: _run(*operands, wanted, n_codes))
_product.def_abstract_eval(_result_type)
mlir.register_lowering(_product, mlir.lower_fun(backends.listed_product, multiple_results=False))
ad.defjvp(
    _product,
    None,
    lambda da, code, a, b, **settings: _product.bind(code, da, b, **settings),
    lambda db, code, a, b, **settings: _product.bind(code, a, db, **settings),
)
ad.primitive_transposes[_product] = _transpose
batching.fancy_primitive_batchers[_product] = _batch
