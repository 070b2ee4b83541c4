"""What every estimator shares: scikit-learn's conventions, and jaxvq's input checks."""

import functools
import warnings
from collections.abc import Callable
from typing import Any, ClassVar, Self, TypeVar, cast

import numpy as np
from jaxtyping import ArrayLike, Float, Int, PRNGKeyArray
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.validation import check_is_fitted

from .. import metrics
from .._core.data import (
    Dataset,
    as_matrix,
    check_features,
    check_finite,
    check_untraced,
    count_distinct,
)
from .._core.fit import distances_to_codes, nearest_codes, nearest_if_sound
from .._core.ops import to_host
from ..hard.lloyd import assign
from .inputs import is_plain, validated
from .seeds import Seed, key_for_fit

_Method = TypeVar("_Method", bound=Callable)


def all_or_nothing(method: _Method) -> _Method:
    """If the method raises, the estimator is as it was. It must not change an array in place."""

    @functools.wraps(method)
    def guarded(self: Any, *args: Any, **kwargs: Any) -> Any:
        before = dict(vars(self))
        try:
            return method(self, *args, **kwargs)
        except BaseException:
            vars(self).clear()
            vars(self).update(before)
            raise

    return cast(_Method, guarded)


class AbstractEstimator(BaseEstimator):
    """Fitted state lives only in attributes that end in an underscore; `save` stores those.

    Attributes:
        n_features_in_: The number of features in the training rows.
        feature_names_in_: Their names, if they were a table's columns.
        metric_: The metric that the fit used.
    """

    random_state: Seed
    feature_names_in_: np.ndarray
    metric: str = "euclidean"
    _fitted_attribute: ClassVar[str] = "codebook_"
    # What to call under a trace in place of `fit`, and of the methods that apply the model.
    _traceable_fit: ClassVar[str]
    _traceable_use: ClassVar[str] = "jaxvq.nearest(x, model.codebook_)"

    def _dataset_to_fit(self, X: ArrayLike | Dataset, sample_weight: ArrayLike | None) -> Dataset:
        check_untraced(f"{type(self).__name__}.fit", self._traceable_fit, X, sample_weight)
        for name in [name for name in vars(self) if name.endswith("_") and name[0] != "_"]:
            delattr(self, name)  # the command adds some, such as `clusters_`, that no fit renews
        dataset = X if isinstance(X, Dataset) else self._checked(X, sample_weight, reset=True)
        if dataset.gaps and (unknown := np.flatnonzero(np.isnan(dataset.gaps.means))).size:
            raise ValueError(f"Column {unknown[0]} of x has no value to learn from. Leave it out.")
        self.metric_ = self.metric
        return dataset

    def _check_fitted(self) -> None:
        check_is_fitted(self, self._fitted_attribute)
        if (fitted := getattr(self, "metric_", self.metric)) != self.metric:
            raise ValueError(
                f"This model was fitted with metric={fitted!r}, and its codes do not suit "
                f"metric={self.metric!r}. Fit it again, or set the metric back."
            )
        for name, (actual, unit) in self._reported().items():
            shown = np.asarray(getattr(self, name))
            if shown.shape != np.shape(actual) or not np.allclose(
                shown, actual, 1e-12, 1e-5 * unit
            ):
                raise ValueError(
                    f"{name} was edited after the fit, but it only reports what model_ holds. "
                    "Undo the edit, and assign a changed model to model_ instead."
                )

    def _reported(self) -> dict[str, tuple[Any, Any]]:
        """The attributes that only report what `model_` holds: each one's value and its unit."""
        return {}

    def __setattr__(self, name: str, value: Any) -> None:
        super().__setattr__(name, value)
        if name == "model_":
            vars(self).update({name: pair[0] for name, pair in self._reported().items()})

    def _dataset(self, X: ArrayLike, sample_weight: ArrayLike | None = None) -> Dataset:
        self._check_fitted()
        check_untraced(f"A method of {type(self).__name__}", self._traceable_use, X, sample_weight)
        return self._checked(X, sample_weight, reset=False)

    def _checked(self, X: ArrayLike, sample_weight: ArrayLike | None, reset: bool) -> Dataset:
        return Dataset.of(
            validated(self, X, reset), sample_weight, self.metric, allow_nan=self._allows_gaps
        )

    @property
    def _allows_gaps(self) -> bool:
        return bool(getattr(self, "allow_missing", False))

    def _key(self) -> PRNGKeyArray:
        return key_for_fit(self)


