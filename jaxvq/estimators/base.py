"""What every estimator shares: scikit-learn's conventions, and jaxvq's input checks."""

import warnings
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jaxtyping import ArrayLike, Float, PRNGKeyArray
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.validation import check_is_fitted, check_random_state, validate_data

from .._core import Source

Progress = Callable[[int, int, float], None]
"""Called during a fit with the iterations done, the most there will be, and the current error."""


class AbstractEstimator(BaseEstimator):
    """Fitted state lives only in attributes that end in an underscore; `save` stores those."""

    random_state: Any

    def _fit_source(self, X: ArrayLike, sample_weight: ArrayLike | None) -> Source:
        return Source.of(self._validate(X, reset=True), sample_weight)

    def _source(self, X: ArrayLike, sample_weight: ArrayLike | None = None) -> Source:
        check_is_fitted(self, "codebook_")
        return Source.of(self._validate(X, reset=False), sample_weight)

    def _validate(self, X: Any, reset: bool) -> np.ndarray:
        try:
            return validate_data(self, X, reset=reset, dtype="numeric", ensure_all_finite=False)  # pyright: ignore
        except ValueError as error:
            if "same order" not in str(error):
                raise
            fitted = list(self.feature_names_in_)  # pyright: ignore[reportAttributeAccessIssue]
            raise ValueError(f"{error}Expected {fitted}, got {list(X.columns)}.") from None

    def _key(self) -> PRNGKeyArray:
        return key_of(self.random_state)


class AbstractQuantizer(ClassNamePrefixFeaturesOutMixin, TransformerMixin, AbstractEstimator):
    """An estimator with a codebook, whose `transform` has one column per code."""

    codebook_: Float[np.ndarray, "codes d"]
    labels_: np.ndarray
    fit: Callable

    def fit_predict(self, X: ArrayLike, y: None = None, **fit_params: Any) -> np.ndarray:
        """Fit, and return each row's code."""
        return self.fit(X, **fit_params).labels_

    @property
    def _n_features_out(self) -> int:
        return len(self.codebook_)


def key_of(random_state: Any) -> PRNGKeyArray:
    return jax.random.key(check_random_state(random_state).randint(2**31 - 1))


def warn_if_few_distinct(source: Source, n_codes: int) -> None:
    if (distinct := source.count_distinct(n_codes)) < n_codes:
        warnings.warn(
            f"Only {distinct} distinct rows exist for {n_codes} codes, so some codes are spare.",
            ConvergenceWarning,
            stacklevel=3,
        )
