import numpy as np
import pytest
from sklearn import cluster

from jaxvq import SOM, KMeans


@pytest.mark.parametrize("tol", [0, 1e-2])
@pytest.mark.parametrize("weighted", [False, True])
def test_the_same_start_gives_scikit_learns_centres(digits, rng, weighted, tol):
    x = digits + rng.normal(size=digits.shape) / 100  # integer pixels tie
    weight = rng.uniform(0.5, 1.5, len(x)) if weighted else None
    ours, theirs = (
        kind(40, init=x[:40], tol=tol).fit(x, sample_weight=weight)
        for kind in (KMeans, cluster.KMeans)
    )
    np.testing.assert_allclose(ours.cluster_centers_, theirs.cluster_centers_, atol=1e-9)
    np.testing.assert_array_equal(ours.labels_, theirs.labels_)
    np.testing.assert_allclose(ours.transform(x), theirs.transform(x), atol=1e-5)
    assert ours.n_iter_ == theirs.n_iter_ and ours.inertia_ == pytest.approx(theirs.inertia_)
    assert ours.score(x) == pytest.approx(theirs.score(x))


def test_default_inertia_is_no_worse_than_scikit_learns(digits):
    ours, theirs = (
        np.mean([kind(32, random_state=seed).fit(digits).inertia_ for seed in range(5)])
        for kind in (KMeans, cluster.KMeans)
    )
    assert ours <= theirs


@pytest.mark.parametrize("init", ["k-means++", "random"])
def test_many_rows_start_from_a_sample_and_finish_on_all(rng, init):
    x = rng.normal(size=(300_000, 2)) + 30 * rng.integers(2, size=(300_000, 2))
    model = KMeans(4, init=init, random_state=0).fit(x)
    means = [x[model.labels_ == k].mean(axis=0) for k in range(4)]
    np.testing.assert_allclose(model.cluster_centers_, means, atol=1e-9)
    assert model.inertia_ < 2.05 * len(x)


@pytest.mark.parametrize("model", [KMeans(2, random_state=0), SOM((1, 2), radius=0.01)], ids=str)
def test_pieces_give_the_mean_of_all_their_rows(rng, model):
    x, weight = rng.normal(size=(90, 2)) + 50 * (np.arange(90) % 2)[:, None], rng.uniform(1, 9, 90)
    for piece in np.split(np.arange(90), [10, 11, 50]):
        model.partial_fit(x[piece], sample_weight=weight[piece])
    means = [np.average(x[k::2], axis=0, weights=weight[k::2]) for k in range(2)]
    np.testing.assert_allclose(np.sort(model.codebook_, axis=0), means, atol=1e-9)


def test_late_pieces_still_move_float32_means():
    model = KMeans(1).fit(np.full((1000, 1), 1e6, np.float32))
    for _ in range(100):
        model.partial_fit(np.full((10, 1), 1e6 + 2, np.float32))
    assert model.cluster_centers_[0, 0] == pytest.approx(1e6 + 1, abs=1e-6)


@pytest.mark.parametrize("max_iter", [5, 300])
def test_progress_counts_every_iteration_once(digits, max_iter):
    seen = []
    model = KMeans(10, max_iter=max_iter, random_state=0).fit(
        digits, progress=lambda done, *_: seen.append(done)
    )
    assert seen == list(range(1, model.n_iter_ + 1)) and 5 <= model.n_iter_ <= max_iter
