"""Bringing a table's columns to one scale, in spite of long tails and wild values."""

from typing import Any, Self, final

import numpy as np
from jaxtyping import ArrayLike, Bool, Float
from sklearn.base import BaseEstimator, OneToOneFeatureMixin, TransformerMixin
from sklearn.preprocessing import StandardScaler
from sklearn.utils.validation import check_is_fitted, validate_data

from .._core.data import check_choice
from ..estimators.base import all_or_nothing
from ..estimators.inputs import without_lists
from ..storage import register
from .tails import Bend, Tails, far_out, measure_tails

_METHODS = ("robust", "linear", "standard", "none")
_MARGIN = 0.1  # A fresh sample of the same rows often passes the old extremes by a little.


@final
class ColumnScaler(OneToOneFeatureMixin, TransformerMixin, BaseEstimator):
    """Standardises columns, after shortening their long tails and setting wild values aside.

    A value x becomes (f(x) - mean) / scale. In a column with a long tail f(x) is
    asinh((x - origin) / width), a logarithm that also takes zero and negative values, and in any
    other f(x) is x. A value is wild if a wide gap parts it from the rest of its column, and it
    lies alone: a tight group is never wild. NaN stays NaN.

    Args:
        method: "robust" does all of this, and "linear" all but the logarithms. "standard" only
            standardises, wild values included. "none" changes nothing, and only notes the ranges.
        gaps: Turn a wild value into NaN, for an estimator with `allow_missing`. Otherwise, and in
            a row that would have no value left, it becomes the nearest ordinary value.

    Attributes:
        mean_, scale_: The mean and standard deviation of f(x) in each column, without any small
            group that lies far out.
        origin_, width_: Those of f in each column. The width is 0 where f(x) is x.
        range_: The least and the greatest ordinary value of each column.
        limits_: The values of each column below and above which all are wild.
        units_: The unit that each column was written with, if the command found one.
    """

    n_features_in_: int
    units_: dict[str, str]

    def __init__(self, method: str = "robust", *, gaps: bool = False):
        self.method = method
        self.gaps = gaps

    @all_or_nothing
    def fit(self, X: Any, y: None = None) -> Self:
        """Measure each column."""
        check_choice(self.method, "method", _METHODS)
        x = self._validate(X, reset=True)
        if (empty := np.flatnonzero(np.isnan(x).all(axis=0))).size:
            name = getattr(self, "feature_names_in_", range(x.shape[1]))[empty[0]]
            raise ValueError(f"Column {name!r} has no value to learn from. Leave it out.")
        found = np.array([self._measure(column[~np.isnan(column)]) for column in x.T]).T
        self.mean_, self.scale_, self.origin_, self.width_ = found[:4]
        self.range_, self.limits_ = found[4:6], found[6:]
        if not self.tames:
            plain = StandardScaler().fit(x)
            is_unscaled = self.method == "none"
            self.mean_[:], self.scale_[:] = (0, 1) if is_unscaled else (plain.mean_, plain.scale_)
        return self

    def transform(self, X: Any) -> Float[np.ndarray, "rows d"]:
        """The rows as an estimator should see them."""
        x = self._validate(X, reset=False)
        if self.tames and (wild := self.wild(x)).any():
            has_others = ~(wild | np.isnan(x)).all(axis=1, keepdims=True)
            nearest = np.clip(x, *self.range_)
            x = np.where(wild, np.where(has_others & self.gaps, np.nan, nearest), x)
        return self.rescale(x)

    def rescale(self, x: Float[ArrayLike, "rows d"]) -> Float[np.ndarray, "rows d"]:
        """Like `transform`, but wild values stay as far out as they are."""
        y = np.array(x, np.float64, order="C")
        for j in np.flatnonzero(self.width_).tolist():
            y[:, j] = self.tails(j).bend(y[:, j])
        y -= self.mean_
        y /= self.scale_
        return y

    def inverse_transform(self, X: Float[ArrayLike, "rows d"]) -> Float[np.ndarray, "rows d"]:
        """Scaled rows or codes in the columns' own units."""
        x = np.asarray(X, np.float64) * self.scale_ + self.mean_
        for j in np.flatnonzero(self.width_).tolist():
            x[:, j] = self.tails(j).bend.undo(x[:, j])
        return x

    def wild(self, x: Float[np.ndarray, "rows d"]) -> Bool[np.ndarray, "rows d"]:
        """Which values are wild."""
        return (x < self.limits_[0]) | (x > self.limits_[1])

    def bounds(self) -> Float[np.ndarray, "2 d"]:
        """For each column, the values beyond which one is wild or well outside `range_`."""
        low, high = self.rescale(self.range_)
        margin = _MARGIN * (high - low) + 1e-9 * (abs(low) + abs(high))
        return np.clip(
            self.inverse_transform(np.array([low - margin, high + margin])), *self.limits_
        )

    def tails(self, column: int) -> Tails:
        """One column's f, and its limits."""
        return Tails(Bend(self.origin_[column], self.width_[column]), *self.limits_[:, column])

    @property
    def tames(self) -> bool:
        """Whether wild values are kept from the estimator."""
        return self.method in ("robust", "linear")

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags

    def _measure(self, values: Float[np.ndarray, " rows"]) -> list[float]:
        bend, floor, ceiling = measure_tails(values)
        ordinary = values[(floor <= values) & (values <= ceiling)]
        bend = bend if self.method == "robust" else Bend()
        # A far group would set the scale, and so squash whatever parts the other rows.
        bent = bend(ordinary[~far_out(ordinary)] if bend.width else ordinary)
        scale = (bent.std() or 1) if np.ptp(bent) else 1
        return [bent.mean(), scale, *bend, ordinary.min(), ordinary.max(), floor, ceiling]

    def _validate(self, X: Any, reset: bool) -> np.ndarray:
        if not reset:
            check_is_fitted(self, "scale_")
        X = without_lists(X)
        return validate_data(self, X, reset=reset, dtype=np.float64, ensure_all_finite="allow-nan")  # pyright: ignore


register(ColumnScaler=ColumnScaler)
