import jax
import numpy as np
import pytest
import scipy.sparse
from scipy.spatial.distance import cdist
from sklearn import cluster

import jaxvq
from jaxvq import SOM, KMeans, hard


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


def topics(rng, rows, features=200):
    """Many unequal groups, each of whose rows lies far from every other, as images do."""
    centres = np.random.default_rng(1).normal(size=(400, features))
    group = rng.choice(400, rows, p=(p := 1 / np.arange(5, 405)) / p.sum())
    return np.float32(
        centres[group] + rng.uniform(0.5, 2, (rows, 1)) * rng.normal(size=(rows, features))
    )


def test_the_default_fit_beats_scikit_learns_and_ends_at_rest_also_under_jit(rng):
    x = topics(rng, 6000, 64)
    model = KMeans(100, random_state=0).fit(x)
    np.testing.assert_array_equal(model.labels_, cdist(x, model.codebook_).argmin(axis=1))
    means = [x[model.labels_ == k].mean(axis=0) for k in range(100)]
    np.testing.assert_allclose(model.codebook_, means, atol=1e-4)
    assert model.inertia_ < 0.995 * cluster.KMeans(100, random_state=0).fit(x).inertia_
    traced = jax.jit(lambda x: hard.kmeans(x, 100, key=jax.random.key(0)))(x)
    assert traced.inertia == pytest.approx(model.inertia_, rel=0.01)


@pytest.mark.parametrize("seed", range(2))
def test_small_far_groups_keep_their_centres(seed):
    rng = np.random.default_rng(seed)
    group = rng.permutation(np.repeat(np.arange(100), [2000] * 10 + [5] * 90))
    x = np.float32(10 * rng.normal(size=(100, 16))[group] + rng.normal(size=(len(group), 16)))
    assert KMeans(100, random_state=seed).fit(x).inertia_ < 1.25 * x.size


def test_pieces_of_one_row_find_groups_that_come_in_turn(rng):
    centres = 100.0 * np.array([[0, 0], [0, 1], [1, 0], [1, 1]])
    x = np.repeat(centres, 60, axis=0) + rng.normal(size=(240, 2))
    model = KMeans(8, random_state=0).partial_fit(x[:8])
    for row in x[8:]:
        model.partial_fit([row])
    assert model.score(x) > -1.2 * x.size


@pytest.mark.slow
def test_short_and_empty_texts_leave_no_cluster_idle(rng):
    words = (40 * rng.integers(20, size=(8000, 1)) + rng.zipf(1.3, (8000, 6))) % 3000
    x = scipy.sparse.csr_array(
        (np.full(words.size, 6**-0.5), np.int32(words.ravel()), np.int32(6 * np.arange(8001))),
        (8000, 3000),
    )
    x = x.multiply(np.arange(8000)[:, None] % 200 > 0).tocsr()
    model = KMeans(30, random_state=0).fit(x)
    assert model.counts_.min() >= 20
    assert model.inertia_ <= cluster.KMeans(30, random_state=0).fit(x).inertia_


def test_padding_of_nan_and_no_weight_is_ignored_under_jit(blobs):
    x = np.float32(np.vstack([np.full((30, 3), np.nan), blobs]))
    fit = jax.jit(lambda x, weight: hard.kmeans(x, 4, start=blobs[:4], sample_weight=weight))
    found, expected = fit(x, np.arange(430) >= 30), hard.kmeans(x[30:], 4, start=blobs[:4])
    np.testing.assert_allclose(found.codebook, expected.codebook, atol=1e-4)
    np.testing.assert_array_equal(found.labels, np.append(np.full(30, -1), expected.labels))
    assert found.inertia == pytest.approx(expected.inertia, rel=1e-4)
    assert np.isnan(fit(x, np.arange(430) >= 29).codebook).all()


