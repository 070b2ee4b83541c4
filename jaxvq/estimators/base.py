"""What every estimator shares: scikit-learn's conventions, and jaxvq's input checks."""

import abc
import functools
import warnings
from collections.abc import Callable
from typing import Any, Self

import jax
import numpy as np
from jaxtyping import Array, ArrayLike, Float, Int, PRNGKeyArray
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import get_tags
from sklearn.utils.validation import check_is_fitted, check_random_state, validate_data

from .. import metrics
from .._core import (
    Loop,
    Source,
    as_matrix,
    check_finite,
    from_first_host,
    nearest,
    squared_distances,
    unmasked,
)
from ..hard.pieces import absorb, wins
from ..hard.rule import AbstractWinnerRule

Progress = Callable[[int, int, float], None]
"""Called during a fit with the iterations done, the most there will be, and the current error."""


class AbstractEstimator(BaseEstimator):
    """Fitted state lives only in attributes that end in an underscore; `save` stores those."""

    random_state: Any
    feature_names_in_: np.ndarray

    def _fit_source(self, X: ArrayLike, sample_weight: ArrayLike | None) -> Source:
        source = Source.of(self._validate(X, reset=True), sample_weight, self._allows_nan)
        if (
            source.gaps is not None
            and (unknown := np.flatnonzero(np.isnan(source.gaps.means))).size
        ):
            raise ValueError(f"Column {unknown[0]} of x has no value to learn from. Leave it out.")
        return source

    def _source(self, X: ArrayLike, sample_weight: ArrayLike | None = None) -> Source:
        check_is_fitted(self, "codebook_")
        return Source.of(self._validate(X, reset=False), sample_weight, self._allows_nan)

    @property
    def _allows_nan(self) -> bool:
        return get_tags(self).input_tags.allow_nan

    def _validate(self, X: Any, reset: bool) -> np.ndarray:
        X = unmasked(X)
        try:
            return validate_data(self, X, reset=reset, dtype="numeric", ensure_all_finite=False)  # pyright: ignore
        except np.exceptions.DTypePromotionError:
            others = list(X.select_dtypes(exclude=["number", "bool"]))
            raise ValueError(f"The columns {others} do not hold numbers. Leave them out.") from None
        except ValueError as error:
            if "same order" not in str(error):
                raise
            fitted = list(self.feature_names_in_)
            raise ValueError(f"{error}Expected {fitted}, got {list(X.columns)}.") from None

    def _key(self) -> PRNGKeyArray:
        """The same on every host, and again when a checkpoint is resumed."""
        seed = np.array(from_first_host(_seed_of(self.random_state)))
        loop = Loop(seed, lambda: (type(self).__name__, self.get_params()))
        return jax.random.key(int(loop.state))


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


class AbstractHardQuantizer(AbstractQuantizer):
    """A quantiser that gives each row its nearest code.

    Attributes:
        codebook_: The codes, in the units of X.
        labels_: The nearest code of each training row.
        inertia_: The training rows' weighted sum of squared distances to those codes.
        n_iter_: The iterations or epochs run.
    """

    def predict(self, X: ArrayLike) -> Int[np.ndarray, " rows"]:
        """The nearest code of each row; among equals, that of lowest index."""
        return np.asarray(nearest(self._source(X), self.codebook_)[0])

    def transform(self, X: ArrayLike) -> Float[np.ndarray, "rows codes"]:
        """The distance from each row to every code."""
        source = self._source(X).holding(self.codebook_)
        with jax.enable_x64(True):
            codes = jax.numpy.asarray(self.codebook_, source.dtype)
            return source.map(lambda x: _distances(x, codes, bool(source.gaps)))

    def score(self, X: ArrayLike, y: None = None, sample_weight: ArrayLike | None = None) -> float:
        """Minus the sum of squared distances to the nearest codes, as scikit-learn has it."""
        return -assign(self._source(X, sample_weight), self.codebook_)[1]

    def quantization_error(self, X: ArrayLike, sample_weight: ArrayLike | None = None) -> float:
        """The mean distance from a row to its nearest code."""
        return metrics.quantization_error(self._source(X, sample_weight), self.codebook_)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]  # pyright: ignore
        return tags

    def _keep(self, source: Source, codebook: ArrayLike, n_iter: int) -> Self:
        """Finish a fit. The codes take the precision of the rows."""
        self.codebook_, self.n_iter_ = np.array(codebook, source.dtype), n_iter
        self.labels_, self.inertia_ = assign(source, self.codebook_)
        return self


