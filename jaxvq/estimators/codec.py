"""A vector codec, with scikit-learn's conventions."""

import copy
import dataclasses
import os
from typing import Any, Self, final

import numpy as np
from jaxtyping import ArrayLike, Float, Int

from .. import codec
from .._core.data import Dataset, check_count
from ..recipes import Progress
from .base import AbstractEstimator, all_or_nothing
from .inputs import feature_names, validated
from .seeds import Seed

_MOST_BITS, _MOST_BITS_PER_FEATURE = 1024, 4  # whichever allows more


@final
@dataclasses.dataclass(frozen=True)
class ColumnCheck:
    """Refuses queries whose columns are not those that this estimator was fitted to."""

    estimator: Any

    def __call__(self, X: ArrayLike) -> ArrayLike:
        return validated(self.estimator, X, reset=False)


@final
class Codec(AbstractEstimator):
    """Stores each vector in a fixed number of bits, as unordered events from a shared codebook.

    Args:
        bits: Bits per vector: a multiple of 8, up to 1,024 or 4 for each feature. Beyond 64, a
            trellis gets those that it uses better than events do.
        metric: What a search orders by: "euclidean", "cosine" or "dot". With "cosine", only the
            rows' directions are stored. With "dot", a byte or two hold each row's length.
        beam: How many partial choices `encode` keeps. More is slower and lowers the error. By
            default 16, or 4 with a trellis; without the CPU kernel 3, or 2 beyond 128 features. It
            may be changed after `fit`, which ignores it.
        max_iter: The training rounds for each stage of up to 64 bits.
        random_state: Seeds the training.

    Attributes:
        model_: The `codec.Cascade`. Its `stages` give the numbers of codes and events, and its
            `trellis`, if there is one, has the other bits.
        fingerprint_: Tells this codec from others. The array from `encode` carries it too.
        n_iter_: The rounds run for each stage.
    """

    n_features_in_: int

    _fitted_attribute = "model_"
    _traceable_fit = _traceable_use = "soft.choose_events and soft.mean_code"

    def __init__(
        self,
        bits: int = 64,
        *,
        metric: str = "euclidean",
        beam: int | None = None,
        max_iter: int = 40,
        random_state: Seed = None,
    ):
        self.bits = bits
        self.metric = metric
        self.beam = beam
        self.max_iter = max_iter
        self.random_state = random_state

    @property
    def fingerprint_(self) -> str:
        return self._model.fingerprint

    @all_or_nothing
    def fit(self, X: ArrayLike, y: None = None, *, progress: Progress | None = None) -> Self:
        """Learn the codebooks. X may be a memory map; of very many rows, a sample is used."""
        if (bits := check_count(self.bits, "bits", least=8)) % 8:
            raise ValueError(f"bits must be a multiple of 8, got {bits}.")
        if self.beam is not None:
            check_count(self.beam, "beam")
        rounds, dataset = check_count(self.max_iter, "max_iter"), self._dataset_to_fit(X, None)
        if bits > (most := max(_MOST_BITS, _MOST_BITS_PER_FEATURE * dataset.n_features // 8 * 8)):
            raise ValueError(
                f"bits must be at most {most} for {dataset.n_features} features, got {bits}."
            )
        self.model_ = codec.train(
            dataset, bits // 8, rounds, key=self._key(), metric=self.metric, progress=progress
        )
        self.n_iter_ = rounds
        return self

    def encode(self, X: ArrayLike) -> codec.Codes:
        """The packed codes: uint8, of shape (rows, bits / 8)."""
        return self._model.encode(self._dataset(X), self.beam)

    def decode(self, codes: ArrayLike) -> Float[np.ndarray, "rows d"]:
        """The vectors that the codes stand for, in the precision of the training rows."""
        return self._model.decode(codes)

    def search(
        self, queries: ArrayLike, codes: ArrayLike, k: int = 10, *, mask: ArrayLike | None = None
    ) -> tuple[Int[np.ndarray, "queries k"], Float[np.ndarray, "queries k"]]:
        """The `k` coded vectors nearest to each query. To search again, `index` is quicker.

        A `mask` is True for each row of `codes` that may be found.

        Returns:
            Their rows in `codes` and their distances, nearest first. As in `jaxvq.nearest`, these
            are squared distances, those between unit vectors, or minus the products.
        """
        return codec.search(self._model, self._dataset(queries).reader.rows, codes, k, mask=mask)

    def index(self, codes: ArrayLike | None = None) -> codec.Index:
        """The codes, prepared once for many searches. More can be added later."""
        # With a copy of the column names, which a refit would replace.
        model, columns = self._model, copy.copy(self)
        del columns.model_
        index = codec.Index(model, ColumnCheck(columns))
        return index if codes is None else index.add(codes)

    def score(self, X: ArrayLike, y: None = None) -> float:
        """Minus the mean squared distance from a row, or its direction, to its decoded form."""
        model, dataset = self._model, self._dataset(X)
        decoded = model.decode(model.encode(dataset, self.beam))
        misses = decoded - model.on_surface(model.rows(dataset))
        return -float(np.einsum("ij,ij->", misses, misses, dtype=np.float64)) / len(dataset)

    def write(
        self, X: ArrayLike, path: str | os.PathLike, *, progress: Progress | None = None
    ) -> None:
        """Encode X into one checksummed file that also holds the codec, a block at a time."""
        if isinstance(X, codec.Codes):
            raise TypeError("write takes vectors, and these are codes. Call write_codes.")
        names = feature_names(self)
        codec.write_compressed(path, self._model, self._dataset(X), self.beam, progress, names)

    def write_codes(self, codes: ArrayLike, path: str | os.PathLike) -> None:
        """Write the same file from codes that `encode` has already given."""
        codec.write_codes(path, self._model, codes, feature_names(self))

    @classmethod
    def read(cls, path: str | os.PathLike) -> tuple[Self, codec.Codes]:
        """The codec and the memory-mapped codes of a file from `write` or `jaxvq compress`."""
        model, codes, *_, names = codec.read_compressed(path)
        fitted = cls(8 * model.n_bytes, metric=model.metric)
        fitted.model_, fitted.n_features_in_ = model, model.n_features
        if names is not None:
            fitted.feature_names_in_ = np.array(names, object)
        return fitted, codes

    def _checked(self, X: ArrayLike, sample_weight: ArrayLike | None, reset: bool) -> Dataset:
        """The model applies its own metric, a block at a time."""
        return Dataset.of(validated(self, X, reset), sample_weight)

    @property
    def _model(self) -> codec.Cascade:
        self._check_fitted()
        return self.model_
