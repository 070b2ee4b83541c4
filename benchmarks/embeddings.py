"""`Codec`'s error beside that of faiss's quantisers, on data that did not choose its defaults.

Training is slow, and so is timed once.
"""

from collections.abc import Iterator
from typing import NamedTuple

import faiss
import numpy as np

import jaxvq

from . import datasets
from .codec import clock
from .harness import duration, machine, markdown

QUERIES = 1000


class Split(NamedTuple):
    training: np.ndarray
    stored: np.ndarray
    queries: np.ndarray
    metric: str

    @classmethod
    def of(cls, x: np.ndarray, training: int, metric: str = "euclidean") -> "Split":
        return cls(x[:training], x[training:-QUERIES], x[-QUERIES:], metric)

    def neighbours(self, vectors: np.ndarray) -> np.ndarray:
        return jaxvq.nearest(self.queries, vectors, k=10, metric=self.metric)[0]

    def recall(self, found: np.ndarray) -> float:
        return np.sum(self.neighbours(self.stored)[:, :, None] == found[:, None]) / found.size

    def error(self, decoded: np.ndarray) -> float:
        return np.sum((self.stored - decoded) ** 2, dtype=float) / len(decoded)


def ours(data: Split, bits: int) -> str:
    """Its training time includes compiling."""
    codec = jaxvq.Codec(bits, metric=data.metric, random_state=0)
    _, training = clock(lambda: codec.fit(data.training))
    return _cell(data, codec.decode(codec.encode(data.stored)), training)


def peer(data: Split, factory: str) -> str:
    index = faiss.index_factory(data.training.shape[1], factory)
    _, training = clock(lambda: index.train(data.training))
    return _cell(data, index.sa_decode(index.sa_encode(data.stored)), training)


def _cell(data: Split, decoded: np.ndarray, training: float) -> str:
    recall = data.recall(data.neighbours(decoded))
    return f"{data.error(decoded):.5g}; {recall:.3f}; {duration(training)}"


def lines() -> Iterator[dict[str, str]]:
    for name, (load, sizes) in DATA.items():
        data = load()
        for bits in sizes:
            n = bits // 8
            yield {
                "Data": name,
                "Bits": str(bits),
                "`Codec`": ours(data, bits),
                "Residual": peer(data, f"RQ{n}x8") if bits <= 128 else "",
                # With "np", a product quantiser skips a slow step that changes no error.
                "OPQ": peer(data, f"OPQ{n},PQ{n}np"),
                "PQ": peer(data, f"PQ{n}np"),
            }


DATA = {
    "SIFT": (lambda: Split.of(datasets.sift(22_000), 16_000), (32, 64, 128)),
    "colour patches": (
        lambda: Split.of(datasets.patches(29_000, side=4, colour=True), 20_000),
        (32, 64),
    ),
    "passages": (
        lambda: Split.of(datasets.passage_embeddings(501_000)[:29_000], 20_000, "cosine"),
        (384,),
    ),
}

if __name__ == "__main__":
    found = markdown(list(lines()))
    print(machine(), found, sep="\n\n")