def test_small_pieces_leave_few_centres_idle_and_all_of_them_exact_means(rng):
    x = topics(rng, 12_000)
    models = KMeans(150, random_state=0), cluster.MiniBatchKMeans(150, random_state=0)
    for model in models:
        for piece in np.split(x, 60):
            model.partial_fit(piece)
    ours, theirs = (np.sum(np.bincount(m.predict(x), minlength=150) < 3) for m in models)
    assert ours <= theirs and models[0].score(x) >= models[1].score(x)
    total = models[0].counts_ @ models[0].codebook_
    np.testing.assert_allclose(total, x.sum(axis=0, dtype=float), atol=1e-2)


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_groups_that_come_late_get_centres_and_an_early_far_row_keeps_its_own(rng, metric):
    centres, far = 10 * np.eye(8), np.full((1, 8), -1e4)
    model = KMeans(12, metric=metric, random_state=0)
    for number in range(120):
        piece = centres[rng.integers(4 if number < 100 else 8, size=100)] + rng.normal(
            size=(100, 8)
        )
        model.partial_fit(np.vstack([piece, far]) if number == 0 else piece)
    assert len(set(model.predict(centres))) == 8
    assert metric == "cosine" or model.transform(far).min() < 1


@pytest.mark.parametrize("max_iter", [5, 300])
def test_progress_counts_every_iteration_once(digits, max_iter):
    seen = []
    model = KMeans(10, max_iter=max_iter, random_state=0).fit(
        digits, progress=lambda done, *_: seen.append(done)
    )
    assert seen == list(range(1, model.n_iter_ + 1)) and 5 <= model.n_iter_ <= max_iter


def test_integers_fed_as_one_piece():
    model = KMeans(2, random_state=0).partial_fit(np.uint8([[0], [1], [254], [255]]))
    assert sorted(model.cluster_centers_[:, 0]) == [0.5, 254.5] and model.inertia_ == 1


def test_an_empty_cluster_is_put_to_use():
    x = np.c_[[0, 1, 10, 11]]
    model = KMeans(3, init=np.c_[[0, 1, 100]]).fit(x)
    assert model.inertia_ == 0.5 and set(model.labels_) == {0, 1, 2}
    np.testing.assert_array_equal(model.labels_, model.predict(x))


@pytest.mark.parametrize("first", ["with a wild row", "of one group"])
@pytest.mark.parametrize("seed", range(4))
def test_an_untypical_first_piece_strands_no_centre(first, seed):
    rng, centres = np.random.default_rng(seed), 10.0 * np.array([[0, 0], [0, 1], [1, 0], [1, 1]])

    def piece(groups=4):
        return centres[rng.integers(groups, size=100)] + rng.normal(size=(100, 2))

    model = KMeans(4, random_state=seed)
    model.partial_fit(piece(1) if first == "of one group" else np.vstack([piece(), [999, 999]]))
    for _ in range(30):
        model.partial_fit(piece())
    assert jaxvq.nearest(centres, model.codebook_)[1].max() < 1
    assert model.counts_.sum() == pytest.approx(3100 + (first != "of one group"))


@pytest.mark.parametrize("seed", range(4))
def test_reordered_centres_keep_their_counts_and_edited_ones_are_refused(seed):
    model = KMeans(2, random_state=seed).fit([[10.0]] * 99 + [[0.0]])
    model.cluster_centers_.sort(axis=0)
    np.testing.assert_allclose(model.partial_fit([[1], [11]]).cluster_centers_, [[0.5], [10.01]])
    model.cluster_centers_ = [[3.0], [7.0]]
    with pytest.raises(ValueError, match="edited after the fit"):
        model.partial_fit([[1], [11]])


@pytest.mark.parametrize("seed", range(3))
def test_a_rare_group_keeps_its_centre_through_pieces_that_miss_it(seed):
    rng, centres = np.random.default_rng(seed), np.array([[0, 0], [10, 0], [0, 10], [60, 60]])

    def piece(size):
        return centres[rng.choice(4, size, p=[0.4, 0.3, 0.298, 0.002])] + rng.normal(size=(size, 2))

    model = KMeans(4, random_state=seed).fit(piece(5000))
    for _ in range(40):
        assert jaxvq.nearest(centres, model.partial_fit(piece(256)).codebook_)[1].max() < 4
