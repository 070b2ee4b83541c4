"""The inputs, each made when a case first asks for it."""

import functools
from collections.abc import Callable
from typing import Literal, NamedTuple

import numpy as np
from sklearn.datasets import load_iris

from .. import datasets

Size = Literal["tiny", "middling", "large"]
SMOKE_ROWS = 4000


class Data(NamedTuple):
    name: str
    rows: int
    features: int
    make: Callable[[int], np.ndarray]
    size: Size

    def __str__(self) -> str:
        return f"{self.name} {self.rows:,} x {self.features}"

    def load(self, smoke: bool) -> np.ndarray:
        shrunk = smoke and self.size != "tiny"
        return _made(self.make, min(self.rows // 2, SMOKE_ROWS) if shrunk else self.rows)


@functools.cache
def _made(make: Callable[[int], np.ndarray], rows: int) -> np.ndarray:
    return np.ascontiguousarray(make(rows)[:rows], np.float32)


def _colour_patches(rows: int) -> np.ndarray:
    return datasets.patches(rows, side=4, colour=True)


def _words(rows: int) -> np.ndarray:
    """The words, and past their end the means of pairs of them."""
    x = datasets.word_embeddings()
    extra = max(0, rows - len(x))
    return np.concatenate([x, (x[:extra] + x[1 : extra + 1]) / 2])


def _shifted_mnist(rows: int) -> np.ndarray:
    """The digits, and copies moved by a pixel."""
    images = datasets.mnist().reshape(-1, 28, 28)
    shifts = [(down, right) for down in (0, 1, -1) for right in (0, 1, -1)]
    copies = [np.roll(images, shift, (1, 2)) for shift in shifts[: -(-rows // len(images))]]
    return np.random.default_rng(0).permutation(np.concatenate(copies).reshape(-1, 784))


IRIS = Data("iris", 150, 4, lambda _: load_iris().data, "tiny")
DIGITS = Data("digits", 1797, 64, lambda _: datasets.digits(), "tiny")
FEW_PATCHES = Data("patches", 2000, 48, _colour_patches, "middling")
PATCHES = Data("patches", 20_000, 48, _colour_patches, "middling")
MANY_PATCHES = Data("patches", 100_000, 48, _colour_patches, "middling")
PIXELS = Data("pixels", 500_000, 3, datasets.pixels, "large")
WORDS = Data("MiniLM words", 30_522, 384, _words, "large")
PHRASES = Data("MiniLM words and pairs", 50_500, 384, _words, "middling")
MNIST = Data("shifted MNIST", 40_000, 784, _shifted_mnist, "large")
