"""Results on the present device against NumPy in float64."""

from collections.abc import Iterator

import equinox as eqx
import jax
import numpy as np
from scipy.spatial.distance import cdist
from scipy.special import softmax

import jaxvq
from jaxvq import soft

from . import datasets
from .harness import Row


def awkward_data(rows: int) -> dict[str, np.ndarray]:
    """Data on which a search by matrix products alone picks wrong winners."""
    rng = np.random.default_rng(0)
    noise = rng.normal(size=(rows, 16))
    return {
        "offset 1e6": (noise + 1e6).astype(np.float32),
        "city coordinates": (0.02 * noise[:, :2] + [48.857, 2.352]).astype(np.float32),
        "groups 1e5 apart": (noise + 1e5 * rng.integers(3, size=(rows, 1))).astype(np.float32),
        "timestamps": 1.7e9 + rng.uniform(0, 100, (rows, 1)),
        "uint8 pixels": rng.integers(256, size=(rows, 3), dtype=np.uint8),
    }


def error_row(case: str, error: float, limit: float) -> Row:
    return Row(case, quality=f"{error:.2g}", target=f"≤ {limit:g}", met=bool(error <= limit))


def kmeans_rows() -> Iterator[Row]:
    x = datasets.patches(20_000).astype(np.float64)
    labels = cdist(x, x[:64], "sqeuclidean").argmin(axis=1)
    means = np.array([x[labels == code].mean(axis=0) for code in range(64)])
    centres = jaxvq.KMeans(64, init=x[:64], max_iter=1).fit(np.float32(x)).cluster_centers_
    yield error_row("k-means step, largest error", np.abs(centres - means).max(), 1e-5)


def soft_rows() -> Iterator[Row]:
    x, n = datasets.digits(), 4
    model = soft.Quantizer.init(x, 32, n, "softmax", key=jax.random.key(0)).plain()
    rows, weight, bias, codes = (
        np.asarray(a, np.float64)
        for a in (model.enter(x), model.encoder.network.weight, model.encoder.bias, model.codes)
    )
    value, grad = eqx.filter_value_and_grad(soft.loss)(model, x)
    variance, p = float(model.frame.scale.value) ** 2, softmax(rows @ weight.T + bias, axis=1)
    truth = variance * _costs(rows, p, codes, n).mean()
    yield error_row("loss, relative error", abs(value / truth - 1), 1e-5)
    z = n * rows - (n - 1) * p @ codes
    slope = -4 / n * variance * (p.T @ z - p.sum(axis=0)[:, None] * codes) / len(x)
    error = np.linalg.norm(grad.codes - slope) / np.linalg.norm(slope)
    yield error_row("codebook gradient, relative error", error, 1e-5)

    p = np.asarray(eqx.filter_jit(soft.ExactEncoder(n))(model.enter(x), model.codes), np.float64)
    g = cdist(n * rows - (n - 1) * p @ codes, codes, "sqeuclidean")
    gap = 2 / n * np.sum(p * (g - g.min(axis=1, keepdims=True)), axis=1)
    error = gap.max() / _costs(rows, p, codes, n).mean()
    yield error_row("exact encoder, largest gap over mean cost", error, 1e-4)


def _costs(x: np.ndarray, p: np.ndarray, codes: np.ndarray, n: int) -> np.ndarray:
    spread = np.sum(p * cdist(x, codes, "sqeuclidean"), axis=1)
    return 2 / n * (spread + (n - 1) * np.sum((x - p @ codes) ** 2, axis=1))
