import tracemalloc

import jax
import numpy as np
import pytest
import scipy.sparse
from scipy.spatial.distance import cdist
from sklearn import clone
from sklearn.preprocessing import normalize

import jaxvq
from jaxvq import SOM, KMeans, NeuralGas, StochasticVQ, hard

MODELS = [
    KMeans(6),
    SOM((2, 3), n_epochs=5),
    SOM((2, 3), method="online", n_epochs=1),
    NeuralGas(6, n_epochs=5),
    StochasticVQ(6, 1, max_iter=40),
    StochasticVQ(6, 3, "exact", max_iter=5),
]
MODELS = [model.set_params(random_state=0) for model in MODELS]


@pytest.fixture
def texts(rng):
    """Like TF-IDF: unit rows, of which many share no column and so tie."""
    topics = rng.dirichlet(np.full(120, 0.05), 6)
    counts = np.array([rng.multinomial(rng.integers(2, 12), topics[i % 6]) for i in range(400)])
    return scipy.sparse.csr_array(normalize(counts * rng.uniform(1, 2, 120)))


def table(x, codes, metric):
    x, codes = np.float64(x), np.float64(codes)
    if metric == "dot":
        return -np.sum(x[:, None] * codes, axis=2)
    return (
        cdist(x, codes, "sqeuclidean") if metric == "euclidean" else 2 * cdist(x, codes, "cosine")
    )


@pytest.mark.parametrize("container", [np.asarray, jax.numpy.asarray, scipy.sparse.coo_matrix])
@pytest.mark.parametrize("metric", ["euclidean", "cosine", "dot"])
def test_nearest_is_brute_force_where_float32_would_fail(rng, metric, container):
    x = np.float32(rng.normal(size=(600, 9)) * [1, *[1e-4] * 8] + np.eye(9)[0] * 5)
    codes = np.float32(x[:40] * rng.uniform(1, 1.000001, (40, 1)) / x[:40, :1])
    for k in 1, 3:
        index, distance = (
            a.reshape(-1, k) for a in jaxvq.nearest(container(x), codes, k, metric=metric)
        )
        expected = table(x, codes, metric)
        np.testing.assert_array_equal(index, np.argsort(expected, axis=1, kind="stable")[:, :k])
        np.testing.assert_allclose(
            distance, np.sort(expected, axis=1)[:, :k], rtol=1e-5, atol=1e-14
        )


def test_equal_products_go_to_the_lowest_index_and_have_gradients(rng):
    x, codes = (np.float32(rng.integers(-2, 3, (n, 4))) for n in (300, 50))
    index = jaxvq.nearest(x, codes, 4, metric="dot")[0]
    np.testing.assert_array_equal(index, np.argsort(-x @ codes.T, axis=1, kind="stable")[:, :4])
    slope = jax.grad(lambda x: jaxvq.nearest(x, codes, metric="dot")[1].sum())(x)
    np.testing.assert_array_equal(slope, -codes[index[:, 0]])


def test_cosine_kmeans_is_spherical_lloyd(blobs, rng):
    rows, codes = normalize(blobs), normalize(blobs[:6])
    for _ in range(4):
        codes = normalize(np.eye(6)[(rows @ codes.T).argmax(axis=1)].T @ rows)
    x = blobs * rng.lognormal(0, 9, (400, 1))
    model = KMeans(6, init=3 * blobs[:6], max_iter=4, tol=0, metric="cosine").fit(x)
    np.testing.assert_allclose(model.cluster_centers_, codes, atol=1e-12)
    assert model.inertia_ == pytest.approx(table(x, codes, "cosine").min(axis=1).sum())
    traced = jax.jit(lambda x: hard.kmeans(x, 6, start=blobs[:6], max_iter=4, metric="cosine"))(x)
    np.testing.assert_allclose(traced.codebook, codes, atol=1e-5)


@pytest.mark.parametrize("model", MODELS, ids=str)
def test_under_cosine_only_directions_count(model, blobs, rng, tmp_path):
    model, x = (
        clone(model).set_params(metric="cosine"),
        blobs * 2.0 ** rng.integers(-9, 9, (400, 1)),
    )
    expected = clone(model).fit(blobs)
    jaxvq.save(model.fit(x), tmp_path / "model.npz")
    np.testing.assert_allclose(model.codebook_, expected.codebook_, atol=1e-6)
    np.testing.assert_array_equal(jaxvq.load(tmp_path / "model.npz").predict(x), expected.labels_)
    is_unit = np.allclose(np.linalg.norm(model.codebook_, axis=1), 1, atol=1e-5)
    assert is_unit == (getattr(model, "n_events", 1) == 1)
    x[7] = 0
    for refused in model.fit, model.predict, lambda x: jaxvq.nearest(x, blobs, metric="cosine"):
        with pytest.raises(ValueError, match="Row 7 .* all zeros"):
            refused(x)


def test_cosine_pieces_give_the_mean_direction_of_all_their_rows(rng):
    x = rng.normal(size=(90, 3)) + 5 * np.where(np.arange(90) % 2, 1, -1)[:, None]
    model = KMeans(2, metric="cosine", random_state=0)
    for piece in np.split(x, [10, 11, 50]):
        model.partial_fit(piece)
    means = normalize([normalize(x[k::2]).sum(axis=0) for k in range(2)])
    np.testing.assert_allclose(np.sort(model.codebook_, axis=0), means, atol=1e-9)


@pytest.mark.slow
@pytest.mark.parametrize("model", [*MODELS, KMeans(6, metric="cosine", random_state=0)], ids=str)
def test_sparse_rows_give_the_dense_result(model, texts, rng):
    weight, dense = rng.uniform(size=400), texts.toarray()
    ours, expected = (clone(model).fit(x, sample_weight=weight) for x in (texts.tocsc(), dense))
    np.testing.assert_allclose(ours.codebook_, expected.codebook_, atol=1e-4)
    np.testing.assert_array_equal(ours.predict(texts), ours.predict(dense))
    np.testing.assert_allclose(ours.transform(texts), ours.transform(dense), atol=1e-6)
    assert ours.score(texts) == pytest.approx(ours.score(dense))


@pytest.mark.slow
def test_sparse_rows_are_never_made_dense_whole(rng):
    shape, rows = (60_000, 60_000), np.repeat(np.arange(60_000), 3)  # 29 GB if dense
    columns = rows % 3 * 20_000 + rng.integers(50, size=len(rows)) * (np.arange(len(rows)) % 3 > 0)
    x = scipy.sparse.coo_array((np.tile([5.0, 1, 1], 60_000), (rows, columns)), shape)
    tracemalloc.start()
    model = KMeans(3, random_state=0, metric="cosine").fit(x)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2**29 and (model.labels_.reshape(-1, 3) == model.labels_[:3]).all()


def test_bad_sparse_input_is_named(texts):
    bad = texts.tolil()
    bad[5, 7] = np.nan
    with pytest.raises(ValueError, match="NaN at row 5, column 7"):
        KMeans(2).fit(bad)
    with pytest.raises(TypeError, match="[Ss]parse"):
        jaxvq.Codec().fit(texts)
