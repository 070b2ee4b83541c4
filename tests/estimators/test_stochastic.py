import numpy as np
import pytest
from scipy.spatial.distance import cdist
from sklearn.exceptions import ConvergenceWarning

from benchmarks.soft_quality import DIGITS_TARGETS, ratio
from jaxvq import StochasticVQ, soft


@pytest.mark.parametrize("encoder", DIGITS_TARGETS)
def test_default_quality_on_digits(digits, encoder):
    assert (
        np.mean([ratio(digits, encoder, 4, seed) for seed in range(3)])
        <= DIGITS_TARGETS[encoder][4]
    )


@pytest.mark.parametrize("encoder", soft.ENCODERS)
def test_the_methods_agree_with_each_other(blobs, encoder):
    vq = StochasticVQ(6, 3, encoder, random_state=0).fit(blobs)
    p = vq.predict_proba(blobs)
    assert -vq.score(blobs) == pytest.approx(sum(soft.distortion(blobs, p, vq.codebook_, 3)), 1e-5)
    assert -vq.score(blobs) < 0.99 * vq.kmeans_loss_
    np.testing.assert_array_equal(vq.labels_, vq.transform(blobs).argmax(axis=1))
    np.testing.assert_allclose(vq.inverse_transform(p), p @ vq.codebook_, atol=1e-9)
    rows = np.tile(blobs, (50, 1))
    error = np.sum((rows - vq.inverse_transform(vq.sample_events(rows, 0))) ** 2, axis=1)
    assert 2 * error.mean() == pytest.approx(-vq.score(blobs), rel=0.03)


@pytest.mark.parametrize("encoder", ["piecewise-linear", "exact"])
def test_a_shape_orders_the_codes(rng, encoder):
    x = rng.uniform(size=(1000, 2))
    vq = StochasticVQ(shape=(4, 4), n_events=2, encoder=encoder, random_state=0).fit(x)
    cells = np.indices((4, 4)).reshape(2, -1).T
    assert np.corrcoef(cdist(cells, cells).ravel(), cdist(*[vq.codebook_] * 2).ravel())[0, 1] > 0.95


def test_factorial_maps(blobs):
    vq = StochasticVQ(shape=(3,), n_groups=2, random_state=0).fit(blobs)
    np.testing.assert_allclose(
        vq.predict_proba(blobs).reshape(-1, 2, 3).sum(axis=2), 0.5, rtol=1e-5
    )
    assert -vq.score(blobs) < blobs.var(axis=0).sum()


@pytest.mark.parametrize("encoder", ["piecewise-linear", "exact"])
def test_groups_far_apart_keep_their_detail(rng, encoder):
    x = rng.normal(size=(600, 2)) + 1e5 * rng.integers(2, size=(600, 1))
    vq = StochasticVQ(6, 3, encoder, random_state=0).fit(x)
    direct = 2 * cdist(x, vq.codebook_, "sqeuclidean")[np.arange(600), vq.labels_].mean()
    assert -vq.score(x) <= 1.001 * vq.kmeans_loss_ < 2.2 and direct < 3


def test_fewer_distinct_rows_than_codes():
    x = np.repeat([[1.0, 1], [5, 5]], 3, axis=0)
    with pytest.warns(ConvergenceWarning, match="Only 2 distinct"):
        vq = StochasticVQ(4, random_state=0).fit(x)
    np.testing.assert_allclose(vq.inverse_transform(vq.sample_events(x)), x, atol=1e-4)


@pytest.mark.parametrize(
    ("options", "x", "message"),
    [
        ({}, [[0, 0], [1, np.nan], [8, 9]], "NaN at row 1, column 1"),
        ({}, [[0, 0], [1, np.inf], [8, 9]], "infinity at row 1, column 1"),
        ({}, np.empty((0, 2)), "0 sample"),
        ({"n_codes": 4}, np.eye(3), r"more codes \(4\) than rows"),
        ({"n_events": 0}, np.eye(3), "n_events"),
        ({"shape": (3, 3)}, np.eye(3), "Leave n_codes out"),
    ],
)
def test_bad_input_is_named(options, x, message):
    with pytest.raises(ValueError, match=message):
        StochasticVQ(**{"n_codes": 2} | options).fit(x)


def test_a_diverged_fit_leaves_no_model(blobs):
    vq = StochasticVQ(6, 3, learning_rate=1e6, random_state=0)
    with pytest.raises(soft.DivergenceError):
        vq.fit(blobs)
    assert not hasattr(vq, "codebook_")
