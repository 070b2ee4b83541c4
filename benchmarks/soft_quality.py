"""`StochasticVQ` with default settings: test D1 + D2 over that of scikit-learn's k-means."""

from collections.abc import Iterator

import numpy as np
from sklearn.cluster import KMeans
from sklearn.datasets import load_breast_cancer, load_diabetes, load_wine
from sklearn.model_selection import train_test_split
from sklearn.preprocessing import scale

from jaxvq import StochasticVQ

from . import datasets, unseen
from .harness import Row, table

DIGITS_TARGETS = {
    "exact": {4: 0.899, 16: 0.696},
    "piecewise-linear": {4: 0.918, 16: 0.738},
    "softmax": {4: 0.950, 16: 0.831},
}


def ratio(x: np.ndarray, encoder: str, n_events: int, seed: int) -> float:
    train, test = train_test_split(x, test_size=0.2, random_state=seed)
    kmeans = KMeans(32, n_init=3, random_state=seed).fit(train)
    model = StochasticVQ(32, n_events, encoder, random_state=seed).fit(train)
    return model.score(test) / (2 * kmeans.score(test) / len(test))


def rows() -> Iterator[Row]:
    data = {
        "digits": datasets.digits(),
        "pixels": datasets.pixels(5000),
        "patches": datasets.patches(5000),
    }
    for name, x in data.items():
        for encoder, targets in DIGITS_TARGETS.items():
            for n_events, target in targets.items():
                value = np.mean([ratio(x, encoder, n_events, seed) for seed in range(3)])
                row = Row(f"{name}, {encoder}, n = {n_events}", ratio=f"{value:.3f}")
                has_target = name == "digits"
                yield row._replace(target=f"≤ {target}", met=value <= target) if has_target else row


def held_out() -> Iterator[tuple[str, np.ndarray]]:
    """Data that played no part in choosing the defaults."""
    yield "Pareto, 3,000 x 6", np.random.default_rng(0).pareto(2.2, (3000, 6))
    yield "word counts, 3,000 x 24", unseen.word_counts(3000)
    yield "breast cancer, unscaled", load_breast_cancer().data
    yield "wine, standardised", scale(load_wine().data)
    yield "diabetes", load_diabetes().data
    yield "MiniLM words, 3,000 x 384", datasets.word_embeddings()[:3000]
    yield "TF-IDF topics, 3,000 x 48", unseen.topics(3000, 48)
    yield "power spectra, 3,000 x 11", unseen.power_spectra(3000)


def held_out_rows() -> Iterator[Row]:
    """Training loss over that of k-means: the default fit's, beside the exact encoder's."""
    for name, x in held_out():
        kmeans = 2 * KMeans(32, n_init=3, random_state=0).fit(x).inertia_ / len(x)
        for n_events in 4, 64:
            ours, exact = (
                StochasticVQ(32, n_events, encoder, random_state=0).fit(x).evaluation_.loss / kmeans
                for encoder in ("piecewise-linear", "exact")
            )
            figures = f"{ours:.3f}", f"{exact:.3f}", f"{ours / exact:.2f}"
            met = ours <= 3 * exact and (ours < 1 or exact > 0.98)
            yield Row(f"{name}, n = {n_events}", *figures, "< 1, and ≤ 3 times exact", met)


if __name__ == "__main__":
    print(table([*rows(), *held_out_rows()]))
