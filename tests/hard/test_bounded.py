"""k-means with `size_min` and `size_max`."""

import jax
import numpy as np
import pytest
import scipy.sparse
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist

import jaxvq
from jaxvq import KMeans, hard

KINDS = {
    "noise": lambda rng, x: x,
    "heavy tails": lambda rng, x: np.exp(1.5 * x),
    "unequal far groups": lambda rng, x: x + 1e3 * (rng.random((len(x), 1)) < 0.23),
    "one far row": lambda rng, x: np.vstack([x[1:], x[:1] + 1e6]),
    "many zeros": lambda rng, x: x * (rng.random((len(x), 1)) < 0.5),
    "all alike": lambda rng, x: 0 * x + 3,
}


def check(x, centres, labels, inertia, least, most, weight=None):
    sizes = np.bincount(labels, minlength=len(centres))
    assert least <= sizes.min() and sizes.max() <= most
    x, weight = np.float64(x), np.ones(len(x)) if weight is None else weight
    for code in np.flatnonzero(np.bincount(labels, weight)):
        mean = np.average(x[labels == code], axis=0, weights=weight[labels == code])
        np.testing.assert_allclose(centres[code], mean, rtol=1e-4, atol=1e-3)
    expected = weight @ np.sum((x - centres[labels]) ** 2, axis=1)
    assert inertia == pytest.approx(expected, rel=1e-4, abs=1e-6)


@pytest.mark.filterwarnings("ignore:Only")
@pytest.mark.parametrize("bounds", [(50, 50), (45, None), (None, 52), (30, 70)], ids=str)
@pytest.mark.parametrize("kind", KINDS)
def test_the_bounds_hold_exactly_and_the_centres_are_the_means(rng, kind, bounds):
    x = np.float32(KINDS[kind](rng, rng.normal(size=(600, 4))))
    model = KMeans(12, size_min=bounds[0], size_max=bounds[1], random_state=0).fit(x)
    check(x, model.codebook_, model.labels_, model.inertia_, bounds[0] or 0, bounds[1] or 600)
    np.testing.assert_array_equal(model.counts_, np.bincount(model.labels_, minlength=12))
    np.testing.assert_array_equal(model.predict(x), jaxvq.nearest(x, model.codebook_)[0])


@pytest.mark.parametrize("kind", ["noise", "heavy tails", "unequal far groups"])
def test_no_other_assignment_of_equal_sizes_is_better(rng, kind):
    x = KINDS[kind](rng, rng.normal(size=(400, 3)))
    fit = hard.kmeans(x, 10, key=jax.random.key(0), size_min=40, size_max=40)
    costs = np.repeat(cdist(x, fit.codebook, "sqeuclidean"), 40, axis=1)
    assert fit.converged and fit.inertia <= 1.001 * costs[linear_sum_assignment(costs)].sum()


def test_bounds_that_hold_nothing_back_leave_lloyds_fit(blobs):
    free = hard.kmeans(blobs, 6, start=blobs[:6])
    bounded = hard.kmeans(blobs, 6, start=blobs[:6], size_min=1, size_max=399)
    np.testing.assert_array_equal(bounded.labels, free.labels)


@pytest.mark.parametrize("max_iter", [1, 3])
def test_the_bounds_hold_however_early_it_stops(blobs, max_iter):
    seen, model = [], KMeans(7, size_min=57, size_max=58, max_iter=max_iter, random_state=0)
    model.fit(blobs, progress=lambda done, *_: seen.append(done))
    check(blobs, model.codebook_, model.labels_, model.inertia_, 57, 58)
    assert seen == list(range(1, max_iter + 1)) and model.n_iter_ == max_iter


@pytest.mark.parametrize("place", [np.asarray, jax.numpy.asarray, scipy.sparse.csr_array])
def test_sizes_count_rows_whatever_their_weights(blobs, rng, place):
    x, weight = np.float32(blobs), rng.integers(4, size=400) * (1.0 + 9 * (blobs[:, 0] > 0))
    model = KMeans(5, size_min=78, size_max=82, random_state=0).fit(place(x), sample_weight=weight)
    check(x, model.codebook_, model.labels_, model.inertia_, 78, 82, weight)


def test_cosine_centres_have_unit_length(blobs):
    model = KMeans(5, size_max=80, metric="cosine", random_state=0).fit(blobs)
    np.testing.assert_allclose(np.linalg.norm(model.codebook_, axis=1), 1)
    assert set(np.bincount(model.labels_)) == {80}


@pytest.mark.slow
@pytest.mark.filterwarnings("error")
def test_under_jit_and_vmap_padding_is_not_counted_and_impossible_bounds_void_the_fit(blobs, key):
    def fit(count):
        is_real = np.arange(400) < count
        x = jax.numpy.where(is_real[:, None], np.float32(blobs), np.nan)
        return hard.kmeans(x, 5, key=key, size_min=70, size_max=78, sample_weight=is_real)

    fits = jax.device_get(jax.jit(jax.vmap(fit))(np.array([390, 360, 300, 400])))
    for place, count in enumerate([390, 360]):
        centres, labels, inertia = (a[place] for a in fits[:3])
        check(blobs[:count], centres, labels[:count], inertia, 70, 78)
        direct = hard.kmeans(blobs[:count], 5, key=key, size_min=70, size_max=78)
        assert inertia < 1.1 * direct.inertia and (labels[count:] == -1).all()
    assert np.isnan(fits.codebook[2:]).all() and (fits.labels[2:] == -1).all()


@pytest.mark.parametrize(
    ("bounds", "message"),
    [
        ({"size_min": 58}, "at most 57"),
        ({"size_max": 57}, "at least 58"),
        ({"size_min": 50, "size_max": 40}, "above size_max"),
        ({"size_max": 60.5}, "whole number"),
        ({"size_min": -1}, "whole number"),
    ],
)
def test_impossible_bounds_are_refused(blobs, bounds, message):
    with pytest.raises(ValueError, match=message):
        KMeans(7, **bounds).fit(blobs)


def test_inside_shard_map_with_float64(blobs, key):
    def fit(x):
        return hard.kmeans(x, 5, key=key, size_max=80, max_iter=20).labels

    with jax.enable_x64(True), jax.set_mesh(jax.make_mesh((1,), ("rows",))):
        on_each = jax.shard_map(fit, in_specs=jax.P("rows"), out_specs=jax.P("rows"))
        labels = jax.jit(on_each)(jax.device_put(blobs, jax.P("rows")))
    assert set(np.bincount(labels)) == {80}


def test_pieces_and_gaps_are_refused(blobs):
    with pytest.raises(ValueError, match="partial_fit cannot"):
        KMeans(7, size_max=60).partial_fit(blobs)
    with pytest.raises(ValueError, match="without gaps"):
        KMeans(7, size_max=60, allow_missing=True).fit(np.vstack([blobs, [1, np.nan, 1]]))
