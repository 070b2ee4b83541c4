"""A model with or without the scaler that the command puts in front of it, seen as one thing."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import ArrayLike, Float, Int
from sklearn.base import is_regressor
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import StandardScaler

from .._core import data, nearest
from ..estimators.base import AbstractEstimator
from ..estimators.inputs import feature_names, without_lists
from ..io import Table, default_names
from .scaling import ColumnScaler

_ELEMENTS_PER_BLOCK = 2**22

Model = AbstractEstimator | Pipeline
"""An estimator, or a pipeline that ends in one."""


class Assignment(NamedTuple):
    """Each row's code and its distance from it, as the estimator measures it.

    A row without any value has code -1. Its distance is NaN, as is that of any row with at most
    half of its values, since so few lie near some code whatever the row is like.
    """

    code: Int[np.ndarray, " rows"]
    distance: Float[np.ndarray, " rows"]


def behind_scaler(
    estimator: AbstractEstimator,
    columns: pd.DataFrame,
    scale: bool | str,
    units: dict[str, str] | None = None,
) -> Pipeline:
    """The estimator after a fitted scaler, which keeps the columns' names even if it scales none.

    `scale` is a method of `ColumnScaler`, or True for the best one, or False for none.
    """
    # A logarithm would bend the straight lines that a regressor fits.
    best = "linear" if is_regressor(estimator) else "robust"
    method = scale if isinstance(scale, str) else best if scale else "none"
    scaler = ColumnScaler(method, gaps=bool(getattr(estimator, "allow_missing", False)))
    scaler.fit(columns).units_ = units or {}
    return in_front(scaler, estimator)


def check_units(model: Model, table: Table) -> None:
    """Refuse a column that is written in another unit than the one trained on."""
    for name, then in getattr(scaler_of(model), "units_", {}).items():
        if (now := table.units.get(name, then)) != then:
            raise ValueError(
                f"column {name!r} is in {now}, but the model was trained on {then}. Convert it; "
                "or, if the two are the same unit, write it as the training table did."
            )


def in_front(scaler: ColumnScaler, estimator: AbstractEstimator) -> Pipeline:
    return Pipeline([("scaler", scaler), ("quantizer", estimator)])


def scaler_of(model: Model) -> ColumnScaler | None:
    """The model's scaler. A `StandardScaler` is given as the same scaling, with no known range."""
    scaler = model[0] if isinstance(model, Pipeline) and len(model) == 2 else None
    if not isinstance(scaler, StandardScaler):
        return scaler if isinstance(scaler, ColumnScaler) else None
    zeros = np.zeros(n_features(model))
    same = ColumnScaler("standard" if scaler.with_mean or scaler.with_std else "none")
    same.mean_ = zeros + (scaler.mean_ if scaler.with_mean else 0)  # pyright: ignore
    same.scale_ = zeros + (scaler.scale_ if scaler.with_std else 1)  # pyright: ignore
    same.origin_ = same.width_ = zeros
    same.range_ = same.limits_ = np.array([zeros - np.inf, zeros + np.inf])
    return same


def estimator_of(model: Model) -> Any:
    """The type is left open, since the fitted attributes differ between estimators."""
    return model[-1] if isinstance(model, Pipeline) else model


def n_features(model: Model) -> int:
    return model.n_features_in_  # pyright: ignore[reportAttributeAccessIssue]


def column_names(model: Model) -> list[str]:
    """The features' names, or x0, x1, ... if the model knows none."""
    return feature_names(model) or default_names(n_features(model))


def is_standardised(model: Model) -> bool:
    return (scaler := scaler_of(model)) is not None and scaler.method != "none"


def user_codebook(model: Model) -> Float[np.ndarray, "codes d"]:
    """The codes in the units of the model's input."""
    codebook = estimator_of(model).codebook_
    if not isinstance(model, Pipeline):
        return codebook
    return np.asarray(model[:-1].inverse_transform(np.asarray(codebook, np.float64)))


def prepared(model: Model, x: ArrayLike | pd.DataFrame) -> Any:
    """Rows in the user's units, as the estimator takes them."""
    x = without_lists(x)
    if (names := feature_names(model)) is not None:
        x = x[names] if isinstance(x, pd.DataFrame) else pd.DataFrame(x, columns=pd.Index(names))  # pyright: ignore
    elif isinstance(x, pd.DataFrame):
        x = x.to_numpy()
    return model[:-1].transform(x) if isinstance(model, Pipeline) else x


def blocks(x: np.ndarray) -> Iterator[np.ndarray]:
    """Rows a block at a time, so that a memory map is never loaded whole."""
    return (x[where] for where in data.blocks(len(x), _ELEMENTS_PER_BLOCK // x.shape[1]))


def draw_rows(x: np.ndarray, most: int, seed: Any) -> np.ndarray:
    """At most so many of the rows, in their order."""
    if len(x) <= most:
        return x
    return x[np.sort(np.random.default_rng(seed).choice(len(x), most, replace=False))]


def assign_rows(model: Model, x: np.ndarray) -> Assignment:
    """Give each row its code. Distances over some of the features are scaled up to all of them."""
    estimator, scaler, width = estimator_of(model), scaler_of(model), x.shape[1]
    codes, distances = [], []
    for block in blocks(x):
        code = _answers(model, block, _find_codes, -1)
        # A wild value takes no part in the choice of a code, but it counts in the distance.
        seen = np.asarray(prepared(model, block)) if scaler is None else scaler.rescale(block)
        seen = data.metric_named(estimator.metric).enter(seen)
        offsets = np.subtract(seen, estimator.codebook_[code], dtype=np.float64)
        n_present = np.count_nonzero(~np.isnan(offsets), axis=1)
        squared = np.nansum(offsets**2, axis=1) * width
        codes.append(code)
        distances.append(np.sqrt(squared / np.where(2 * n_present > width, n_present, np.nan)))
    return Assignment(np.concatenate(codes), np.concatenate(distances))


def predict_rows(model: Model, x: np.ndarray) -> Float[np.ndarray, " rows"]:
    predict = type(estimator_of(model)).predict
    return np.concatenate([_answers(model, block, predict, np.nan) for block in blocks(x)])


def _find_codes(estimator: Any, rows: Any) -> Any:
    if is_regressor(estimator):
        return nearest(np.asarray(rows), estimator.codebook_)[0]
    return estimator.predict(rows)


def _answers(model: Model, block: np.ndarray, answer: Callable, blank: float) -> np.ndarray:
    """The estimator's answers, and `blank` for the rows without any value, which it may refuse."""
    is_empty = np.isnan(block).all(axis=1)
    if not is_empty.any():
        return np.asarray(answer(estimator_of(model), prepared(model, block)))
    answers = np.full(len(block), blank)
    if not is_empty.all():
        answers[~is_empty] = _answers(model, block[~is_empty], answer, blank)
    return answers


def filled_column(model: Model, x: np.ndarray, code: np.ndarray, column: int) -> np.ndarray:
    """One feature, with its gaps filled from each row's code, in the user's units."""
    from_code = np.where(code < 0, np.nan, user_codebook(model)[code, column])
    return np.where(np.isnan(x[:, column]), from_code, x[:, column])
