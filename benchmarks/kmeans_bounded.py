"""`KMeans` with bounded sizes, beside k-means-constrained and faiss's balanced e-means."""

import time
from collections.abc import Iterator

import numpy as np

import jaxvq

from . import datasets
from .harness import Row, duration, race, table
from .scale import in_new_process

_MILLION = """
import re, time, numpy as np, jaxvq
x = np.random.default_rng(0).standard_normal((10**6, 128), np.float32)
x *= np.arange(1, 129) ** -0.5
start = time.perf_counter()
sizes = jaxvq.KMeans(1000, size_min=950, size_max=1050, random_state=0).fit(x).counts_
assert 950 <= sizes.min() and sizes.max() <= 1050
print(time.perf_counter() - start)
print(1024 * int(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1]))
"""


def compare(name: str, x: np.ndarray, n_codes: int, least: int, most: int) -> Iterator[Row]:
    from faiss.contrib.e_means import NumpyEmeansBalanced
    from k_means_constrained import KMeansConstrained

    def fit(kind: type) -> tuple[np.ndarray, np.ndarray]:
        model = kind(n_codes, size_min=least, size_max=most, n_init=1, random_state=0).fit(x)
        return model.cluster_centers_, model.labels_

    def inertia(centres: np.ndarray, labels: np.ndarray) -> float:
        return np.sum((x - centres[labels]) ** 2, dtype=float)

    band = {"lower_factor": least * n_codes / len(x), "upper_factor": most * n_codes / len(x)}
    ours, balanced = race(
        ours=lambda: fit(jaxvq.KMeans),
        balanced=lambda: NumpyEmeansBalanced(x.shape[1], n_codes, **band).train(x),
    ).values()
    start = time.perf_counter()
    exact, seconds = fit(KMeansConstrained), time.perf_counter() - start
    for peer, its_time, result, faster, margin in [
        ("k-means-constrained", seconds, exact, 50, 1),
        ("balanced e-means", balanced.seconds, balanced.result, 1, 1.003),
    ]:
        ratio, sizes = inertia(*ours.result) / inertia(*result), np.bincount(result[1])
        yield Row(
            f"{name}, {x.shape}, {n_codes} of {least} to {most}, {peer}",
            duration(ours.seconds),
            duration(its_time),
            f"{its_time / ours.seconds:.1f}x",
            f"≥ {faster}x, inertia ≤ {margin}",
            bool(its_time >= faster * ours.seconds and ratio <= margin),
            f"inertia {ratio:.4f}; the peer's sizes {sizes.min()} to {sizes.max()}",
        )


def compared_rows() -> Iterator[Row]:
    yield from compare("SIFT", datasets.sift(10_000), 50, 200, 200)
    yield from compare("MiniLM words", datasets.word_embeddings()[:10_000], 50, 180, 220)
    yield from compare("wallpaper", datasets.wallpaper(10_000, side=4), 50, 180, 220)


def rows() -> Iterator[Row]:
    yield from compared_rows()
    seconds, peak = in_new_process(_MILLION)
    figures = f"{duration(seconds)}, {peak / 1e9:.2f} GB"
    yield Row("noise, (1000000, 128), 1000", figures, target="< 2 GB", met=peak < 2e9)


if __name__ == "__main__":
    print(table(rows()))
