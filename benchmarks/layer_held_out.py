"""The layer beside vector-quantize-pytorch, on four tasks that no default was chosen on."""

from collections.abc import Iterator

import matplotlib.cbook
import matplotlib.image
import numpy as np

from . import datasets
from .harness import Row, table
from .layer import Task, quality_row


def _squares(image: np.ndarray, side: int, rows: int) -> np.ndarray:
    squares = np.lib.stride_tricks.sliding_window_view(np.float32(image), (side, side), (0, 1))
    places = np.random.default_rng(0).choice(np.prod(squares.shape[:2]), rows, replace=False)
    return squares[np.unravel_index(places, squares.shape[:2])]


def _portrait() -> np.ndarray:
    """Colour squares of 16 x 16 from matplotlib's photograph of Grace Hopper."""
    path = matplotlib.cbook.get_sample_data("grace_hopper.jpg", asfileobj=False)
    return _squares(matplotlib.image.imread(path) / 255, 16, 5000)


def _terrain() -> np.ndarray:
    """Squares of 12 x 12 from matplotlib's elevation map, with heights from 0 to 1."""
    heights = matplotlib.cbook.get_sample_data("jacksboro_fault_dem.npz")["elevation"]
    return _squares((heights - heights.min()) / np.ptp(heights), 12, 10_000).reshape(10_000, -1)


def _words() -> np.ndarray:
    """Word embeddings, with about the spread of data between 0 and 1."""
    x = datasets.word_embeddings()[:10_000]
    return np.float32((x - x.mean(axis=0)) / x.std() / 4)


TASKS = [
    Task("portrait, convolutional", _portrait, 16, 16, 8, 128, batch_size=16, convolutional=True),
    Task("MNIST", datasets.mnist, hidden=128, tokens=6, dim=12, n_codes=128, batch_size=64),
    Task("terrain", _terrain, hidden=96, tokens=3, dim=6, n_codes=32, batch_size=64),
    Task("word embeddings", _words, hidden=96, tokens=8, dim=4, n_codes=64, batch_size=64),
]


def rows() -> Iterator[Row]:
    yield from map(quality_row, TASKS)


if __name__ == "__main__":
    print(table(rows()))