class AbstractRunningQuantizer(AbstractHardQuantizer):
    """A quantiser whose codes are weighted means, and so can learn from pieces and round gaps.

    With `allow_missing`, a row with NaN takes part through the values that it has, and its
    distances are scaled up to the full number of features. A row with none gets the code -1.

    Attributes:
        counts_: The weight that each code has won.
        feature_counts_: The weight behind each code, which `partial_fit` carries on from: one
            column, or one for each feature if rows had gaps.
    """

    allow_missing: bool
    counts_: Float[np.ndarray, " codes"]
    feature_counts_: Float[np.ndarray, "codes _"]

    @abc.abstractmethod
    def _last_rule(self) -> AbstractWinnerRule:
        """The rule as it stands at the end of a fit."""

    def partial_fit(
        self, X: ArrayLike, y: None = None, sample_weight: ArrayLike | None = None
    ) -> Self:
        """Learn from one more piece of the data, so that each code stays a mean over all pieces.

        The first piece is fitted in full and settles the layout, so it should be typical. From
        the second on, the codes are kept in float64.
        """
        if not hasattr(self, "codebook_"):
            return self.fit(X, sample_weight=sample_weight)
        source = self._source(X, sample_weight)
        rule, behind = self._last_rule(), self.feature_counts_
        codes, self.feature_counts_, won = absorb(rule, self.codebook_, behind, source)
        self.counts_ = self.counts_ + won
        return self._keep(source.holding(codes), codes, self.n_iter_ + 1)

    def fill(self, X: ArrayLike) -> Float[np.ndarray, "rows d"]:
        """A copy with each gap filled from the row's code. A row with no value stays NaN."""
        source = self._source(X)
        labels = np.asarray(nearest(source, self.codebook_)[0])
        gaps = np.isnan(source.rows) & (labels >= 0)[:, None]
        return np.where(gaps, self.codebook_[labels], source.rows)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = bool(self.allow_missing)
        return tags

    def _keep_counted(self, source: Source, codebook: ArrayLike, n_iter: int) -> Self:
        self._keep(source, codebook, n_iter)
        self.counts_ = 1.0 * source.tally(self.labels_, len(self.codebook_))
        if source.gaps is None:
            self.feature_counts_ = self.counts_[:, None]
        else:
            self.feature_counts_ = wins(self._last_rule(), self.codebook_, source)[1]
        return self


def assign(source: Source, codebook: np.ndarray) -> tuple[Int[np.ndarray, " rows"], float]:
    """Each row's nearest code, and the inertia."""
    labels, squared = nearest(source, codebook)
    weighted = squared if source.weight is None else np.nan_to_num(squared) * source.weight
    return np.asarray(labels), float(np.sum(weighted, dtype=np.float64))


def given_codes(init: Any, n_codes: int, source: Source) -> Float[np.ndarray, "codes d"]:
    """The user's own start, checked."""
    codes = np.asarray(as_matrix(init, "init"))
    if codes.shape != (n_codes, source.n_features):
        raise ValueError(
            f"Expected init of shape {(n_codes, source.n_features)}, got {codes.shape}."
        )
    check_finite(codes, "init")
    return codes


@functools.partial(jax.jit, static_argnames="gaps")
def _distances(x: Array, codebook: Array, gaps: bool) -> Array:
    return jax.numpy.sqrt(squared_distances(x, codebook, gaps))


def key_of(random_state: Any) -> PRNGKeyArray:
    return jax.random.key(_seed_of(random_state))


def _seed_of(random_state: Any) -> int:
    return check_random_state(random_state).randint(2**31 - 1)


def warn_if_few_distinct(source: Source, n_codes: int, expected: int | None = None) -> None:
    """Warn if fewer distinct rows exist than `expected`, which is by default one for each code."""
    expected = n_codes if expected is None else expected
    if (distinct := source.count_distinct(expected)) < expected:
        warnings.warn(
            f"Only {distinct} distinct rows exist for {n_codes} codes, so some codes are spare.",
            ConvergenceWarning,
            stacklevel=3,
        )
