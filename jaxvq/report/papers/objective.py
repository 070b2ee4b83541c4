"""Luttrell's objective and its optimal encoder, against sums over every sequence of events."""

import itertools

import jax
import numpy as np
import scipy
from jaxtyping import Float

from ... import soft, theory
from .findings import LUTTRELL, Finding, Study, correction, further, printed

_N_EVENTS, _SIGMA = 3, 0.5


def study() -> Study:
    rng = np.random.default_rng(0)
    x, codebook = rng.normal(size=(40, 2)), rng.normal(size=(5, 2))
    p = scipy.special.softmax(x @ codebook.T, axis=1)
    return Study(
        LUTTRELL,
        "The objective and the optimal encoder",
        f"40 random points in the plane fire n = {_N_EVENTS} events among 5 codes. That is few "
        "enough to sum over every sequence of events, and so to test each formula against its "
        "definition. D is D1 + D2.",
        _objective(x, p, codebook, rng) + _optimum(x, p, codebook) + [_many_events(x)],
        [],
    )


def _objective(
    x: Float[np.ndarray, "rows d"],
    p: Float[np.ndarray, "rows codes"],
    codebook: Float[np.ndarray, "codes d"],
    rng: np.random.Generator,
) -> list[Finding]:
    n, (n_codes, d) = _N_EVENTS, codebook.shape
    sequences = np.array(list(itertools.product(range(n_codes), repeat=n)))
    misses = x[:, None] - codebook[sequences].mean(axis=1)
    independent = p[:, sequences].prod(axis=2)
    correlated = rng.dirichlet(np.ones(len(sequences)), len(x))

    def mean(chance: np.ndarray, values: np.ndarray) -> float:
        return float(np.sum(chance * values) / len(x))

    def formula(chance: np.ndarray) -> tuple:
        return soft.correlated_distortion(x, chance.reshape(-1, *[n_codes] * n), codebook)

    errors = 2 * np.sum(misses**2, axis=2)
    d1, d2 = map(float, soft.distortion(x, p, codebook, n))
    log_density = scipy.stats.norm.logpdf(misses, scale=_SIGMA).sum(axis=2)
    nats = -mean(independent, log_density) + n * np.log(n_codes)
    fit = mean(independent, errors) / (4 * _SIGMA**2) + n * np.log(n_codes)
    width = d * np.log(np.sqrt(2 * np.pi) * _SIGMA)
    bits = soft.description_length(x, p, codebook, n, sigma=_SIGMA, prior="uniform")
    return [
        printed(
            "eq. 1-5",
            "The cost -<log Q(x, y)> in nats is D_VQ / 4σ² - d log(√(2π) σ) plus that of y.",
            fit - width,
            nats,
        ),
        correction("eq. 1-5", "The logarithm is added, not subtracted.", bits * np.log(2), nats),
        printed(
            "eq. 7, 8",
            "D_VQ with the best decoder is at most D.",
            d1 + d2,
            soft.best_decoder_distortion(x, p, n),
            relation="≤",
        ),
        correction(
            "eq. 7, 8",
            "D is exactly D_VQ for the decoder that averages the fired codes.",
            d1 + d2,
            mean(independent, errors),
        ),
        correction(
            "eq. 6-8",
            "That also holds for correlated events.",
            float(sum(formula(correlated))),
            mean(correlated, errors),
        ),
        printed(
            "eq. 9",
            "For independent events, the D2 of eq. 7 is the error of the mean code.",
            d2,
            formula(independent)[1],
        ),
    ]


def _optimum(
    x: Float[np.ndarray, "rows d"],
    p: Float[np.ndarray, "rows codes"],
    codebook: Float[np.ndarray, "codes d"],
) -> list[Finding]:
    n = _N_EVENTS

    def imbalance(p: np.ndarray) -> float:
        """What the stationarity condition sets to 0: p_y (g_y - sum_k p_k g_k)."""
        g = scipy.spatial.distance.cdist(n * x - (n - 1) * p @ codebook, codebook, "sqeuclidean")
        return np.abs(p * (g - np.sum(p * g, axis=1, keepdims=True))).max()

    def total(p: np.ndarray) -> float:
        return float(sum(soft.distortion(x, p, codebook, n)))

    best = np.asarray(soft.optimal_probabilities(x, codebook, n))
    nearest = np.eye(len(codebook))[scipy.spatial.distance.cdist(x, codebook).argmin(axis=1)]
    path = np.linspace(x[x[:, 0].argmin()], x[x[:, 0].argmax()], 10 * len(x))
    # In pieces the size of x, which compile nothing new.
    along = np.vstack([soft.optimal_probabilities(v, codebook, n) for v in np.split(path, 10)])
    fires = along > 0
    within_a_piece = ((fires[:-2] == fires[1:-1]) & (fires[2:] == fires[1:-1])).all(axis=1)
    with jax.enable_x64(True):
        solved = np.asarray(soft.optimal_codebook(x, p, n))
        slope = np.array(jax.grad(lambda c: sum(soft.distortion(x, p, c, n)))(solved))
    return [
        printed(
            "eq. 18, 19",
            "The optimal Pr(y|x) is stationary: the largest residual.",
            0,
            imbalance(best),
        ),
        printed(
            "eq. 18, 19",
            "It is piecewise linear in x: the largest second difference within a piece.",
            0,
            np.abs(np.diff(along, 2, axis=0))[within_a_piece].max(),
        ),
        correction(
            "eq. 18, 19",
            "Being stationary is not enough: the nearest code alone is so too, and has a higher D.",
            True,
            imbalance(nearest) < 1e-9 < total(nearest) - total(best),
        ),
        printed(
            "eq. 31",
            "The linear system gives the best codebook: the largest entry of dD/dc there.",
            0,
            np.abs(slope).max(),
        ),
    ]


def _many_events(x: Float[np.ndarray, "rows 2"]) -> Finding:
    triangle = 2 * np.linalg.norm(x, axis=1).max() * theory.circle(3)
    barycentric = 1 / 3 + x @ np.linalg.pinv(triangle)
    return further(
        "eq. 9",
        "As n grows, d + 1 codes that enclose the data bring D to 0: D at n = 100,000,000.",
        0,
        sum(soft.distortion(x, barycentric, triangle, 10**8)),
        1e-5,
    )
