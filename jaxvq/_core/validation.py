"""Checks on what users pass in. They run on the host, before anything is traced."""

import numbers
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from .precision import AnyArray

MAX_ROWS = 2**31 - 1
MAX_FEATURES = 2**16
_SCAN_ELEMENTS = 2**17  # stays in the cache between its two readings
_LARGEST = 1e150  # squares must fit in float64


def as_matrix(values: Any, name: str = "x") -> AnyArray:
    """`values` as a real (rows, features) array, without copying one that already is."""
    x = values if isinstance(values, jax.Array) else np.asarray(unmasked(values))
    if not any(jnp.issubdtype(x.dtype, kind) for kind in (jnp.floating, jnp.integer, jnp.bool_)):
        raise ValueError(f"Expected real numbers in {name}, got dtype {x.dtype}.")
    if x.ndim != 2:
        cure = " Use reshape(-1, 1) for one feature, or reshape(1, -1) for one row." * (x.ndim == 1)
        raise ValueError(f"Expected {name} of shape (rows, features), got {x.shape}.{cure}")
    if 0 in x.shape:
        raise ValueError(f"{name} is empty: it has shape {x.shape}.")
    if len(x) > MAX_ROWS or x.shape[1] > MAX_FEATURES:
        raise ValueError(
            f"{name} has shape {x.shape}; the limits are {MAX_ROWS:,} rows and {MAX_FEATURES:,} "
            "features. Use partial_fit on pieces, or reduce the features."
        )
    return x


def unmasked(values: Any) -> Any:
    """A masked array with NaN under its mask, which NumPy's conversions would drop."""
    return (
        np.ma.filled(1.0 * values, np.nan)
        if np.ma.isMaskedArray(values) and np.ma.is_masked(values)
        else values
    )


def check_finite(x: AnyArray, name: str = "x", allow_nan: bool = False) -> float:
    """Refuse NaN and infinity, naming the first place that holds one. Returns the largest |x|."""
    step, largest = max(1, _SCAN_ELEMENTS // x.shape[1]), 0.0
    for start in range(0, len(x), step):
        block = np.asarray(x[start : start + step])
        block = np.where(np.isnan(block), 0, block) if allow_nan else block
        size = np.maximum(float(block.max()), -float(block.min()))
        if not np.isfinite(size):
            row, column = np.argwhere(~np.isfinite(block))[0]
            what = "NaN" if np.isnan(block[row, column]) else "infinity"
            raise ValueError(
                f"{name} contains {what} at row {start + row}, column {column} (counting from 0). "
                "Remove the row or fill in the value."
            )
        largest = max(largest, float(size))
    if largest > _LARGEST:
        raise ValueError(f"{name} holds {largest:.3g}; the limit is {_LARGEST:g}. Rescale it.")
    return largest


def check_features(x: AnyArray, n_features: int) -> None:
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


def check_choice(value: Any, name: str, choices: Any) -> None:
    if value not in list(choices):
        raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}; got {value!r}.")


def check_weights(sample_weight: Any, n_rows: int) -> np.ndarray:
    weight = np.asarray(sample_weight, np.float64)
    weight = np.full(n_rows, weight) if weight.ndim == 0 else weight
    if weight.shape != (n_rows,):
        raise ValueError(f"Expected sample_weight of shape ({n_rows},), got {weight.shape}.")
    if (bad := np.flatnonzero(~np.isfinite(weight) | (weight < 0))).size:
        raise ValueError(
            f"sample_weight must be finite and not negative; row {bad[0]} has {weight[bad[0]]}."
        )
    if not weight.any():
        raise ValueError("Every sample weight is zero, so there is nothing to learn from.")
    return weight
