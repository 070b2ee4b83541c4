"""Every trainer gives under jit, vmap and scan what it gives when called directly."""

import chex
import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
import scipy.sparse
from scipy.spatial.distance import cdist
from sklearn.cluster import KMeans

import jaxvq
from jaxvq import graphs, hard, metrics, nn, soft

ADAM, RING = optax.adam(0.02), graphs.ring(6)


def train(x, key, **options):
    model = soft.Quantizer.init(x, 6, 3, "softmax", key=key)
    model, history = soft.train(model, x, ADAM, steps=13, key=key, **options)
    return model.codebook, history.loss


def revive(x, key):
    far = jnp.vstack([x[:5], jnp.full(3, 300)])
    model = soft.Quantizer.init(x, 6, 2, key=key, codebook=far)
    return soft.train(model, x, ADAM, steps=16, key=key)[0].codebook


def alternate(x, key):
    model = soft.Quantizer.init(x, 6, 3, "exact", key=key, leak=soft.lattice_leak(RING))
    model, history = soft.alternate(model, x, max_iter=3, tol=0)
    return model.codebook, history.loss


def online(x, key):
    schedules = {"width": hard.decay(2, 0.1, 4100)}
    rate = optax.linear_schedule(0.1, 0.01, 4100)
    return hard.train_online(
        hard.KohonenRule(RING), x[:6], x, rate, steps=4100, key=key, schedules=schedules
    )


def batch(x, key):
    schedules = {"width": hard.decay(2, 0.1, 4)}
    weight = jnp.arange(len(x)) % 3
    return hard.train_batch(
        hard.NeuralGasRule(), x[:6], x, max_iter=4, schedules=schedules, sample_weight=weight
    )[:2]


def grow(x, key):
    network = hard.grow(hard.GasGrowth(interval=20), x, 8, steps=100, key=key)
    return network.prototypes[:7]


CALLS = {
    "kmeans_plus_plus": lambda x, key: hard.kmeans_plus_plus(x, 6, key=key),
    "kmeans": lambda x, key: hard.kmeans(x, 6, key=key)[:3],
    "train_batch": batch,
    "train_online": online,
    "grow": grow,
    "train": lambda x, key: train(x, key, batch_size=64),
    "revival": revive,
    "alternate": alternate,
}


@pytest.mark.parametrize(
    "call",
    [
        pytest.param(call, id=name, marks=() if name in ("kmeans", "train") else pytest.mark.slow)
        for name, call in CALLS.items()
    ],
)
def test_vmap_and_scan_under_jit_give_the_direct_results(call, blobs, key):
    xs, keys = np.float32([blobs, 2 * blobs[::-1] + 5]), jax.random.split(key)
    direct = jax.tree.map(lambda *a: np.stack(a), *map(call, xs, keys))
    scanned = jax.jit(lambda *given: jax.lax.map(lambda a: jax.vmap(call)(*a), given))
    found = scanned(xs[None], keys[None])
    chex.assert_trees_all_close(jax.tree.map(lambda a: a[0], found), direct, rtol=1e-3, atol=2e-3)
    chex.assert_trees_all_equal_shapes(jax.eval_shape(scanned, xs[None], keys[None]), found)


@pytest.mark.slow
def test_heads_are_clustered_at_once_as_scikit_learn_would_each(rng, key):
    heads, keys = np.float32(rng.normal(size=(32, 300, 16))), jax.random.split(key, 32)
    found = jax.vmap(lambda x, key: hard.kmeans(x, 64, key=key))(heads, keys)
    assert found.converged.all() and len(set(found.n_iter.tolist())) > 1
    for head in 0, 31:
        start = hard.kmeans_plus_plus(heads[head], 64, key=keys[head])
        expected = KMeans(64, init=start, tol=0).fit(heads[head])
        np.testing.assert_array_equal(found.labels[head], expected.labels_)
        np.testing.assert_allclose(found.codebook[head], expected.cluster_centers_, atol=1e-5)
        assert found.inertia[head] == pytest.approx(expected.inertia_, rel=1e-5)


@pytest.mark.slow
def test_sixteen_starts_in_one_program(blobs, key):
    def one(key):
        model = soft.Quantizer.init(blobs, 8, 4, key=key)
        return soft.train(model, blobs, optax.adam(1e-2), steps=100, batch_size=64, key=key)[0]

    models = eqx.filter_jit(eqx.filter_vmap(one))(keys := jax.random.split(key, 16))
    losses = eqx.filter_vmap(lambda model: soft.loss(model, blobs))(models)
    assert len(set(losses.tolist())) == 16
    assert losses[3] == pytest.approx(soft.evaluate(one(keys[3]), blobs).loss, rel=0.01)
    np.testing.assert_allclose(models.codebook[3], one(keys[3]).codebook, atol=0.05)
    assert jax.tree.structure(models) == jax.tree.structure(one(key))


