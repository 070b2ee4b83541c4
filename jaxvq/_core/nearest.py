"""`jaxvq.nearest`: the search with its checks, for arrays on the host or under a trace."""

import jax
import jax.numpy as jnp
from jaxtyping import ArrayLike

from .precision import AnyArray, float_dtype, is_traced
from .search import search
from .source import Source
from .validation import as_matrix, check_count, check_features, check_finite

_search = jax.jit(search, static_argnames=("k", "gaps"))


def nearest(x: ArrayLike | Source, codebook: ArrayLike, k: int = 1) -> tuple[AnyArray, AnyArray]:
    """Find the nearest code to each row, exactly. Ties go to the lowest index.

    Called directly, the winners are those of brute force in float64. Under `jit`, `vmap` or
    `grad` they are exact for the dtype that JAX passes in, and the distances are differentiable.

    Args:
        x: (rows, features), of any real dtype.
        codebook: (codes, features).
        k: How many codes to return for each row.

    Returns:
        Indices and squared distances: (rows,), or (rows, k) with the nearest first if k > 1.
        They are JAX arrays if `x` is one, and NumPy arrays otherwise.
    """
    rows = x.rows if isinstance(x, Source) else as_matrix(x)
    codebook = as_matrix(codebook, "codebook")
    check_features(rows, codebook.shape[1])
    if (k := check_count(k, "k")) > len(codebook):
        raise ValueError(f"Cannot find k={k} nearest codes among {len(codebook)}.")
    if is_traced(rows, codebook):
        dtype = jax.dtypes.canonicalize_dtype(float_dtype(rows, codebook))
        index, distance = _search(rows.astype(dtype), codebook.astype(dtype), k)
    else:
        check_finite(codebook, "codebook")
        source = Source.of(x).holding(codebook)
        with jax.enable_x64(True):
            codes = jnp.asarray(codebook, source.dtype)
            index, distance = source.map(lambda x: _search(x, codes, k, gaps=bool(source.gaps)))
        if source.gaps is not None:
            index[source.gaps.empty] = -1
        if isinstance(x, jax.Array):
            index, distance = jnp.asarray(index), jnp.asarray(distance)
    return (index[:, 0], distance[:, 0]) if k == 1 else (index, distance)
