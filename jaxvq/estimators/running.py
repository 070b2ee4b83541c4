"""Estimators whose code vectors are means, and so can learn from pieces and round gaps."""

import abc
from typing import Any, Self

import numpy as np
from jaxtyping import ArrayLike, Float, UInt32

from .._core.data import Dataset, checksums
from .._core.fit import nearest_codes
from .._core.ops import to_host
from ..hard.pieces import Absorbed, absorb
from ..hard.rule import AbstractWinnerRule
from .base import AbstractHardQuantizer, all_or_nothing
from .inputs import validated


class AbstractRunningQuantizer(AbstractHardQuantizer):
    """Its code vectors are weighted means, so it can learn from pieces and round gaps.

    With `allow_missing`, a row with NaN takes part through the values that it has, and its
    distances are scaled up to the full number of features. A row with none gets the code -1.

    Attributes:
        counts_: The weight that each code has won.
        feature_counts_: The weight behind each code, which `partial_fit` carries on from: one
            column, or one for each feature if rows had gaps.
        code_checksums_: They tell `partial_fit` which count is whose if you reorder the codes.
    """

    allow_missing: bool
    counts_: Float[np.ndarray, " codes"]
    feature_counts_: Float[np.ndarray, "codes _"]
    code_checksums_: UInt32[np.ndarray, " codes"]

    @abc.abstractmethod
    def _last_rule(self) -> AbstractWinnerRule:
        """The rule as it stands at the end of a fit."""

    @abc.abstractmethod
    def _revived(
        self, now: Absorbed, won: np.ndarray, piece: Dataset
    ) -> tuple[Absorbed, np.ndarray]:
        """After any moves beyond the running means that a piece calls for."""

    @all_or_nothing
    def partial_fit(
        self, X: ArrayLike, y: None = None, sample_weight: ArrayLike | None = None
    ) -> Self:
        """Learn from one more piece of the data, keeping each code vector a mean over all pieces.

        The first piece is fitted in full. From the second on, the codebook is kept in float64.
        """
        if not hasattr(self, "codebook_"):
            return self.fit(X, sample_weight=sample_weight)
        if not hasattr(self, "counts_"):
            raise ValueError(
                "These codes were assigned rather than fitted, so partial_fit cannot tell how many "
                "rows stand behind each. Pass them as init instead."
            )
        piece, order = self._dataset(X, sample_weight).as_float64(), self._order_of_counts()
        now = absorb(self._last_rule(), self.codebook_, self.feature_counts_[order], piece)
        now, self.counts_ = self._revived(now, self.counts_[order] + now.cells.mass, piece)
        self.feature_counts_, self.code_checksums_ = now.counts, checksums(now.prototypes)
        return self._keep(piece, now.prototypes, self.n_iter_ + 1)

    def fill(self, X: ArrayLike) -> Float[np.ndarray, "rows d"]:
        """A copy with each gap filled from the row's code vector. An empty row stays NaN."""
        dataset = self._dataset(X)
        if dataset.is_sparse:
            raise TypeError("Sparse rows have no gaps to fill.")
        rows, labels = (
            to_host(validated(self, X, reset=False)),
            nearest_codes(dataset, self.codebook_)[0],
        )
        return np.where(np.isnan(rows) & (labels >= 0), self.codebook_[labels[:, 0]], rows)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan, tags.input_tags.sparse = bool(self.allow_missing), True
        return tags

    def _count(self, dataset: Dataset) -> Self:
        """Finish a fit, by noting the weight behind each code."""
        self.counts_ = 1.0 * dataset.tally(self.labels_, len(self.codebook_))
        self.feature_counts_, self.code_checksums_ = (
            self.counts_[:, None],
            checksums(self.codebook_),
        )
        if dataset.gaps is not None or not dataset.metric.is_flat:  # it is not the weight won
            none = np.zeros_like(self.feature_counts_)
            self.feature_counts_ = absorb(self._last_rule(), self.codebook_, none, dataset).counts
        return self

    def _order_of_counts(self) -> Any:
        now, counted = checksums(self.codebook_), self.code_checksums_
        if not np.array_equal(np.sort(now), np.sort(counted)):
            raise ValueError(
                "The codes were edited after the fit, so partial_fit cannot tell how many rows "
                "stand behind each. Reorder them only, or fit anew with init set to your codes."
            )
        return np.argsort(counted, kind="stable")[np.argsort(np.argsort(now, kind="stable"))]
