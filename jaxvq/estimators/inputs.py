"""What estimators take in: tables and arrays by scikit-learn's conventions."""

from typing import Any

import jax
import numpy as np
import pandas as pd
import scipy.sparse
from sklearn.utils import get_tags
from sklearn.utils.validation import check_array, validate_data

from .._core.data import as_matrix, real_array


def validated(estimator: Any, X: Any, reset: bool) -> Any:
    """X as numbers, once its columns are known to be those of the fit, or with `reset` are noted.

    A JAX array stays where it is.
    """
    if is_plain(estimator, X, reset):  # scikit-learn's checks would outlast the work on a few rows
        estimator.n_features_in_ = X.shape[1]
        return X
    rows = _rows(estimator, X := without_lists(X))
    try:
        validate_data(estimator, X, reset=reset, skip_check_array=True)
    except ValueError as error:
        if "same order" not in str(error):
            raise
        fitted = list(estimator.feature_names_in_)
        raise ValueError(f"{error}Expected {fitted}, got {list(X.columns)}.") from None
    return rows


def is_plain(estimator: Any, X: Any, reset: bool = False) -> bool:
    """Whether X is a bare matrix of floats, with the features of a fit that had no column names."""
    if type(X) is not np.ndarray or X.dtype.kind != "f" or hasattr(estimator, "feature_names_in_"):
        return False
    has_features = reset or X.shape[1:] == (getattr(estimator, "n_features_in_", None),)
    return X.size > 0 and X.ndim == 2 and has_features


def without_lists(X: Any) -> Any:
    """A frame's or a series' lists of numbers, such as embeddings, as a column for each entry."""
    frame = X.to_frame() if isinstance(X, pd.Series) else X
    if not isinstance(frame, pd.DataFrame) or all(dtype.kind != "O" for dtype in frame.dtypes):
        return X
    from ..io import spread_lists

    spread, blocks, uneven = spread_lists(frame)
    for name, column in spread.items():
        if column.dtype.kind == "O" and any(map(np.ndim, column.dropna().head(1))):
            fault = uneven.get(str(name))
            raise ValueError(
                f"The lists in column {name!r} are not all of numbers and of one length"
                f"{f': {fault} (counting from 1)' if fault else ''}. "
                "Correct them, or leave the column out."
            )
    return spread if blocks else X


def feature_names(model: Any) -> list[str] | None:
    names = getattr(model, "feature_names_in_", None)
    return None if names is None else list(map(str, names))


def _rows(estimator: Any, X: Any) -> Any:
    if isinstance(X, jax.Array):
        return as_matrix(X)
    formats = ["csr"] if get_tags(estimator).input_tags.sparse else False
    options = {"accept_sparse": formats, "estimator": estimator, "input_name": "X"}
    return check_array(_numbers(X), ensure_all_finite=False, **options)


def _numbers(X: Any) -> Any:
    if hasattr(X, "select_dtypes"):
        if times := list(X.select_dtypes(["datetime", "datetimetz", "timedelta"])):
            raise ValueError(f"The columns {times} do not hold numbers. Leave them out.")
        return real_array(X) if any(dtype == np.dtype(object) for dtype in X.dtypes) else X
    return X if scipy.sparse.issparse(X) else real_array(X)
