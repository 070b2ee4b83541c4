import itertools
import tracemalloc
import warnings

import equinox as eqx
import jax
import numpy as np
import pytest
from scipy.spatial.distance import cdist
from sklearn import clone
from sklearn.exceptions import ConvergenceWarning

import jaxvq
from benchmarks.datasets import patches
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


@pytest.mark.slow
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


@pytest.mark.slow
@pytest.mark.parametrize("sigma", [1.5, 2])
@pytest.mark.parametrize(("n_events", "share"), [(4, 0.8), (64, 0.22)])
def test_heavy_tails_train_well_below_kmeans(sigma, n_events, share):
    """The exact encoder gets about 0.63 and 0.08 of the loss of k-means."""
    x = np.random.default_rng(0).lognormal(0, sigma, (3000, 4))
    vq = StochasticVQ(32, n_events, random_state=0).fit(x)
    assert -vq.score(x) < share * vq.kmeans_loss_
    # With many events, a code inside the others' hull may be of no use.
    assert vq.evaluation_.in_use.sum() >= (32 if n_events == 4 else 29)
    assert vq.history_.loss[-250:].mean() == pytest.approx(-vq.score(x), rel=0.06)  # noise: 2%


@pytest.mark.parametrize(("n_events", "share"), [(4, 0.5), (64, 0.06)])
def test_a_line_gets_near_its_solved_optimum(rng, n_events, share):
    """That is (2n - 1) / n^2 of the loss of k-means: 0.44 and 0.031."""
    vq = StochasticVQ(32, n_events, random_state=0).fit(rng.uniform(size=(3000, 1)) * np.ones(4))
    assert vq.evaluation_.loss < share * vq.kmeans_loss_


@pytest.mark.parametrize("encoder", ["piecewise-linear", "softmax", "sigmoid"])
def test_one_event_keeps_the_loss_of_kmeans_and_settles(rng, encoder):
    vq = StochasticVQ(32, 1, encoder, random_state=0).fit(rng.lognormal(0, 2, (3000, 4)))
    assert vq.evaluation_.loss < 1.001 * vq.kmeans_loss_ and vq.n_iter_ < 2000


def test_a_code_for_each_far_cluster_keeps_the_loss_of_kmeans(rng):
    x = rng.normal(size=(3000, 4)) + 1e3 * rng.normal(size=(32, 4))[rng.integers(32, size=3000)]
    vq = StochasticVQ(32, 4, random_state=0).fit(x)
    assert vq.evaluation_.loss < 1.001 * vq.kmeans_loss_


def test_weighted_batches_stand_for_the_weighted_rows(rng):
    x, weight = rng.lognormal(0, 1.5, (3000, 4)), rng.integers(4, size=3000)
    vq = StochasticVQ(32, 4, batch_size=100, random_state=0).fit(x, sample_weight=weight)
    assert vq.history_.loss[-500:].mean() == pytest.approx(-vq.score(x, None, weight), rel=0.04)
    assert vq.evaluation_.loss < 0.8 * vq.kmeans_loss_


def test_an_encoder_of_ones_own(rng):
    network = eqx.nn.MLP(4, 32, 64, 1, key=jax.random.key(0))
    vq = StochasticVQ(32, 16, soft.SoftmaxEncoder.of(network, 32), random_state=0)
    assert vq.fit(rng.lognormal(0, 1.5, (3000, 4))).evaluation_.loss < 0.6 * vq.kmeans_loss_


def test_chosen_events_are_near_the_best_of_all_multisets(blobs):
    vq = StochasticVQ(6, 3, random_state=0).fit(blobs)
    every = vq.codebook_[list(itertools.combinations_with_replacement(range(6), 3))].mean(axis=1)
    best = cdist(blobs, every, "sqeuclidean").min(axis=1).mean()
    error = np.sum((blobs - vq.inverse_transform(vq.choose_events(blobs))) ** 2, axis=1).mean()
    assert best * (1 - 1e-6) <= error < 1.01 * best and error < -vq.score(blobs) / 2


@pytest.mark.slow
def test_nearly_a_code_for_each_row_needs_no_table_on_the_host(rng):
    x = rng.normal(size=(6100, 4)).astype(np.float32)
    tracemalloc.start()
    vq = StochasticVQ(6000, max_iter=16, random_state=0).fit(x)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 4 * 6000**2 and vq.evaluation_.loss < 1e-3 * x.var(axis=0).sum()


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
        ({"batch_size": 0}, np.eye(3), "batch_size"),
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


@pytest.mark.parametrize("encoder", ["piecewise-linear", "exact"])
def test_it_says_when_it_stops_unsettled_and_only_then(blobs, encoder):
    with pytest.warns(ConvergenceWarning, match="max_iter=2 "):
        assert StochasticVQ(6, 16, encoder, max_iter=2, random_state=0).fit(blobs).n_iter_ == 2
    with warnings.catch_warnings(action="error"):
        StochasticVQ(6, 16, encoder, random_state=0).fit(blobs)


@pytest.mark.slow
@pytest.mark.parametrize("encoder", ["piecewise-linear", "exact"])
def test_pieces_come_near_a_whole_fit_and_go_on_from_a_file(encoder, tmp_path):
    train, test = np.split(patches(24_000, 4), [20_000])
    vq = StochasticVQ(32, 4, encoder, random_state=0)
    first = vq.partial_fit(train[:1000]).score(test)
    for piece in np.split(train[1000:-1000], 18):
        vq.partial_fit(piece)
    jaxvq.save(vq, tmp_path / "model.npz")
    again = jaxvq.load(tmp_path / "model.npz").partial_fit(train[-1000:])
    np.testing.assert_array_equal(again.codebook_, vq.partial_fit(train[-1000:]).codebook_)
    assert vq.counts_.sum() == pytest.approx(20_000) and len(vq.labels_) == 1000
    assert first < 1.05 * vq.score(test) and vq.score(test) > 1.12 * clone(vq).fit(train).score(
        test
    )


@pytest.mark.parametrize("encoder", ["piecewise-linear", "exact"])
def test_pieces_that_each_bring_a_new_group(rng, encoder):
    groups = rng.normal(size=(4, 400, 3)) + 100 * rng.normal(size=(4, 1, 3))
    vq = StochasticVQ(6, 3, encoder, random_state=0)
    for group in groups:
        vq.partial_fit(group)
    assert -vq.score(np.vstack(groups)) < 6.5  # one code for each group gives 6


def test_a_refused_piece_leaves_the_model_as_it_was(blobs):
    vq = StochasticVQ(6, 3, random_state=0).partial_fit(blobs)
    before = vq.codebook_
    with pytest.raises(ValueError, match="NaN"):
        vq.partial_fit(np.full((2, 3), np.nan))
    with pytest.raises(ValueError, match="changed since"):
        vq.set_params(n_codes=7).partial_fit(blobs)
    assert vq.codebook_ is before and vq.counts_.sum() == pytest.approx(400)


@pytest.mark.filterwarnings("ignore:Only . distinct")
def test_a_start_that_leaves_no_error_is_kept(rng):
    x = np.zeros((1024, 8))
    x[::200] = rng.normal(size=(6, 8))
    model = StochasticVQ(16, random_state=0).fit(x)
    assert model.history_.loss.max() < 1e-24
