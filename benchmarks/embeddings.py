"""`Codec` beside faiss on data that played no part in choosing its defaults.

    python -m benchmarks.embeddings 1 2 4          sentence embeddings at so many bits a feature
    python -m benchmarks.embeddings sift patches   those data, at 32 and 64 bits and 1 bit a feature

It prints lines for the tables of docs/codec.md. Training is slow, and so is timed once.
"""

import functools
import sys
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import faiss
import numpy as np

import jaxvq

from . import datasets
from .codec import clock
from .harness import duration, race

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


class Result(NamedTuple):
    """`search` scans the training rows as well as the stored ones."""

    n_bytes: int
    error: float
    recall: str
    training: float
    encoding: float
    search: Callable[[np.ndarray], Any]


def ours(data: Split, bits: int) -> Result:
    """Its training time includes compiling."""
    codec = jaxvq.Codec(bits, metric=data.metric, random_state=0)
    _, training = clock(lambda: codec.fit(data.training))
    codes, encoding = clock(lambda: codec.encode(data.stored))
    index = codec.index(codes)
    plain, reranked = (index.search(data.queries, rerank=x)[0] for x in (None, data.stored))
    recall = f"{data.recall(plain):.3f} (reranked, {data.recall(reranked):.3f})"
    index.add(codec.encode(data.training))
    error = data.error(codec.decode(codes))
    return Result(bits // 8, error, recall, training, encoding, index.search)


def peer(data: Split, factory: str) -> Result:
    """Its recall is that of its own search, then that of an exact one over its decoded vectors.

    RaBitQ decodes only its first bit of each feature, so with more its error means nothing.
    """
    index = faiss.index_factory(data.training.shape[1], factory)
    _, training = clock(lambda: index.train(data.training))
    _, encoding = clock(lambda: index.add(data.stored))
    decoded = index.reconstruct_n(0, index.ntotal)
    found = index.search(data.queries, 10)[1], data.neighbours(decoded)
    recall = "{:.3f} (decoded, {:.3f})".format(*map(data.recall, found))
    index.add(data.training)
    search = functools.partial(index.search, k=10)
    return Result(index.sa_code_size(), data.error(decoded), recall, training, encoding, search)


def factories(bits: int, n_features: int) -> dict[str, str]:
    """With "np", a product quantiser skips a slow step that does nothing for these searches."""
    n, rate = bits // 8, bits // n_features
    found = {"OPQ": f"OPQ{n},PQ{n}np", "PQ": f"PQ{n}np"}
    found |= {"RaBitQ": "RaBitQ" if rate == 1 else f"RaBitQ{rate}"} if rate else {}
    return found | ({"residual": f"RQ{n}x8"} if bits <= 128 else {})


def lines(name: str, data: Split, bits: int) -> Iterator[str]:
    results = {"`Codec`": ours(data, bits)}
    for label, factory in factories(bits, data.stored.shape[1]).items():
        results[label] = peer(data, factory)
    # Only the searches that use look-up tables are timed.
    timed = {label: results[label].search for label in ("`Codec`", "OPQ")}
    one = race({}, **{k: functools.partial(_one_by_one, s, data.queries) for k, s in timed.items()})
    many = race({}, **{k: functools.partial(s, data.queries) for k, s in timed.items()})
    for label, r in results.items():
        cells = [name, label, r.n_bytes, f"{r.error:.4g}", r.recall]
        cells += [duration(r.training), duration(r.encoding)]
        times = [one[label].seconds / 100, many[label].seconds] if label in timed else []
        yield "| " + " | ".join(map(str, cells + ([*map(duration, times)] or ["", ""]))) + " |"


def _one_by_one(search: Callable, queries: np.ndarray) -> None:
    for query in queries[:100]:
        search(query[None])


DATA = {
    "sentences": lambda: Split.of(datasets.sentence_embeddings(29_000), 20_000, "cosine"),
    "sift": lambda: Split.of(datasets.sift(22_000), 16_000),
    "patches": lambda: Split.of(datasets.patches(29_000, side=4, colour=True), 20_000),
}

if __name__ == "__main__":
    print("| Data | Method | Bytes | Error | Recall@10 | Training | Encoding | One query | 1,000 |")
    for word in sys.argv[1:] or ["1"]:
        data = DATA[name := "sentences" if word.isdigit() else word]()
        d = data.stored.shape[1]
        for bits in [int(word) * d] if word.isdigit() else sorted({32, 64, d}):
            print(*lines(name, data, bits), sep="\n", flush=True)
