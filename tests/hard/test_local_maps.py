import numpy as np
import pytest

from jaxvq import graphs, hard
from jaxvq._core.data import Dataset
from jaxvq.hard.stream import visits

RULES = {
    "gas": hard.RecruitingNeuralGasRule(np.ones(5)),
    "som": hard.RecruitingKohonenRule(graphs.chain(5), np.ones(5)),
}


def standard(a):
    return (a - a.mean(axis=0)) / np.sqrt(a.var(axis=0).sum())


def literal_maps(kind, recruit, start, pairs, alpha, beta, sigma):
    w, offsets, slopes, error = start.copy(), np.zeros((5, 2)), np.zeros((5, 2, 2)), np.ones(5)
    for v, target in pairs:
        squared = np.sum((v - w) ** 2, axis=1)
        s = squared.argmin()
        u = squared.argsort().argsort() if kind == "gas" else abs(np.arange(5) - s)
        for p in range(5):
            residual = target - offsets[p] - slopes[p] @ (v - w[p])
            gain = min(beta * np.exp(-u[p] / sigma), 1 / (1 + squared[p]))
            offsets[p] += gain * residual
            slopes[p] += gain * np.outer(residual, v - w[p])
            if p == s and recruit:
                error[s] += 0.05 * (residual @ residual - error[s])
        need = error[s] / error.max()
        psi = need * np.exp(-u / sigma) if kind == "gas" else np.exp(-u / (sigma * need))
        w += alpha * psi[:, None] * (v - w)
    return w, offsets, slopes


@pytest.mark.parametrize("recruit", [True, False])
@pytest.mark.parametrize("kind", RULES)
def test_training_matches_its_transcription_in_any_units(kind, recruit, rng, key):
    x = standard(rng.normal(size=(200, 2)))
    y = standard(np.column_stack([np.sin(3 * x[:, 0]), x[:, 0] * x[:, 1]]))
    order = visits(Dataset.of(x), key, 0, 300)
    pairs = zip(x[order], y[order], strict=True)
    w, offsets, slopes = literal_maps(kind, recruit, x[:5], pairs, 0.1, 0.5, 1.5)
    x, y = 1e4 + 2 * x, 10 * y - 7
    rates = {"learning_rate": 0.1, "map_rate": 0.5, "width": 1.5}
    maps = hard.train_local_maps(
        RULES[kind], x[:5], x, y, **rates, steps=300, key=key, recruit=recruit
    )
    np.testing.assert_allclose(maps.prototypes, 1e4 + 2 * w, atol=1e-4, rtol=0)
    np.testing.assert_allclose(maps.offsets, 10 * offsets - 7, atol=1e-3)
    np.testing.assert_allclose(maps.slopes, 5 * slopes, atol=1e-3)


def test_refining_finds_the_planes_and_ignores_rows_without_weight(rng):
    x = rng.uniform(-1, 1, (2000, 2))
    y, weight = abs(x[:, :1]) + 2 * x[:, 1:], np.arange(2000) % 2
    y[weight == 0] = 100
    flat = hard.LocalMaps(np.array([[-0.5, 0], [0.5, 0]]), np.zeros((2, 1)), np.zeros((2, 1, 2)))
    maps = flat.refined(x, y, weight)
    np.testing.assert_allclose(maps.slopes[:, 0], [[-1, 2], [1, 2]], atol=1e-2)
    np.testing.assert_allclose(maps.predict([[-0.2, 0.5]]), [[1.2]], atol=1e-2)


def test_refining_does_not_chase_noise(rng):
    x, y = rng.normal(size=(40, 20)), rng.normal(size=(40, 1))
    flat = hard.LocalMaps(np.zeros((1, 20)), np.zeros((1, 1)), np.zeros((1, 1, 20)))
    least_squares = np.linalg.lstsq(x, y)[0]
    assert np.sum(flat.refined(x, y).slopes ** 2) < 0.1 * np.sum(least_squares**2)


def test_a_plain_rule_is_refused(blobs, key):
    rates = {"learning_rate": 0.1, "map_rate": 0.1, "width": 1}
    with pytest.raises(ValueError, match="recruiting rules, got NeuralGasRule"):
        hard.train_local_maps(
            hard.NeuralGasRule(), blobs[:5], blobs, blobs, **rates, steps=1, key=key
        )
