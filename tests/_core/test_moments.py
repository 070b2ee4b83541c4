"""Running moments with one event: the k-means start, and its revival."""

import jax
import numpy as np
import pytest
import scipy.sparse
from scipy.spatial.distance import cdist
from sklearn.cluster import KMeans

from jaxvq._core.data import Dataset
from jaxvq._core.fit import Cuts, Moves, RunningMoments, kmeans_start, little_missed, sum_labelled
from jaxvq._core.ops import Draws


def inertia(x, n_codes, seed=0, weight=None):
    codes = kmeans_start(Dataset.of(x, weight), n_codes, Draws.of(jax.random.key(seed)))[0]
    return np.sum(cdist(x, codes, "sqeuclidean").min(axis=1) * (1 if weight is None else weight))


@pytest.mark.parametrize("n_codes", [1, 10, 100])
def test_the_start_is_as_good_as_scikit_learns_kmeans(digits, n_codes):
    ours = np.mean([inertia(digits, n_codes, seed) for seed in range(3)])
    theirs = np.mean([KMeans(n_codes, random_state=seed).fit(digits).inertia_ for seed in range(3)])
    assert ours < 1.02 * theirs


@pytest.mark.parametrize("seed", range(3))
def test_every_group_gets_a_code_and_so_does_each_far_row_outside_the_sample(seed):
    rng = np.random.default_rng(seed)
    x = (
        rng.normal(size=(30_000, 16))
        + 30 * rng.normal(size=(98, 16))[rng.integers(98, size=30_000)]
    )
    x[0], x[1] = 1e6, -1e4
    assert inertia(x, 110, seed) < 1.05 * x.size


def test_rows_of_no_weight_draw_no_code(rng):
    x = np.vstack([rng.normal(size=(300, 2)), 1e3 * rng.normal(size=(300, 2))])
    weighted = inertia(x, 40, weight=np.repeat([1.0, 0], 300))
    assert weighted < 1.15 * KMeans(40, random_state=0).fit(x[:300]).inertia_


def test_the_codes_are_the_means_of_the_moving_averages(rng):
    moments, mass, total = RunningMoments(np.zeros((3, 2)), np.zeros(3)), 0, 0
    for rate in 0.5, 0.3, 0.1:
        won, sums = rng.uniform(size=3), rng.normal(size=(3, 2))
        moments = moments.after(won, sums - won[:, None] * moments.codes, rate)
        mass, total = (1 - rate) * mass + rate * won, (1 - rate) * total + rate * sums
    np.testing.assert_allclose(moments.codes, total / mass[:, None])


def test_one_of_two_twins_splits_the_busy_cell_and_a_far_rows_code_stays():
    codes, moment = np.c_[[0, 0.1, 15, 40.5, 60.5, 1e4]], np.c_[[0, 0, 250, 4.5, 4.5, 0]]
    cuts = Cuts(np.array([[5, 5, 50, 9, 9, 1], [5, 5, 50, 9, 9, 0.0]]), moment)
    removal = np.array([0.1, 0.1, 2e4, 7e3, 7e3, 1e8])
    is_idle = little_missed(removal, np.array([1, 0, 1, 4, 3, 4]), 0.5)
    after, mass = cuts.split(codes, Moves.that_pay(cuts.gain, removal, is_idle))
    np.testing.assert_allclose(after[:, 0], [20, 0.1, 10, 40.5, 60.5, 1e4])
    np.testing.assert_allclose(mass, [50, 10, 50, 18, 18, 1])


@pytest.mark.parametrize("place", [np.asarray, jax.numpy.asarray, scipy.sparse.csr_array])
def test_a_cut_parts_two_groups_and_gains_the_fall_in_their_error(rng, place):
    is_far = np.arange(300) % 3 == 0
    x = np.float32(rng.normal(size=(300, 20)) + 9 * is_far[:, None])
    rows, mean = Dataset.of(place(x)), x.mean(axis=0, keepdims=True)
    labels = np.zeros(300, np.int32)
    cuts = Cuts.of_batch(lambda axes: sum_labelled(rows, labels, mean, axes), mean, np.full(1, 300))
    whole, *parts = (len(a) * a.var(axis=0, dtype=float).sum() for a in (x, x[is_far], x[~is_far]))
    assert cuts.gain[0] == pytest.approx(whole - sum(parts), rel=1e-4)


@pytest.mark.parametrize(("stop", "count"), [(12, 4), (1000, 143), (7, 7)])
def test_a_pass_deals_out_every_row_and_the_next_does_so_differently(stop, count):
    draws, turns = Draws.of(jax.random.key(0)), -(-stop // count)
    first, second = np.reshape([draws.dealt(stop, count, t) for t in range(2 * turns)], (2, -1))
    assert set(first) == set(second) == set(range(stop))
    assert turns == 1 or (first != second).any()
    np.testing.assert_array_equal(
        jax.jit(lambda t: draws.dealt(stop, count, t))(turns), second[:count]
    )
