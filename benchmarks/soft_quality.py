"""`StochasticVQ` with default settings: test D1 + D2 over that of scikit-learn's k-means."""

from collections.abc import Iterator

import numpy as np
from sklearn.cluster import KMeans
from sklearn.model_selection import train_test_split

from jaxvq import StochasticVQ

from . import datasets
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


if __name__ == "__main__":
    print(table(rows()))
