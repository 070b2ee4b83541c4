"""Checks on what users pass in. Under a trace only shapes can be checked."""

import math
import numbers
import sys
from typing import Any, NoReturn

import jax
import jax.numpy as jnp
import numpy as np
import scipy.sparse

from ..ops import AnyArray, compiled, is_traced, is_tracing, to_host
from .blocks import blocks

MAX_ROWS = 2**31 - 1
MAX_FEATURES = 2**16
_SCAN_ELEMENTS = 2**17  # stays in the cache between its two readings
_LARGEST = 1e150  # squares must fit in float64


def as_matrix(values: Any, name: str = "x") -> AnyArray:
    """`values` as a real (rows, features) array, without copying one that already is."""
    check_matrix(x := real_array(values, name), name)
    return x


def real_array(values: Any, name: str = "x") -> AnyArray:
    """An array from any container, with NaN for None, `pandas.NA` and what is masked."""
    if type(values) is np.ndarray and values.dtype.kind in "fiu" or isinstance(values, jax.Array):
        return values
    if scipy.sparse.issparse(values):
        raise TypeError(f"This call takes no sparse {name}. Pass {name}.toarray(), if that fits.")
    if np.ma.isMaskedArray(values) and np.ma.is_masked(values):
        return np.ma.filled(1.0 * values, np.nan)
    x = jnp.asarray(values) if is_traced(values) else np.asarray(values)
    if x.dtype == object:
        pandas = sys.modules.get("pandas")  # without it, none of its values can be here
        try:
            return (np.where(pandas.isna(x), np.nan, x) if pandas else x).astype(np.float64)
        except ValueError as error:
            raise ValueError(f"Expected real numbers in {name}: {error}.") from None
    # NumPy itself has no arithmetic for bfloat16 and its like.
    is_foreign = x.dtype.kind == "V" and jnp.issubdtype(x.dtype, jnp.floating)
    return x.astype(np.float32) if is_foreign else x


def check_matrix(x: Any, name: str = "x") -> None:
    is_plain = getattr(x.dtype, "kind", "") in ("f", "i", "u", "b")
    if not is_plain and not any(
        jnp.issubdtype(x.dtype, kind) for kind in (jnp.floating, jnp.integer, jnp.bool_)
    ):
        raise ValueError(f"Expected real numbers in {name}, got dtype {x.dtype}.")
    if x.ndim != 2:
        cure = " Use reshape(-1, 1) for one feature, or reshape(1, -1) for one row." * (x.ndim == 1)
        raise ValueError(f"Expected {name} of shape (rows, features), got {x.shape}.{cure}")
    if 0 in x.shape:
        raise ValueError(f"{name} is empty: it has shape {x.shape}.")
    if x.shape[0] > MAX_ROWS or x.shape[1] > MAX_FEATURES:
        raise ValueError(
            f"{name} has shape {x.shape}; the limits are {MAX_ROWS:,} rows and {MAX_FEATURES:,} "
            "features. Use partial_fit on pieces, or reduce the features."
        )


def check_finite(x: AnyArray, name: str = "x", allow_nan: bool = False) -> float:
    """Refuse NaN and infinity, naming the first place that holds one. Returns the largest |x|."""
    if isinstance(x, jax.Array):
        if is_tracing(x):
            return 1.0
        if np.isfinite(size := float(largest(x))):
            return check_size(size, name)
    rows, size = to_host(x), 0.0
    for where in blocks(len(rows), _SCAN_ELEMENTS // rows.shape[1]):
        block = np.where(np.isnan(rows[where]), 0, rows[where]) if allow_nan else rows[where]
        high, low = float(block.max()), float(block.min())
        size = max(size, high, -low)
        if not (math.isfinite(high) and math.isfinite(low)):
            row, column = np.argwhere(~np.isfinite(block))[0]
            refuse_value(block[row, column], name, where.start + row, column)
    return check_size(float(size), name)


@compiled
def largest(x: jax.Array) -> jax.Array:
    """The largest |x|, found where x lies; NaN if a value is not finite."""
    return jnp.where(jnp.isfinite(x).all(), jnp.abs(1.0 * x).max(), jnp.nan)


def refuse_value(value: Any, name: str, row: Any, column: Any) -> NoReturn:
    raise ValueError(
        f"{name} contains {'NaN' if np.isnan(value) else 'infinity'} at row {row}, column {column} "
        "(counting from 0). Remove the row or fill in the value."
    )


def check_size(size: float, name: str) -> float:
    if size > _LARGEST:
        raise ValueError(f"{name} holds {size:.3g}; the limit is {_LARGEST:g}. Rescale it.")
    return size


def check_untraced(what: str, instead: str, *given: Any) -> None:
    """For a call that works on the host, name the one to use under a trace."""
    if is_tracing(given):
        raise TypeError(f"{what} cannot run under jit, vmap or grad. There, use {instead}.")


def check_features(x: Any, n_features: int) -> None:
    if x.shape[-1] != n_features:
        raise ValueError(f"x has {x.shape[-1]} features, but the codebook has {n_features}.")


def check_count(value: Any, name: str, least: int = 1) -> int:
    """`value` as an int, if it is a whole number of at least `least`."""
    if isinstance(value, bool) or not isinstance(value, numbers.Integral) or int(value) < least:
        raise ValueError(f"{name} must be a whole number of at least {least}, got {value!r}.")
    return int(value)


def check_non_negative(value: Any, name: str) -> float:
    if not isinstance(value, numbers.Real) or not 0 <= float(value) < np.inf:
        raise ValueError(f"{name} must be a finite number of at least 0, got {value!r}.")
    return float(value)


def check_positive(value: Any, name: str) -> float:
    if check_non_negative(value, name) == 0:
        raise ValueError(f"{name} must be positive, got 0.")
    return float(value)


def check_choice(value: Any, name: str, choices: Any) -> None:
    if value not in list(choices):
        raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}; got {value!r}.")


def check_weights(sample_weight: Any, n_rows: int) -> AnyArray:
    xp = jnp if is_traced(sample_weight) else np
    weight = xp.asarray(to_host(real_array(sample_weight, "sample_weight")), float)
    weight = xp.full(n_rows, weight) if weight.ndim == 0 else weight
    if weight.shape != (n_rows,):
        raise ValueError(f"Expected sample_weight of shape ({n_rows},), got {weight.shape}.")
    if xp is jnp:
        return weight
    if (bad := np.flatnonzero(~np.isfinite(weight) | (weight < 0))).size:
        raise ValueError(
            f"sample_weight must be finite and not negative; row {bad[0]} has {weight[bad[0]]}."
        )
    if not weight.any():
        raise ValueError("Every sample weight is zero, so there is nothing to learn from.")
    return weight