class AbstractCodebookEstimator(
    ClassNamePrefixFeaturesOutMixin, TransformerMixin, AbstractEstimator
):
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


class AbstractHardQuantizer(AbstractCodebookEstimator):
    """A quantiser that gives each row its nearest code.

    Attributes:
        codebook_: The code vectors, in the units of X.
        labels_: The nearest code of each training row.
        inertia_: The training rows' weighted sum of squared distances to their code vectors.
        n_iter_: The iterations or epochs run.
    """

    def predict(self, X: ArrayLike) -> Int[np.ndarray, " rows"]:
        """The nearest code of each row; among equals, that of lowest index."""
        is_simple = (
            self.metric == getattr(self, "metric_", self.metric) == "euclidean"
            and not self._allows_gaps
        )
        if is_simple and hasattr(self, "codebook_") and is_plain(self, X):
            check_untraced(f"{type(self).__name__}.predict", self._traceable_use, X)
            if (found := nearest_if_sound(X, self.codebook_, "codebook_")) is not None:
                return found[0][:, 0]
        return nearest_codes(self._dataset(X), self.codebook_)[0][:, 0]

    def transform(self, X: ArrayLike) -> Float[np.ndarray, "rows codes"]:
        """The distance from each row to every code vector."""
        return distances_to_codes(self._dataset(X), self.codebook_)

    def score(self, X: ArrayLike, y: None = None, sample_weight: ArrayLike | None = None) -> float:
        """Minus the sum of squared distances to the winners, as scikit-learn has it."""
        return -assign(self._dataset(X, sample_weight), self.codebook_)[1]

    def quantization_error(self, X: ArrayLike, sample_weight: ArrayLike | None = None) -> float:
        """The mean distance from a row to its nearest code vector."""
        return metrics.quantization_error(self._dataset(X, sample_weight), self.codebook_)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]  # pyright: ignore
        return tags

    def _dataset(self, X: ArrayLike, sample_weight: ArrayLike | None = None) -> Dataset:
        dataset = super()._dataset(X, sample_weight)
        self._check_codebook(dataset.reader.rows)
        return dataset

    def _check_codebook(self, rows: Any) -> None:
        """Users may edit the codebook after a fit."""
        check_finite(codes := as_matrix(self.codebook_, "codebook_"), "codebook_")
        check_features(rows, codes.shape[1])

    def _keep(
        self, dataset: Dataset, codebook: ArrayLike, n_iter: int, assignment: Any = None
    ) -> Self:
        """Finish a fit, with the rows' labels and inertia if they are known.

        The codes take the precision of the rows.
        """
        self.codebook_, self.n_iter_ = np.array(codebook, dataset.dtype), n_iter
        self.labels_, self.inertia_ = to_host(assignment or assign(dataset, self.codebook_))
        return self


def given_codes(init: Any, n_codes: int, dataset: Dataset) -> Float[np.ndarray, "codes d"]:
    """The user's own start, checked."""
    if np.shape(init) != (expected := (n_codes, dataset.n_features)):
        raise ValueError(f"Expected init of shape {expected}, got {np.shape(init)}.")
    return np.asarray(dataset.checked_codes(init, "init"))


def warn_if_few_distinct(dataset: Dataset, n_codes: int, expected: int | None = None) -> None:
    """Warn if fewer distinct rows exist than `expected`, which is by default one for each code."""
    expected = n_codes if expected is None else expected
    if (distinct := count_distinct(dataset, expected)) < expected:
        warnings.warn(
            f"Only {distinct} distinct rows exist for {n_codes} codes, so some codes are spare.",
            ConvergenceWarning,
            stacklevel=4,
        )