@pytest.mark.slow
def test_settings_may_be_swept(blobs, key):
    def fit(rate, width):
        model = soft.Quantizer.init(blobs, 6, 3, key=key)
        trained = soft.train(model, blobs, optax.sgd(rate), steps=4, key=key)[0]
        gas = hard.train_batch(hard.NeuralGasRule(width), blobs[:6], blobs, max_iter=2)
        return trained.codebook, gas.prototypes

    swept = jax.vmap(fit)(jnp.array([0.1, 0.3]), jnp.array([0.5, 2]))
    chex.assert_trees_all_close([a[1] for a in swept], list(fit(0.3, 2)), atol=1e-3)


def test_traced_kmeans_repairs_an_empty_code_and_says_when_it_stops_short():
    x = np.float32([[0], [1], [10], [11]])
    fit = jax.jit(hard.kmeans, static_argnames=("n_codes", "max_iter"))
    found = fit(x, 3, start=np.float32([[0], [1], [100]]))
    assert found.inertia == 0.5 and found.converged and len(set(found.labels.tolist())) == 3
    assert not fit(x, 3, start=np.float32([[0], [1], [100]]), max_iter=1).converged


@pytest.mark.slow
@pytest.mark.parametrize(
    "growth", [hard.GasGrowth, hard.CellGrowth, hard.GridGrowth, hard.HypercubeGrowth]
)
def test_a_traced_network_is_padded_and_trims_to_the_direct_one(growth, blobs, key):
    def grow(x):
        return hard.grow(growth(interval=20), x, 30, steps=250, key=key)

    padded, direct = jax.jit(grow)(np.float32(blobs)), grow(np.float32(blobs))
    assert padded.count == len(direct.prototypes) < 30 == len(padded.prototypes)
    assert not padded.prototypes[padded.count :].any() and padded.trimmed().shape == direct.shape
    np.testing.assert_array_equal(np.argwhere(np.triu(padded.linked)), direct.graph.edges)
    np.testing.assert_allclose(padded.trimmed().prototypes, direct.prototypes, atol=1e-3)


@pytest.mark.slow
def test_the_loss_of_a_traced_start_does_not_cancel(rng, key):
    x = np.float32(rng.normal(size=(400, 2)) + 1e4 * rng.integers(2, size=(400, 1)))
    model = eqx.filter_jit(soft.Quantizer.init)(x, 6, 3, "exact", key=key)
    p = np.asarray(model.probabilities(x), float)
    expected = sum(soft.distortion(x, p / p.sum(axis=1, keepdims=True), model.codebook, 3))
    assert float(soft.loss(model, x)) == pytest.approx(expected, rel=1e-3)


@pytest.mark.parametrize(
    ("call", "advice"),
    [
        (jaxvq.KMeans(2).fit, "hard.kmeans"),
        (jaxvq.SOM().fit, "hard.train_batch"),
        (jaxvq.NeuralGas().fit, "NeuralGasRule"),
        (jaxvq.GrowingGrid().fit, "hard.grow"),
        (jaxvq.StochasticVQ().fit, "soft.train"),
        (jaxvq.Codec().fit, "soft.choose_events"),
        (jaxvq.SOM.from_codebook(np.eye(3), (1, 3)).predict, "jaxvq.nearest"),
        (lambda x: metrics.hits(x, np.eye(3)), "jaxvq.nearest"),
        (lambda x: soft.evaluate(None, x), "soft.loss"),
        (lambda x: hard.kmeans(x, 3, start=x[:3], progress=print), "progress"),
        (lambda x: hard.train_batch(hard.KohonenRule(RING), x, x, rebuild=graphs.gabriel), "host"),
    ],
)
def test_what_cannot_be_traced_says_so(call, advice):
    with pytest.raises(TypeError, match=advice):
        jax.eval_shape(call, np.ones((6, 3), np.float32))


def spoiled(values, row):
    return jnp.asarray(values, float).at[row, 1].set(np.nan)


@pytest.mark.parametrize("metric", ["euclidean", "cosine", "dot"])
def test_a_bad_value_gives_no_code_under_a_trace_and_an_error_outside(blobs, metric):
    def find(x, codes):
        return jaxvq.nearest(x, codes, 2, metric=metric)

    index, distance = jax.jit(find)(spoiled(blobs, 3), blobs[:8])
    assert (index[3] == -1).all() and np.isnan(distance[3]).all()
    np.testing.assert_array_equal(index[4:], find(blobs, blobs[:8])[0][4:])
    for code in 0, 7:
        index, distance = jax.jit(find)(blobs, spoiled(blobs[:8], code))
        assert (index == -1).all() and np.isnan(distance).all()
        with pytest.raises(ValueError, match=f"codebook contains NaN at row {code}"):
            find(blobs, spoiled(blobs[:8], code))


