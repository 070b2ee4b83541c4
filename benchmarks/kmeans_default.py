"""The default `KMeans` fit beside faiss's e-means and SuperKMeans, as time against error.

None of these sets played a part in choosing the defaults. Add words to run only some cases.
"""

import functools
import sys
from collections.abc import Callable, Iterator

import numpy as np

import jaxvq

from . import datasets, unseen
from .harness import Row, Timing, duration, race, table

SETS: dict[str, tuple[Callable[[], np.ndarray], tuple[int, ...]]] = {
    "SIFT": (lambda: datasets.sift(24_000), (8, 256, 1024)),
    "MiniLM words": (datasets.word_embeddings, (64, 900)),
    "TF-IDF topics": (lambda: unseen.topics(72_000, 256), (256, 2048)),
    "wallpaper": (lambda: datasets.wallpaper(360_000, side=8), (1024, 16_384)),
}


def problem(name: str) -> list[np.ndarray]:
    """The rows to train on, and a sixth that is held out."""
    x = datasets.cached(f"k-means {name}", lambda: np.float32(SETS[name][0]()))
    return np.split(x, [len(x) * 5 // 6])


def timings(train: np.ndarray, n_codes: int) -> dict[str, Timing]:
    from faiss.contrib.e_means import NumpyEmeans
    from superkmeans import SuperKMeans

    def super_kmeans(hierarchical: bool) -> np.ndarray:
        return SuperKMeans(n_codes, train.shape[1], hierarchical=hierarchical).train(train)

    sides = {
        "jaxvq": lambda: jaxvq.KMeans(n_codes, random_state=0).fit(train).codebook_,
        "e-means": lambda: NumpyEmeans(train.shape[1], n_codes).train(train)[0],
        "SuperKMeans, sampled": functools.partial(super_kmeans, False),
        "SuperKMeans, hierarchical": functools.partial(super_kmeans, True),
    }
    return race(None, **sides)


def errors_over(side: Timing, peer: Timing, sets: list[np.ndarray]) -> list[float]:
    return [
        np.divide(*(jaxvq.nearest(x, t.result)[1].sum(dtype=float) for t in (side, peer)))
        for x in sets
    ]


def row(case: str, train: np.ndarray, test: np.ndarray, n_codes: int) -> Row:
    times = timings(train, n_codes)
    ours, peer = times.pop("jaxvq"), times.pop("e-means")
    errors = functools.partial(errors_over, peer=peer, sets=[train, test])
    ratio, (own, held_out) = peer.seconds / ours.seconds, errors(ours)
    others = [f"{name} {duration(t.seconds)}, {errors(t)[1]:.3f}" for name, t in times.items()]
    return Row(
        case,
        duration(ours.seconds),
        duration(peer.seconds),
        f"{ratio:.2f}x",
        "≥ 3x, error ≤ 1.002" * (n_codes >= 256),
        bool(ratio >= 3 and max(own, held_out) <= 1.002) if n_codes >= 256 else None,
        "; ".join([f"error {own:.4f}, held out {held_out:.4f}", *others]),
        first_call=duration(ours.first_call),
    )


def rows(words: list[str]) -> Iterator[Row]:
    for name, (_, sizes) in SETS.items():
        for n_codes in sizes:
            if all(word in f"{name} {n_codes}".split() for word in words):
                train, test = problem(name)
                yield row(
                    f"{name}, {len(train):,} x {train.shape[1]}, {n_codes:,}", train, test, n_codes
                )


if __name__ == "__main__":
    print(table(rows(sys.argv[1:])))
