"""What every estimator makes of awkward values, other containers, refused calls and edits."""

import decimal

import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from sklearn import clone
from sklearn.exceptions import ConvergenceWarning

import jaxvq
from jaxvq import SOM, KMeans, NeuralGas, StochasticVQ, hard
from jaxvq._core.data import Dataset, numpy_reader, placement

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


VALUES = [[0], [1], [10], [11]]


@pytest.mark.parametrize(
    "x",
    [
        jnp.array(VALUES, jnp.bfloat16),
        np.array(VALUES, jnp.bfloat16),
        [[decimal.Decimal(value)] for (value,) in VALUES],
        pd.DataFrame(VALUES, dtype=object),
    ],
    ids=["jax bfloat16", "numpy bfloat16", "decimals", "objects"],
)
def test_other_containers_give_what_floats_give(x, key):
    for codes in KMeans(2).fit(x).codebook_, hard.kmeans(x, 2, key=key).codebook:
        assert sorted(np.ravel(codes)) == [0.5, 10.5]
    assert jaxvq.nearest(x, [[0], [10]])[0].tolist() == [0, 0, 1, 1]


@pytest.mark.parametrize(
    "name", [name for name in jaxvq.__all__ if hasattr(getattr(jaxvq, name), "fit")]
)
def test_a_refused_call_leaves_the_estimator_as_it_was(name, blobs):
    if name == "SequenceVQ":  # the others are quicker to load than to fit
        model = jaxvq.SequenceVQ(2).fit(blobs)
    else:
        model = jaxvq.load(f"{__file__.rpartition('estimators')[0]}released/format1/{name}.npz")
    before, bad = dict(vars(model)), pd.DataFrame([[1, 2], [3, np.nan]], columns=["b", "a"])

    def interrupt(*_):
        raise KeyboardInterrupt

    with pytest.raises(ValueError, match="NaN"):
        model.fit(bad, [0, 1])
    with pytest.raises(KeyboardInterrupt):
        model.fit(
            pd.DataFrame(blobs[:200], columns=list("cba")), blobs[:200, 0], progress=interrupt
        )
    assert vars(model).keys() == before.keys()
    assert all(vars(model)[attribute] is value for attribute, value in before.items())


@pytest.mark.parametrize(
    "model",
    [KMeans(6), SOM((2, 3)), jaxvq.StochasticVQ(6, max_iter=40), jaxvq.GrowingNeuralGas(6)],
    ids=lambda model: type(model).__name__,
)
def test_a_fit_checks_measures_and_places_its_rows_once(model, blobs, monkeypatch):
    calls = []

    def count(owner, name):
        real = getattr(owner, name)
        monkeypatch.setattr(owner, name, lambda *a, **k: calls.append((name, a)) or real(*a, **k))

    count(numpy_reader, "check_finite"), count(Dataset, "_searched_moments")
    count(placement.Chunked, "_stage")
    model.fit(blobs)
    names = [name for name, a in calls if name != "_stage" or len(a[1]) == 400]
    assert names.count("check_finite") == names.count("_searched_moments") == 1
    assert names.count("_stage") <= 1


@pytest.mark.parametrize("name", ["kmeans", "som", "stochastic"])
def test_another_metric_needs_another_fit(name, blobs, tmp_path):
    jaxvq.save(MAKERS[name](3).fit(blobs), tmp_path / "model.npz")
    model = jaxvq.load(tmp_path / "model.npz").set_params(metric="cosine")
    for call in model.predict, model.score, model.partial_fit:
        with pytest.raises(ValueError, match="fitted with metric='euclidean'"):
            call(blobs)
    model.fit(blobs)
    with pytest.raises(ValueError, match="fitted with metric='cosine'"):
        clone(model).fit(blobs).set_params(metric="euclidean").predict(blobs)
    np.testing.assert_array_equal(model.predict(3 * blobs), model.labels_)


def test_an_edit_that_could_not_take_effect_is_refused(blobs):
    sequence, stochastic = jaxvq.SequenceVQ(3).fit(blobs), MAKERS["stochastic"](3).fit(blobs)
    for model, name in (
        (sequence, "transitions_"),
        (sequence, "codebook_"),
        (stochastic, "codebook_"),
    ):
        setattr(model, name, (own := getattr(model, name))[::-1])
        with pytest.raises(ValueError, match=f"{name} was edited"):
            model.predict(blobs)
        setattr(model, name, own)
        np.testing.assert_array_equal(model.predict(blobs), model.labels_)
    stochastic.model_ = stochastic.model_.with_codebook(swapped := stochastic.codebook_[::-1])
    np.testing.assert_allclose(stochastic.codebook_, swapped, atol=1e-5)
    np.testing.assert_array_equal(stochastic.predict(blobs), 2 - stochastic.labels_)
    with pytest.raises(ValueError, match="takes no lengths"):
        sequence.score(blobs, [100, 300])
    assigned = KMeans(3)
    assigned.cluster_centers_ = blobs[:3]
    with pytest.raises(ValueError, match="assigned rather than fitted"):
        assigned.partial_fit(blobs)
