"""Default `KMeans` beside scikit-learn's default: mean inertia and time over five seeds."""

import time
from collections.abc import Iterator

import numpy as np
from sklearn import cluster

import jaxvq

from . import datasets
from .harness import Row, duration, table


def fit(kind: type, x: np.ndarray, n_codes: int, seed: int) -> tuple[float, float]:
    start = time.perf_counter()
    centres = kind(n_codes, random_state=seed).fit(x).cluster_centers_
    return time.perf_counter() - start, jaxvq.nearest(x, centres)[1].sum(dtype=float)


def rows() -> Iterator[Row]:
    data = {
        "digits": datasets.digits(),
        "pixels": datasets.pixels(50_000),
        "patches": datasets.patches(20_000),
    }
    for name, x in data.items():
        for n_codes in (8, 32, 256):
            fit(jaxvq.KMeans, x, n_codes, 0)
            fits = [
                [fit(kind, x, n_codes, seed) for kind in (jaxvq.KMeans, cluster.KMeans)]
                for seed in range(5)
            ]
            (ours, inertia), (peer, its) = np.mean(fits, axis=0)
            case, ratio = f"{name}, {len(x):,} rows, {n_codes} codes", inertia / its
            yield Row(case, duration(ours), duration(peer), f"{ratio:.4f}", "≤ 1", bool(ratio <= 1))


if __name__ == "__main__":
    print(table(rows()))
