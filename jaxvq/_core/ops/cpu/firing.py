"""The calls of leading.h, blend.h and listed.h: which codes fire, and products with them."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from ..arithmetic import squared_distances
from ..lists import Product
from .calls import add_shares, count_threads, kernel, result

MOST_MIXED = 4096  # blend.h needs the table of distances between the codes

Lists = tuple[Int[Array, "rows width"], Float[Array, "rows width"]]


def leading_logits(
    x: Float[Array, "rows d"],
    weight: Float[Array, "codes d"],
    bias: Float[Array, " codes"],
    *,
    width: int,
    reach: float,
    pooled: bool,
) -> Lists:
    call = kernel("leading", [result((len(x), width), t, x, weight) for t in (np.int32, x.dtype)])
    return tuple(call(x, weight, bias, reach=np.float64(reach), pooled=pooled))


def mix(
    x: Float[Array, "rows d"],
    codebook: Float[Array, "codes d"],
    surcharge: Float[Array, " codes"] | None,
    n_events: Any,
    width: int,
    tolerance: float,
) -> Lists:
    dtype = jnp.result_type(x, codebook, np.float32)
    surcharge = jnp.zeros(len(codebook)) if surcharge is None else surcharge
    given = x, codebook, squared_distances(codebook, codebook), surcharge, n_events
    arrays = [jnp.asarray(a, dtype) for a in given]
    call = kernel("blend", [result((len(x), width), t, *arrays) for t in (np.int32, dtype)])
    code, p = call(*arrays, tolerance=np.float64(tolerance))
    return code, p.astype(x.dtype)


def listed_product(
    code: Int[Array, "rows width"], a: Array, b: Array, *, wanted: Product, n_codes: int
) -> Array:
    shape, is_sum = wanted.shape(code.shape, b.shape, n_codes), wanted >= Product.TABLE
    if is_sum:  # each task has sums of its own, which pay only if it has many rows to add
        shape = (min(count_threads(), 1 + len(code) * b.shape[1] // (shape[0] * shape[1])), *shape)
    call = kernel("listed", result(shape, a.dtype, code, a, b))
    product = call(code, a, b, wanted=np.int64(wanted), n_codes=np.int64(n_codes))
    return add_shares(product) if is_sum else product
