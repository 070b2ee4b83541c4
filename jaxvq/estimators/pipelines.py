"""A model with or without the scaler that the command puts in front of it, seen as one thing."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import ArrayLike, Float, Int
from sklearn.base import is_regressor
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import StandardScaler

from .._core import nearest

_ELEMENTS_PER_BLOCK = 2**22


class Assignment(NamedTuple):
    """Each row's code and its distance from it, as the estimator measures it.

    A row without any value has code -1 and distance NaN.
    """

    code: Int[np.ndarray, " rows"]
    distance: Float[np.ndarray, " rows"]


def behind_scaler(estimator: Any, columns: pd.DataFrame, scale: bool) -> Pipeline:
    """The estimator after a fitted scaler, which keeps the columns' names even if it is idle."""
    scaler = StandardScaler(with_mean=scale, with_std=scale).fit(columns)
    return Pipeline([("scaler", scaler), ("quantizer", estimator)])


def estimator_of(model: Any) -> Any:
    return model[-1] if isinstance(model, Pipeline) else model


def feature_names(model: Any) -> list[str] | None:
    names = getattr(model, "feature_names_in_", None)
    return None if names is None else list(map(str, names))


def is_standardised(model: Any) -> bool:
    return isinstance(model, Pipeline) and getattr(model[0], "scale_", None) is not None


def user_codebook(model: Any) -> Float[np.ndarray, "codes d"]:
    """The codes in the units of the model's input."""
    codebook = estimator_of(model).codebook_
    if not isinstance(model, Pipeline):
        return codebook
    return np.asarray(model[:-1].inverse_transform(np.asarray(codebook, np.float64)))


def prepared(model: Any, x: ArrayLike | pd.DataFrame) -> Any:
    """Rows in the user's units, as the estimator takes them."""
    if (names := feature_names(model)) is not None:
        x = x[names] if isinstance(x, pd.DataFrame) else pd.DataFrame(x, columns=pd.Index(names))  # pyright: ignore
    elif isinstance(x, pd.DataFrame):
        x = x.to_numpy()
    return model[:-1].transform(x) if isinstance(model, Pipeline) else x


def _blocks(model: Any, x: np.ndarray) -> Iterator[Any]:
    """`prepared` rows a block at a time, so that a memory map is never loaded whole."""
    step = max(1, _ELEMENTS_PER_BLOCK // x.shape[1])
    return (prepared(model, x[start : start + step]) for start in range(0, len(x), step))


def assign_rows(model: Any, x: np.ndarray) -> Assignment:
    """Give each row its code. Distances over some of the features are scaled up to all of them."""
    estimator, codes, distances = estimator_of(model), [], []
    for block in _blocks(model, x):
        rows = np.asarray(block)
        is_regression = is_regressor(estimator)
        code = nearest(rows, estimator.codebook_)[0] if is_regression else estimator.predict(block)
        offsets = np.subtract(rows, estimator.codebook_[code], dtype=np.float64)
        n_present = np.count_nonzero(~np.isnan(offsets), axis=1)
        squared = np.nansum(offsets**2, axis=1) * rows.shape[1]
        codes.append(np.asarray(code))
        distances.append(np.sqrt(squared / np.where(n_present, n_present, np.nan)))
    return Assignment(np.concatenate(codes), np.concatenate(distances))


def predict_rows(model: Any, x: np.ndarray) -> np.ndarray:
    return np.concatenate([estimator_of(model).predict(block) for block in _blocks(model, x)])


def filled_column(model: Any, x: np.ndarray, code: np.ndarray, column: int) -> np.ndarray:
    """One feature, with its gaps filled from each row's code, in the user's units."""
    from_code = np.where(code < 0, np.nan, user_codebook(model)[code, column])
    return np.where(np.isnan(x[:, column]), from_code, x[:, column])
