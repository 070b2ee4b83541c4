"""k-means and `nearest` beside scikit-learn and faiss."""

import functools
import statistics
from collections.abc import Callable, Iterable, Iterator

import numpy as np
from sklearn import cluster

import jaxvq

from . import datasets
from .harness import Row, bare_product, optional, race, speed_row, table

ITERATIONS = 25
Shapes = Iterable[tuple[str, Callable[[], np.ndarray], tuple[int, ...]]]
REAL: Shapes = [
    ("pixels", lambda: datasets.pixels(131_072), (64, 512, 4096)),
    ("3x3 colour patches", lambda: datasets.patches(65_536, 3, colour=True), (64, 1024)),
    ("8x8 patches", lambda: datasets.patches(65_536), (64, 512, 4096)),
    ("14x14 colour patches", lambda: datasets.patches(16_384, 14, colour=True), (256,)),
    ("MiniLM words", datasets.word_embeddings, (64, 1024)),
    ("MNIST", datasets.mnist, (64, 256)),
]
NOISE: Shapes = [
    ("noise", lambda: datasets.noise(65_536, 16), (64,)),
    ("noise", lambda: datasets.noise(32_768, 128), (512,)),
]


def cases(shapes: Shapes) -> Iterator[tuple[str, np.ndarray, np.ndarray]]:
    """A name, the rows, and distinct rows to start from."""
    for name, load, sizes in shapes:
        x = load()
        first = np.sort(np.unique(x[: 4 * max(sizes)], axis=0, return_index=True)[1])
        for n_codes in sizes:
            yield f"{name}, {len(x):,} x {x.shape[1]}, {n_codes:,} codes", x, x[first[:n_codes]]


def kmeans_row(case: str, x: np.ndarray, start: np.ndarray) -> Row:
    faiss, settings = optional("faiss"), {"init": start, "max_iter": ITERATIONS, "tol": 0}

    def fit(kind: type, **options: str) -> np.ndarray:
        return kind(len(start), **settings, **options).fit(x).cluster_centers_

    def fit_faiss() -> np.ndarray:
        limits = {"max_points_per_centroid": len(x), "min_points_per_centroid": 1}
        model = faiss.Kmeans(x.shape[1], len(start), niter=ITERATIONS, **limits)
        model.train(x, init_centroids=start)
        return model.centroids

    times = race(
        ours=functools.partial(fit, jaxvq.KMeans),
        floor=bare_product(x, start),
        rivals={
            "Lloyd": functools.partial(fit, cluster.KMeans),
            "Elkan": functools.partial(fit, cluster.KMeans, algorithm="elkan"),
            "faiss": faiss and fit_faiss,
        },
    )
    ours, floor = times.pop("ours"), times.pop("floor")
    peer = min(times, key=lambda name: times[name].seconds)
    inertia = [jaxvq.nearest(x, t.result)[1].sum(dtype=float) for t in (ours, times[peer])]
    quality = f"inertia {inertia[0] / inertia[1]:.4f} of {peer}'s"
    floor = floor._replace(seconds=ITERATIONS * floor.seconds)
    return speed_row(f"k-means, {case}", ours, times[peer], 1, floor=floor, quality=quality)


def nearest_row(case: str, x: np.ndarray, codes: np.ndarray) -> Row:
    flat = None
    if faiss := optional("faiss"):
        index = faiss.IndexFlatL2(x.shape[1])
        index.add(codes)
        flat = functools.partial(index.search, x, 1)
    times = race(ours=lambda: jaxvq.nearest(x, codes), peer=flat, floor=bare_product(x, codes))
    ours, peer, quality = times["ours"], times.get("peer"), ""
    if peer:
        found = (codes[i].astype(float) for i in (ours.result[0], peer.result[1][:, 0]))
        best, theirs = (np.sum((x - c) ** 2, axis=1) for c in found)
        quality = f"farther winners: {np.sum(best > theirs)}, faiss {np.sum(theirs > best)}"
    return speed_row(f"nearest, {case}", ours, peer, 1, floor=times["floor"], quality=quality)


def rows() -> Iterator[Row]:
    real = [kmeans_row(*case) for case in cases(REAL)]
    mean = statistics.geometric_mean(float(row.ratio[:-1]) for row in real)
    yield from real
    yield Row(
        "k-means, geometric mean of those", ratio=f"{mean:.2f}x", target="≥ 3x", met=mean >= 3
    )
    yield from (kmeans_row(*case) for case in cases(NOISE))
    yield from (nearest_row(*case) for case in cases([*REAL, *NOISE]))


if __name__ == "__main__":
    print(table(rows()))
