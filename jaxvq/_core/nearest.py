"""`jaxvq.nearest`: the search with its checks, for arrays on the host or under a trace."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import scipy.sparse
from jax.typing import DTypeLike
from jaxtyping import Array, ArrayLike

from . import ops
from .data import (
    METRICS,
    Dataset,
    as_matrix,
    check_choice,
    check_count,
    check_features,
    check_no_underflow,
    differences_underflow,
    is_tiny,
    small_blocks,
    underflowing_points,
)
from .fit import map_rows, nearest_codes, nearest_if_sound
from .ops import AnyArray, Chunk, Found
from .shortlist import shortlist


def nearest(
    x: ArrayLike | Dataset, codebook: ArrayLike, k: int = 1, *, metric: str = "euclidean"
) -> tuple[AnyArray, AnyArray]:
    """Find the nearest code to each row, exactly. Ties go to the lowest index.

    Called directly, the winners are those of brute force in float64, and a bad value is an error.
    Under `jit`, `vmap` or `grad` they are exact for the values that JAX passes in, the distances
    are differentiable, and a bad value gives the index -1 and the distance NaN.

    Args:
        x: (rows, features), of any real dtype. Outside a trace it may be a SciPy sparse matrix.
        codebook: (codes, features).
        k: How many codes to return for each row.
        metric: What is returned as a distance; smaller is always nearer. "euclidean" gives the
            squared distance, "cosine" that between the unit vectors (2 - 2 cos), and "dot" minus
            the product.

    Returns:
        Indices and distances: (rows,), or (rows, k) with the nearest first if k > 1.
        They are JAX arrays if `x` is one, and NumPy arrays otherwise.
    """
    check_choice(metric, "metric", (*METRICS, "dot"))
    x = x if isinstance(x, Dataset) or scipy.sparse.issparse(x) else as_matrix(x)
    codebook = as_matrix(_dense(codebook), "codebook")
    if ops.is_traced(k):
        raise TypeError("k fixes the shape of the result, so it must be static under jit.")
    if (k := check_count(k, "k")) > len(codebook):
        raise ValueError(f"Cannot find k={k} nearest codes among {len(codebook)}.")
    if ops.is_tracing(x, codebook):
        check_features(rows := as_matrix(x), codebook.shape[1])
        index, distance = _traced(rows, codebook, k, metric)
    else:
        index, distance = _on_host(x, codebook, k, metric)
        if k > 1 and isinstance(distance, np.ndarray):  # rounding can undo the order of a near tie
            distance = np.maximum.accumulate(distance, axis=1)
    return (index[:, 0], distance[:, 0]) if k == 1 else (index, distance)


def _dense(codebook: Any) -> Any:
    return codebook.toarray() if scipy.sparse.issparse(codebook) else codebook


@ops.compiled
def _traced(x: Array, codebook: Array, k: int, metric: str) -> Found:
    dtype = jax.dtypes.canonicalize_dtype(ops.float_dtype(x, codebook))
    # Large whole numbers, and unit vectors, lose digits in float32.
    is_rounded = metric == "cosine" or ops.float_dtype(x, codebook) != dtype

    def search(x: Array, codebook: Array, dtype: DTypeLike) -> Found:
        x, codebook = x.astype(dtype), codebook.astype(dtype)
        if metric == "dot":
            return ops.search_products(x, codebook, k)
        x, codes = (jnp.asarray(METRICS[metric].enter(a)) for a in (x, codebook))
        rows, fixed = jax.lax.stop_gradient((x, codes))
        found, underflows = ops.search(x, codes, k), underflowing_points(fixed)
        is_lost = ops.control.cond(
            underflows.any(),
            lambda: is_tiny(rows).any(axis=1) & underflows[found[0]].any(axis=1),
            lambda: jnp.zeros(len(x), bool),
        )
        return ops.invalidated(found, unless=~is_lost)

    def find(x: Array, codebook: Array) -> Found:
        if not is_rounded or ops.has_float64():
            return search(x, codebook, dtype)
        (index,) = ops.deferred(
            lambda x, codes: [search(x, codes, float)[0]],
            lambda x, codes: [search(x, codes, dtype)[0]],
            *(x, codebook),
            wide=True,
        )
        x, codes = x.astype(dtype), codebook.astype(dtype)
        if metric == "dot":
            distance = ops.products_with(x, codes, index)
        else:
            x, codes = (jnp.asarray(METRICS[metric].enter(a)) for a in (x, codes))
            distance = ops.distances_to(x, codes, index)
        return index, ops.invalidated(distance, unless=index[:, 0] >= 0)

    return ops.map_shards(find, x, codebook)


def _on_host(x: Any, codebook: AnyArray, k: int, metric: str) -> tuple[Any, Any]:
    in_numpy = isinstance(x, np.ndarray) and isinstance(codebook, np.ndarray)
    if in_numpy and (some := shortlist(x, np.asarray(codebook), k, metric)) is not None:
        # The search for products is compiled, so other codes bring the number to one of a few.
        size = 1 << (len(some) - 1).bit_length() if metric == "dot" else len(some)
        others = np.setdiff1d(np.arange(min(size, len(codebook))), some)[: size - len(some)]
        index, distance = _among_all(x, codebook[some := np.union1d(some, others)], k, metric)
        return some[index].astype(index.dtype), distance
    return _among_all(x, codebook, k, metric)


def _among_all(x: Any, codebook: AnyArray, k: int, metric: str) -> tuple[Any, Any]:
    if metric == "euclidean" and isinstance(x, np.ndarray):
        if x.dtype == codebook.dtype == np.float64 and differences_underflow(
            np.ascontiguousarray(codebook)
        ):
            # Such codes are equal for all purposes, unless the rows too have such values.
            if any(
                is_tiny(np.ascontiguousarray(x[where])).any() for where in small_blocks(x.shape)
            ):
                check_no_underflow(np.asarray(codebook), "the codebook")
        if (found := nearest_if_sound(x, ops.to_host(codebook), "codebook", k)) is not None:
            return found
    usual = jnp.result_type(float)
    dataset = _on_sphere(x) if metric == "cosine" else Dataset.of(x)
    codes = dataset.checked_codes(codebook, "codebook")
    if metric == "dot":
        dataset = dataset.wide_enough_for(codes)
        dataset = dataset.for_precision(dataset.dtype)  # a product changes with the origin
        given = codes.astype(dataset.dtype), k
        index, distance = map_rows(
            _search_products, given, dataset, k, takes_sparse=True, keep_in_jax=True
        )
    else:
        index, distance = nearest_codes(dataset, codes, k, keep_in_jax=True)
    with ops.on_host(ops.has_native_float64(dataset.site.platform)):
        usual = jax.dtypes.canonicalize_dtype(usual)
        return index, distance.astype(usual) if dataset.in_jax else distance


def _on_sphere(x: Any) -> Dataset:
    """In float64, since unit vectors rounded to float32 would change close calls."""
    if not ops.has_native_float64():
        return Dataset.of(x, metric="cosine")
    with ops.in_float64():
        x = x if isinstance(x, np.ndarray) else x.astype(np.float64)
    return Dataset.of(x, metric="cosine").as_float64()


def _search_products(given: tuple[Array, int], chunk: Chunk) -> Found:
    return ops.search_products(chunk.x, *given)
