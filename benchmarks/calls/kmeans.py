"""`KMeans` and `nearest`."""

import functools
from collections.abc import Iterator

import numpy as np
from sklearn import cluster

import jaxvq

from . import peers
from .case import INERTIA, NO_MORE_INERTIA, Case, Model, Quality, Run, Setup, case, over_and_over
from .data import DIGITS, IRIS, MANY_PATCHES, MNIST, PATCHES, PHRASES, PIXELS, WORDS, Data

LLOYD = {"init": "random", "n_init": 1, "max_iter": 25, "tol": 0}
EQUAL_WORK = {
    "iters": 25,
    "hierarchical": False,
    "sampling_fraction": 1.0,
    "early_termination": False,
    "max_points_per_cluster": 10**6,
}


@functools.cache
def models(k: int, **settings: object) -> tuple[Model, Model]:
    return Model(jaxvq.KMeans, k, **settings), Model(cluster.KMeans, k, **settings)


def default_fit(k: int, data: Data) -> Case:
    ours, theirs = models(k)
    return case(f"KMeans({k}).fit", data, ours.fit, {"scikit-learn": theirs.fit}, NO_MORE_INERTIA)


def iterations(k: int, data: Data) -> Case:
    ours, theirs = models(k, **LLOYD)
    rivals = {"scikit-learn": theirs.fit, "faiss": peers.faiss_kmeans(k, 25)}
    return case(f"KMeans({k}), 25 iterations", data, ours.fit, rivals, INERTIA)


def wide(k: int, data: Data, repeats: int) -> Iterator[Case]:
    equal = {"SuperKMeans' 25 iterations": peers.super_kmeans(k, **EQUAL_WORK)}
    modes = {
        "sampled": peers.super_kmeans(k, hierarchical=False),
        "hierarchical": peers.super_kmeans(k, hierarchical=True),
    }
    beside = functools.partial(case, data=data, peers=equal, repeats=repeats)
    call, ours = f"KMeans({k}), 25 iterations, SuperKMeans", models(k, **LLOYD)[0].fit
    yield beside(call, ours=ours, quality=INERTIA, at_least=2)
    call, ours = f"KMeans({k}).fit, SuperKMeans", models(k)[0].fit
    yield beside(call, ours=ours, quality=NO_MORE_INERTIA, also=modes)


def small_groups() -> Case:
    def fits(model: Model) -> Setup:
        def setup(x: np.ndarray) -> Run:
            rng = np.random.default_rng(0)
            groups = [x[rng.choice(len(x), n, replace=False)] for n in rng.integers(50, 300, 100)]
            return lambda: sum(model.new().fit(group).inertia_ for group in groups)

        return setup

    (ours, theirs), total = map(fits, models(3)), NO_MORE_INERTIA._replace(of=lambda _, sum: sum)
    call = "KMeans(3).fit of 100 small groups"
    return case(call, DIGITS, ours, {"scikit-learn": theirs}, total, repeats=3)


def method(name: str, k: int, data: Data) -> Case:
    ours, theirs = (model.method(name) for model in models(k))
    rivals = {"scikit-learn": theirs}
    if name == "predict":
        rivals["faiss"] = lambda x: peers.flat_search(x, models(k)[0].fitted(x).codebook_)
    return case(f"KMeans({k}).{name}", data, ours, rivals)


def one_row() -> Case:
    ours, theirs = (over_and_over(model.method("predict", rows=1)) for model in models(10))
    return case("KMeans(10).predict of one row, 100 calls", DIGITS, ours, {"scikit-learn": theirs})


def search(data: Data, n_queries: int, k: int, metric: str = "euclidean", repeats: int = 0) -> Case:
    """The first rows among the others, or with a negative count all rows among the last."""

    def split(x: np.ndarray) -> list[np.ndarray]:
        return np.split(x, [np.clip(n_queries, -len(x) // 2, len(x) // 2)])

    def distances(x: np.ndarray, found: tuple[np.ndarray, np.ndarray]) -> float:
        queries, codes = split(x)
        winners = codes[np.reshape(found[0], (len(queries), k))[:200]]
        return np.sum((queries[:200, None] - winners.astype(float)) ** 2)

    count = f"queries: {n_queries:,}" if n_queries > 0 else f"codes: {-n_queries:,}"
    return case(
        f"nearest, k = {k}, {metric}, {count}",
        data,
        lambda x: functools.partial(jaxvq.nearest, *split(x), k, metric=metric),
        {"faiss": lambda x: peers.flat_search(*split(x), k, metric)},
        Quality("distance", distances, 1 + 1e-9) if metric == "euclidean" else None,
        repeats=repeats,
    )


CASES = [
    default_fit(3, IRIS),
    default_fit(10, DIGITS),
    small_groups(),
    one_row(),
    method("transform", 10, DIGITS),
    default_fit(8, MANY_PATCHES),
    default_fit(128, PATCHES),
    default_fit(32, PIXELS),
    iterations(256, PATCHES),
    method("predict", 8, MANY_PATCHES),
    method("predict", 128, PATCHES),
    method("score", 128, PATCHES),
    method("transform", 128, PATCHES),
    method("transform", 32, PIXELS),
    case(
        "KMeans(64).partial_fit, 100 calls",
        MANY_PATCHES,
        Model(jaxvq.KMeans, 64).partial_fits,
        {"MiniBatchKMeans": Model(cluster.MiniBatchKMeans, 64).partial_fits},
        INERTIA,
    ),
    *wide(900, WORDS, repeats=3),
    *wide(1000, MNIST, repeats=1),
    search(DIGITS, -10, 1),
    search(DIGITS, 100, 5),
    search(MANY_PATCHES, -256, 1),
    search(PATCHES, -1024, 2),
    search(PATCHES, 1000, 10),
    search(PHRASES, 1, 10),
    search(PHRASES, 500, 100, repeats=3),
    search(PHRASES, 200, 10, "cosine", repeats=3),
    search(PHRASES, 200, 10, "dot", repeats=3),
    search(WORDS, -8192, 1),
]