@pytest.mark.parametrize("encoder", soft.ENCODERS)
def test_a_bad_row_fires_no_event(blobs, key, encoder):
    model, x = soft.Quantizer.init(blobs, 8, 3, encoder, key=key), spoiled(blobs, 3)
    p, events = jax.jit(lambda x: (model.probabilities(x), model.sample(x, key=key)))(x)
    assert np.isnan(jax.jit(lambda x: model.probabilities(x))(x.at[3, 1].set(np.inf))[3]).all()
    assert np.isnan(p[3]).all() and (events[3] == -1).all() and (events[4:] >= 0).all()
    for call in model.probabilities, lambda x: soft.loss(model, x):
        with pytest.raises(ValueError, match="NaN at row 3"):
            call(x)


def test_bad_codes_events_and_probabilities(blobs, key):
    codes, events = blobs[:8], np.array([[1, 99], [-1, 0], [2, 3]])
    assert np.isnan(jax.jit(soft.mean_code)(events, codes)).all(axis=1).tolist() == [1, 1, 0]
    for code in 0, 7:
        bad = spoiled(codes, code)
        assert np.isnan(jax.jit(lambda c: soft.optimal_probabilities(blobs, c, 3))(bad)).all()
        assert (jax.jit(lambda c: soft.choose_events(blobs, c, 3, beam=2))(bad) == -1).all()
        layer, state = eqx.nn.make_with_state(nn.VectorQuantizer)(3, 8, codebook=codes, key=key)
        state = state.set(layer.memory, state.get(layer.memory)._replace(codebook=bad))
        out, _ = layer(blobs, state)
        assert (out.codes == -1).all() and np.isnan(out.values).all()
    chosen = jax.jit(lambda x: soft.choose_events(x, codes, 3))(spoiled(blobs, 3))
    assert ((chosen == -1).all(axis=1) == (np.arange(400) == 3)).all()
    with pytest.raises(ValueError, match="codebook contains NaN"):
        soft.optimal_probabilities(blobs, bad, 3)
    with pytest.raises(ValueError, match="Row 1 of p"):
        soft.sample_events(spoiled(np.full((3, 2), 0.5), 1), 2, key=key)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["kmeans_plus_plus", "kmeans", "train_online", "grow", "train"])
def test_a_traced_fit_on_a_bad_row_gives_nothing_plausible(blobs, key, name):
    found = jax.jit(CALLS[name])(spoiled(blobs, 399), key)
    assert all(np.all(np.isnan(a) | (a == -1)) for a in jax.tree.leaves(found))


def test_a_traced_run_that_blows_up_gives_nan(blobs, key):
    model = soft.Quantizer.init(blobs, 6, 4, "softmax", key=key)
    trained, _ = eqx.filter_jit(soft.train)(model, blobs, optax.sgd(1e3), steps=40, key=key)
    assert np.isnan(trained.codes).all()


@pytest.mark.parametrize("place", [np.asarray, jnp.asarray])
def test_tiny_values_give_true_winners_or_a_refusal(rng, place):
    x = np.column_stack([rng.integers(1, 3, 300), 1e-38 * rng.normal(size=(300, 3))]).astype("f")
    expected = cdist(x.astype(float), x[:20].astype(float), "sqeuclidean").argmin(axis=1)
    np.testing.assert_array_equal(jaxvq.nearest(place(x), x[:20])[0], expected)
    assert (jax.jit(jaxvq.nearest)(x, x[:20])[0] == -1).all()
    model = jaxvq.KMeans(20, init=x[:20], max_iter=2, tol=0).fit(place(x))
    winners = cdist(x.astype(float), model.codebook_, "sqeuclidean").argmin(axis=1)
    assert (model.labels_ == winners).all() and len(set(winners)) == 20
    tiny = 1e-160 * rng.normal(size=(300, 3))
    for call in (
        lambda: jaxvq.nearest(tiny, tiny[:20]),
        lambda: jaxvq.nearest(scipy.sparse.csr_array(tiny), tiny[:20]),
        lambda: soft.optimal_probabilities(tiny, tiny[:20], 2),
        lambda: jaxvq.KMeans(3, tol=0).fit(tiny),
    ):
        with pytest.raises(ValueError, match="1e-140"):
            call()


def test_a_bad_traced_setting_gives_nan(blobs):
    def fit(width):
        return hard.train_batch(hard.KohonenRule(RING, width), blobs[:6], blobs, max_iter=2)[0]

    assert np.isnan(jax.vmap(fit)(jnp.array([1.0, -1]))).all(axis=(1, 2)).tolist() == [False, True]


def test_rows_that_a_trace_would_blur_are_refused(blobs, key):
    with pytest.raises(ValueError, match="offset"):
        jax.jit(lambda key: hard.kmeans(blobs + 1e9, 5, key=key))(key)


def test_a_traced_fit_is_void_if_squares_are_lost_or_weights_are_bad(blobs, key):
    fit = jax.jit(lambda x, weight: hard.kmeans(x, 5, key=key, sample_weight=weight))
    assert fit(blobs, np.ones(400)).converged
    for scale, weight in (1e-25, 1), (1e20, 1), (1, -1), (1, 0):
        found = fit(scale * blobs, np.full(400, float(weight)))
        assert np.isnan(found.inertia) and not found.converged
