"""`n_events="auto"` finds sources and shares that are known."""

import math
import warnings
from pathlib import Path

import numpy as np
import pytest
import scipy.io
from scipy.optimize import linear_sum_assignment

import jaxvq
from jaxvq import StochasticVQ, soft

SAMSON = Path(__file__).parents[3] / "shared" / "data" / "Samson.mat"
ROWS, BANDS = 1000, 156  # one shape for all, which is compiled once
SOURCES = np.random.default_rng(0).uniform(size=(3, BANDS))


def mixture(concentration, noise, purest=1.0):
    rng = np.random.default_rng(1)
    shares = rng.dirichlet([concentration] * 3, 10 * ROWS)
    shares = shares[shares.max(axis=1) <= purest][:ROWS]
    return shares @ SOURCES + noise * rng.normal(size=(ROWS, BANDS)), shares


def unmixed(x, **settings):
    return StochasticVQ(3, "auto", "exact", random_state=0, **settings).fit(x)


def error(found, truth):
    cost = np.mean((found[:, :, None] - truth[:, None]) ** 2, axis=0)
    return np.sqrt(cost[linear_sum_assignment(cost)].mean())


@pytest.mark.parametrize(("concentration", "purest"), [(0.2, 1.0), (1.0, 1.0), (0.5, 0.75)])
def test_shares_are_nearly_as_good_as_the_true_sources_give(concentration, purest):
    x, shares = mixture(concentration, 0.1, purest)
    vq = unmixed(x)
    given = np.asarray(soft.optimal_probabilities(x.astype(np.float32), SOURCES, math.inf))
    assert error(vq.transform(x), shares) < 1.3 * error(given, shares) < 0.04
    assert error(vq.codebook_.T, SOURCES.T) < 0.02


def test_more_noise_takes_fewer_events_and_none_gives_the_truth():
    clean, shares = mixture(0.3, 0.0)
    exact = unmixed(clean)
    assert error(exact.transform(clean), shares) < 1e-3
    quiet, loud = (unmixed(mixture(0.3, noise)[0]).n_events_ for noise in (0.1, 0.4))
    assert exact.n_events_ > quiet > 4 * loud


def test_units_and_further_starts_change_little():
    x, _ = mixture(0.3, 0.1)
    moved = 1e4 + 1e-3 * x
    assert error(unmixed(moved, n_init=3).transform(moved), unmixed(x).transform(x)) < 3e-3


def test_rows_without_weight_play_no_part():
    x, shares = mixture(0.3, 0.1)
    weight = np.arange(ROWS) >= 10
    x[:10] *= 20
    vq = StochasticVQ(3, "auto", "exact", random_state=0).fit(x, sample_weight=weight)
    assert error(vq.transform(x)[10:], shares[10:]) < 0.025


def test_the_chosen_events_are_kept(tmp_path):
    x, shares = mixture(0.3, 0.3)
    vq = unmixed(x)
    jaxvq.save(vq, tmp_path / "sources.npz")
    loaded = jaxvq.load(tmp_path / "sources.npz")
    assert loaded.n_events == "auto" and loaded.n_events_ == vq.n_events_
    np.testing.assert_array_equal(loaded.transform(x), vq.transform(x))
    assert loaded.sample_events(x).shape == (ROWS, vq.n_events_)
    assert loaded.partial_fit(x).n_events_ == vq.n_events_
    assert error(loaded.transform(x), shares) < 1.1 * error(vq.transform(x), shares)


def test_infinitely_many_events_enclose_the_rows(tmp_path):
    x, _ = mixture(1.0, 0.0)
    vq = StochasticVQ(3, math.inf, "exact", random_state=0).fit(x)
    np.testing.assert_allclose(vq.inverse_transform(vq.transform(x)), x, atol=0.01)
    jaxvq.save(vq, tmp_path / "sources.npz")
    assert jaxvq.load(tmp_path / "sources.npz").n_events_ == math.inf
    with pytest.raises(ValueError, match="Infinitely many"):
        vq.sample_events(x)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"encoder": "softmax"}, 'encoder="exact"'),
        ({"n_codes": 1}, "two codes"),
        ({"n_codes": 4, "n_groups": 2}, "groups"),
        ({"n_codes": 4}, "at most 3 sources"),
        ({"n_events": "best"}, "n_events"),
    ],
)
def test_what_cannot_be_unmixed_is_refused(settings, message):
    with pytest.raises(ValueError, match=message):
        StochasticVQ(3, "auto", "exact").set_params(**settings).fit(mixture(1.0, 0.0)[0])


@pytest.mark.skipif(not SAMSON.exists(), reason="needs ../shared/data")
def test_a_real_scene():
    scene = scipy.io.loadmat(SAMSON)
    some = np.random.default_rng(0).choice(95 * 95, ROWS, replace=False)
    x, shares = scene["Y"].T[some].astype(float), scene["S_GT"].reshape(-1, 3, order="F")[some]
    x /= np.linalg.norm(x, axis=1, keepdims=True)
    assert error(unmixed(x).transform(x), shares) < 0.06


@pytest.mark.parametrize("distance", [3, 20, 1e6])
def test_a_faulty_row_takes_no_source(distance):
    x, shares = mixture(0.5, 0.02)
    x[7] += distance * np.random.default_rng(2).normal(size=BANDS) / 5
    with warnings.catch_warnings(record=True, action="always") as caught:
        vq = unmixed(x)
    assert error(np.delete(vq.transform(x), 7, 0), np.delete(shares, 7, 0)) < 0.02
    said = [w.filename for w in caught if "Row 7 lies too far" in str(w.message)]
    assert said == [__file__]


def test_a_pure_row_among_well_mixed_ones_is_kept():
    x, _ = mixture(40, 0.002)
    x[:3] = SOURCES
    with warnings.catch_warnings(action="error", category=UserWarning):
        assert error(unmixed(x).codebook_.T, SOURCES.T) < 0.05
