"""Eight data sets that played no part in choosing the stochastic quantiser's defaults."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from sklearn.datasets import load_breast_cancer
from sklearn.decomposition import TruncatedSVD
from sklearn.feature_extraction.text import CountVectorizer, TfidfVectorizer

from . import datasets


class Problem(NamedTuple):
    train: np.ndarray
    test: np.ndarray
    n_codes: int


def topics(count: int, n_features: int) -> np.ndarray:
    weights = TfidfVectorizer().fit_transform(datasets.definitions(count))
    return TruncatedSVD(n_features, random_state=0).fit_transform(weights)


def word_counts(count: int) -> np.ndarray:
    return CountVectorizer(max_features=24).fit_transform(datasets.definitions(count)).toarray()


def power_spectra(count: int) -> np.ndarray:
    spectra = np.abs(np.fft.rfft2(datasets.patches(count, 4).reshape(-1, 4, 4))) ** 2
    return spectra.reshape(count, -1)[:, 1:]


SETS: dict[str, tuple[Callable[[], np.ndarray], int]] = {
    "Fashion-MNIST": (lambda: datasets.fashion(36_000), 256),
    "MiniLM words": (datasets.word_embeddings, 1024),
    "SIFT": (lambda: datasets.sift(24_000), 512),
    "TF-IDF topics": (lambda: topics(24_000, 48), 128),
    "power spectra": (lambda: power_spectra(24_000), 64),
    "word counts": (lambda: word_counts(12_000), 64),
    "Pareto": (lambda: np.random.default_rng(0).pareto(3, (12_000, 6)), 32),
    "breast cancer": (lambda: np.random.default_rng(0).permutation(load_breast_cancer().data), 32),
}


def problem(name: str) -> Problem:
    """A sixth of the rows are held out."""
    make, n_codes = SETS[name]
    x = datasets.cached(f"unseen {name}", lambda: np.float32(make()))
    return Problem(*np.split(x, [len(x) * 5 // 6]), n_codes)
