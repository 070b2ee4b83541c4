import subprocess
import sys
import warnings

import numpy as np
import pytest
from sklearn.metrics import adjusted_rand_score

from jaxvq import SOM, KMeans, NeuralGas


@pytest.mark.parametrize("method", ["batch", "online"])
def test_the_default_map_of_the_digits_is_as_good_as_a_tuned_minisom(digits, method):
    """MiniSom's figures, from benchmarks/som.py, are 20.7 and 0.017."""
    som = SOM(method=method, random_state=0).fit(digits)
    assert som.quantization_error(digits) <= 20.7 and som.topographic_error(digits) <= 0.037


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"init": "random"},
        {"lattice": "rect"},
        {"neighbourhood": "bubble"},
        {"neighbourhood": "exponential"},
    ],
)
def test_a_map_unfolds_on_a_square(rng, options):
    x = rng.uniform(size=(3000, 2))
    som = SOM((8, 8), random_state=0, **options).fit(x)
    affine = np.column_stack([som.positions_, np.ones(64)])
    flat = affine @ np.linalg.lstsq(affine, som.codebook_)[0]
    assert np.abs(som.codebook_ - flat).mean() < 0.04 and som.quantization_error(x) < 0.07
    assert som.umatrix().shape == som.hits(x).shape == (8, 8) and som.hits(x).sum() == len(x)


def test_a_toroidal_map_closes_round_a_circle():
    angle = np.linspace(0, 2 * np.pi, 500, endpoint=False)
    x = np.column_stack([np.cos(angle), np.sin(angle)])
    closed, cut = (SOM((1, 12), toroidal=toroidal).fit(x) for toroidal in (True, False))
    assert closed.topographic_error(x) == 0 < cut.topographic_error(x)
    assert cut.inertia_ < 0.1 * len(x)  # a line left on its axis gives half of it


@pytest.mark.parametrize("method", ["batch", "online"])
def test_the_default_gas_quantises_as_well_as_kmeans(digits, method):
    gas = NeuralGas(32, method=method, random_state=0).fit(digits)
    assert gas.inertia_ < 1.03 * KMeans(32, random_state=0).fit(digits).inertia_
    pairs = np.unique(np.sort(np.argsort(gas.transform(digits), axis=1)[:, :2], axis=1), axis=0)
    np.testing.assert_array_equal(gas.edges_, pairs)


@pytest.mark.slow
def test_a_million_rows_on_a_large_map_need_little_memory():
    script = """
import re, jaxvq, numpy as np
x = np.random.default_rng(0).random((1_000_000, 2))
som = jaxvq.SOM((100, 100), n_epochs=3).fit(x[:20_000])
assert len(som.predict(x)) == len(x)
assert som.quantization_error(x) < 0.05 and som.topographic_error(x) < 0.2
assert int(re.search(r"VmHWM:\\s*(\\d+) kB", open("/proc/self/status").read())[1]) < 2e6
"""
    if sys.platform != "linux":
        pytest.skip("the peak is read from /proc")
    subprocess.run([sys.executable, "-c", script], check=True)


def test_a_map_may_have_more_units_than_rows(rng):
    with warnings.catch_warnings(action="error"):
        som = SOM((6, 6)).fit(x := rng.normal(size=(5, 2)))
    assert np.isfinite(som.codebook_).all() and som.quantization_error(x) < 0.1


@pytest.mark.parametrize("shape", [(1, 5), (1, 3), (2, 2), (2, 3)])
@pytest.mark.parametrize("seed", range(3))
def test_a_tiny_map_gives_each_group_a_unit(shape, seed):
    rng, n = np.random.default_rng(seed), np.prod(shape)
    group = rng.integers(n, size=500)
    labels = SOM(shape).fit(20 * np.eye(n)[group] + rng.normal(size=(500, n))).labels_
    assert adjusted_rand_score(group, labels) == 1


@pytest.mark.parametrize("n", [7, 12])
def test_a_map_of_one_row_gives_each_far_group_a_unit(rng, n):
    group = rng.integers(n, size=700)
    labels = SOM((1, n)).fit(20 * np.eye(n)[group] + rng.normal(size=(700, n))).labels_
    assert adjusted_rand_score(group, labels) == 1
