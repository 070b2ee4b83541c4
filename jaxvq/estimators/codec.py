"""A vector codec, with scikit-learn's conventions."""

import os
from typing import Any, Self, final

import numpy as np
from jaxtyping import ArrayLike, Float, Int
from sklearn.utils.validation import check_is_fitted

from .. import codec
from .._core.data import check_count
from .base import AbstractEstimator, Progress, all_or_nothing
from .pipelines import feature_names

_MOST_BITS = 1024


@final
class Codec(AbstractEstimator):
    """Stores each vector in a fixed number of bits, as unordered events from a shared codebook.

    Args:
        bits: Bits per vector, a multiple of 8. The numbers of codes and events follow from it and
            from the number of rows.
        beam: How many partial choices `encode` keeps. More is slower and lowers the error. By
            default 3, or 2 beyond 128 features. It may be changed after `fit`, which ignores it.
        max_iter: The training rounds for each stage of up to 64 bits.
        random_state: Seeds the training.

    Attributes:
        model_: The `codec.Cascade`. Its `stages` give the numbers of codes and events.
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
        beam: int | None = None,
        max_iter: int = 40,
        random_state: Any = None,
    ):
        self.bits = bits
        self.beam = beam
        self.max_iter = max_iter
        self.random_state = random_state

    @property
    def fingerprint_(self) -> str:
        return self._model.fingerprint

    @all_or_nothing
    def fit(self, X: ArrayLike, y: None = None, *, progress: Progress | None = None) -> Self:
        """Learn the codebooks. X may be a memory map; of very many rows, a sample is used."""
        if (bits := check_count(self.bits, "bits", least=8)) % 8 or bits > _MOST_BITS:
            raise ValueError(f"bits must be a multiple of 8 up to {_MOST_BITS}, got {bits}.")
        if self.beam is not None:
            check_count(self.beam, "beam")
        rounds, dataset = check_count(self.max_iter, "max_iter"), self._dataset_to_fit(X, None)
        self.model_ = codec.train(dataset, bits // 8, rounds, key=self._key(), progress=progress)
        self.n_iter_ = rounds
        return self

    def encode(self, X: ArrayLike) -> codec.Codes:
        """The packed codes: uint8, of shape (rows, bits / 8)."""
        return self._model.encode(self._dataset(X), self.beam)

    def decode(self, codes: ArrayLike) -> Float[np.ndarray, "rows d"]:
        """The vectors that the codes stand for, in the precision of the training rows."""
        return self._model.decode(codes)

    def search(
        self, queries: ArrayLike, codes: ArrayLike, k: int = 10
    ) -> tuple[Int[np.ndarray, "queries k"], Float[np.ndarray, "queries k"]]:
        """The `k` coded vectors nearest to each query, found without decoding them.

        Returns:
            Their rows in `codes` and their squared distances, nearest first.
        """
        return codec.search(self._model, self._dataset(queries), codes, k)

    def score(self, X: ArrayLike, y: None = None) -> float:
        """Minus the mean squared distance from a row to its decoded form."""
        dataset = self._dataset(X)
        misses = self.decode(self._model.encode(dataset, self.beam)) - np.asarray(
            dataset.reader.rows
        )
        return -float(np.einsum("ij,ij->", misses, misses, dtype=np.float64)) / len(dataset)

    def write(
        self, X: ArrayLike, path: str | os.PathLike, *, progress: Progress | None = None
    ) -> None:
        """Encode X into one checksummed file that also holds the codec, a block at a time."""
        names = feature_names(self)
        codec.write_compressed(path, self._model, self._dataset(X), self.beam, progress, names)

    @classmethod
    def read(cls, path: str | os.PathLike) -> tuple[Self, codec.Codes]:
        """The codec and the memory-mapped codes of a file from `write` or `jaxvq compress`."""
        model, codes, *_, names = codec.read_compressed(path)
        fitted = cls(8 * model.n_bytes)
        fitted.model_, fitted.n_features_in_ = model, model.n_features
        if names is not None:
            fitted.feature_names_in_ = np.array(names, object)
        return fitted, codes

    @property
    def _model(self) -> codec.Cascade:
        check_is_fitted(self, "model_")
        return self.model_
