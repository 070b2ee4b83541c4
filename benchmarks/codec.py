"""`Codec` beside faiss's product, residual and local-search quantisers, at their default settings.

The peers train slowly, so every training is timed once. These data chose the defaults.
"""

import time
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

import jaxvq

from . import datasets
from .harness import Row, duration, optional, table

TRAINING, DATABASE, QUERIES = 20_000, 8_000, 2_522
BITS, TARGETED_BITS = (16, 32, 64), (32, 64)
DATA = {
    "8x8 patches": lambda: datasets.patches(TRAINING + DATABASE + QUERIES),
    "MiniLM words": datasets.word_embeddings,
}
PEERS = {
    "product": "ProductQuantizer",
    "residual": "ResidualQuantizer",
    "local search": "LocalSearchQuantizer",
}


class Result(NamedTuple):
    error: float
    recall: float
    training: float
    encoding: float
    warming_up: float = 0.0


def clock(function: Callable[[], Any]) -> tuple[Any, float]:
    start = time.perf_counter()
    return function(), time.perf_counter() - start


def measure(x: np.ndarray, train: Callable, encode: Callable, decode: Callable) -> Result:
    """Recall is the share of each query's ten true neighbours among its ten decoded ones."""
    training, database, queries = np.split(x, [TRAINING, TRAINING + DATABASE])
    _, training_time = clock(lambda: train(training))
    codes, encoding_time = clock(lambda: encode(database))
    decoded = decode(codes)
    true, found = (jaxvq.nearest(queries, vectors, k=10)[0] for vectors in (database, decoded))
    recall = np.sum(true[:, :, None] == found[:, None]) / true.size
    error = np.sum((database - decoded) ** 2, dtype=float) / DATABASE
    return Result(error, recall, training_time, encoding_time)


def ours(x: np.ndarray, bits: int) -> Result:
    """A fit of one round first compiles everything, and is timed apart."""
    brief, codec = jaxvq.Codec(bits, max_iter=1), jaxvq.Codec(bits, random_state=0)
    _, warming_up = clock(lambda: brief.fit(x[:TRAINING]).encode(x[:DATABASE]))
    return measure(x, codec.fit, codec.encode, codec.decode)._replace(warming_up=warming_up)


def peers(x: np.ndarray, bits: int) -> dict[str, Result]:
    if (faiss := optional("faiss")) is None:
        return {}
    made = {name: getattr(faiss, kind)(x.shape[1], bits // 8, 8) for name, kind in PEERS.items()}
    return {name: measure(x, q.train, q.compute_codes, q.decode) for name, q in made.items()}


def compare(case: str, own: Result, others: dict[str, Result], targeted: bool) -> Iterator[Row]:
    """Error and recall against the best peer in each; times against the peer of least error."""
    closest = min(others, key=lambda name: others[name].error, default=None)
    surest = max(others, key=lambda name: others[name].recall, default=None)
    for figure, peer, text in [
        ("error", closest, "{:.4f}".format),
        ("recall", surest, "{:.3f}".format),
        ("training", closest, duration),
        ("encoding", closest, duration),
    ]:
        value = getattr(own, figure)
        row = Row(f"{case}: {figure}", text(value), "absent")
        if figure == "training":
            row = row._replace(compile=duration(own.warming_up))
        if peer is not None:
            theirs = getattr(others[peer], figure)
            ratio = value / theirs if figure == "recall" else theirs / value
            every = ", ".join(f"{name} {text(getattr(r, figure))}" for name, r in others.items())
            row = row._replace(
                peer=f"{text(theirs)} ({peer})", ratio=f"{ratio:.2f}x", quality=every
            )
            row = row._replace(target="≥ 1x", met=bool(ratio >= 1)) if targeted else row
        yield row


def rows() -> Iterator[Row]:
    for data, load in DATA.items():
        x = load()
        for bits in BITS:
            own, others = ours(x, bits), peers(x, bits)
            yield from compare(f"{data}, {bits} bits", own, others, bits in TARGETED_BITS)


if __name__ == "__main__":
    print(table(rows()))
