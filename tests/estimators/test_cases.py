"""Inputs that quantisers commonly get wrong, for every estimator that each can affect."""

import pickle
import subprocess
import sys
import warnings

import numpy as np
import pandas as pd
import pytest
from sklearn.exceptions import ConvergenceWarning

import jaxvq
from jaxvq import SOM, KMeans, NeuralGas, StochasticVQ

# A map pulls its units together; with the radius narrowed to nothing it must act as k-means.
MAKERS = {
    "kmeans": lambda k, **o: KMeans(k, random_state=0, **o),
    "som": lambda k, **o: SOM((1, k), radius=(0.5, 0.01), random_state=0, **o),
    "gas": lambda k, **o: NeuralGas(k, random_state=0, **o),
    "online som": lambda k, **o: SOM(
        (1, k), method="online", radius=(0.5, 0.01), learning_rate=(0.5, 1e-4), random_state=0, **o
    ),
    "online gas": lambda k, **o: NeuralGas(
        k, method="online", learning_rate=(0.5, 1e-4), random_state=0, **o
    ),
    "stochastic": lambda k, **o: StochasticVQ(k, 1, "exact", random_state=0, **o),
}


@pytest.fixture(params=MAKERS)
def make(request):
    return MAKERS[request.param]


def assert_centres(model, expected):
    noise = 0.15 if getattr(model, "method", "") == "online" else 1e-4
    np.testing.assert_allclose(np.sort(model.codebook_[:, 0]), expected, atol=noise, rtol=0)


def test_float32_does_not_cancel(make):
    model = make(2).fit(np.float32([[10000], [10000.5], [10002], [10002.5]]))
    assert_centres(model, [10000.25, 10002.25])
    assert (
        model.predict(np.float32([[10001], [10001.5]])).tolist()
        == np.argsort(model.codebook_[:, 0]).tolist()
    )


@pytest.mark.parametrize("unit", [1e-25, 1e25])
def test_float32_squares_neither_overflow_nor_vanish(make, unit):
    labels = make(2).fit(np.float32([[0], [1], [10], [11]]) * np.float32(unit)).labels_
    assert labels[0] == labels[1] != labels[2] == labels[3]


@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_nan_and_infinity_are_named(make, value):
    x = np.array([[0, 0], [1, value], [8, 9], [9, 9]])
    for call in make(2).fit, make(2).fit(x[[0, 2, 3]]).predict:
        with pytest.raises(ValueError, match="row 1, column 1"):
            call(x)


def test_integers_do_not_wrap(make):
    assert_centres(make(2).fit(np.uint8([[0], [1], [254], [255]])), [0.5, 254.5])


def test_integers_fed_as_one_piece():
    model = KMeans(2, random_state=0).partial_fit(np.uint8([[0], [1], [254], [255]]))
    assert sorted(model.cluster_centers_[:, 0]) == [0.5, 254.5] and model.inertia_ == 1


def test_an_empty_cluster_is_put_to_use():
    x = np.c_[[0, 1, 10, 11]]
    model = KMeans(3, init=np.c_[[0, 1, 100]]).fit(x)
    assert model.inertia_ == 0.5 and set(model.labels_) == {0, 1, 2}
    np.testing.assert_array_equal(model.labels_, model.predict(x))


def test_fewer_distinct_rows_than_codes(make):
    x = np.repeat([[1.0, 1], [5, 5]], 3, axis=0)
    with pytest.warns(ConvergenceWarning, match="Only 2 distinct"):
        model = make(4).fit(x)
    assert np.isfinite(model.codebook_).all() and model.score(x) == pytest.approx(0, abs=1e-6)


def test_weights(make):
    x, weight = np.c_[[0, 2, 10, 12, 1000]], [1, 1, 1, 3, 0]
    assert_centres(make(2).fit(x, sample_weight=weight), [1, 11.5])


def test_columns_in_another_order_are_refused_by_name(make):
    table = pd.DataFrame({"a": [0, 10], "b": [10, 0]})
    with pytest.raises(ValueError, match=r"Expected \['a', 'b'\], got \['b', 'a'\]"):
        make(2).fit(table).predict(table[["b", "a"]])


def test_another_process_fits_and_loads_the_same(blobs, tmp_path):
    models = [KMeans(5, random_state=7), SOM((2, 3)), NeuralGas(5, method="online", random_state=7)]
    np.save(tmp_path / "x.npy", blobs)
    for number, model in enumerate(models):
        first = model.fit(blobs).codebook_
        np.testing.assert_array_equal(model.fit(blobs).codebook_, first)
        jaxvq.save(model, tmp_path / f"{number}.npz")
        (tmp_path / f"{number}.pickle").write_bytes(pickle.dumps(model))
    script = """
import pickle, jaxvq, numpy as np, sklearn
x = np.load("x.npy")
for number in range(3):
    saved, pickled = jaxvq.load(f"{number}.npz"), pickle.load(open(f"{number}.pickle", "rb"))
    again = sklearn.clone(saved).fit(x)
    for model in saved, pickled:
        assert model.get_params() == again.get_params() and vars(model).keys() == vars(again).keys()
        assert (model.codebook_ == again.codebook_).all()
        assert (model.predict(x) == again.labels_).all()
        if number == 1:
            np.testing.assert_equal(model.positions_, again.positions_)
            np.testing.assert_equal(model.umatrix(), again.umatrix())
"""
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)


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
