"""Meshes. `make test-mesh` runs this file by itself, with four CPU devices."""

import contextlib
import re

import chex
import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from jax.sharding import AxisType, NamedSharding

import jaxvq
from jaxvq import graphs, hard, nn, soft

ROWS, P, KEY = 260, jax.P, jax.random.key(0)
RNG = np.random.default_rng(0)
X = np.float32(4 * RNG.normal(size=(5, 8))[RNG.integers(5, size=ROWS)] + RNG.normal(size=(ROWS, 8)))
EXACT, SMOOTH = (
    soft.Quantizer.init(X, 6, 3, kind, key=KEY) for kind in ("exact", "piecewise-linear")
)
SGD = optax.sgd(0.05)


def mesh_of(kind):
    return jax.make_mesh((4,), ("b",), axis_types=(kind,))


def exact_loss(x):
    value, gradient = eqx.filter_value_and_grad(soft.loss)(EXACT, x)
    return value, gradient.codes.move


def layer_step(x, axis_name=None):
    def build():
        settings = {"events": nn.SampledEvents(), "axis_name": axis_name, "key": KEY}
        return nn.Residual([nn.VectorQuantizer(8, 6, 2, **settings)])

    layer, state = eqx.nn.make_with_state(build)()

    def call(x):
        out, new = layer(x, state, key=KEY)
        return out.loss, (layer.decode(out.codes, new), layer.parts[0].codebook(new))

    (loss, (values, codebook)), slope = jax.value_and_grad(call, has_aux=True)(x)
    return values, 1e6 * slope, loss, codebook


def trainers(x):
    model = soft.Quantizer.init(x, 6, 3, key=KEY)
    return (
        soft.train(model, x, SGD, steps=8, batch_size=30, key=KEY)[0].codebook,
        soft.train(SMOOTH, x, SGD, steps=4, key=KEY, reseed=False)[0].codebook,
        soft.alternate(EXACT, x, max_iter=2)[0].codebook,
        hard.train_batch(hard.NeuralGasRule(), X[:6], x, max_iter=2).prototypes,
        hard.train_online(hard.KohonenRule(graphs.ring(6)), X[:6], x, 0.1, steps=30, key=KEY),
        hard.grow(hard.GasGrowth(interval=10), x, 4, steps=30, key=KEY).prototypes,
    )


CALLS = {
    "nearest": lambda x: (jaxvq.nearest(x, X[:9], 2), jaxvq.nearest(x, X[:9], metric="dot")),
    "encoders": lambda x: (
        exact_loss(x),
        SMOOTH.sample(x, key=KEY),
        soft.choose_events(x, X[:9], 2),
    ),
    "layer": layer_step,
    "kmeans": lambda x: hard.kmeans(x, 100, key=KEY, sample_weight=x[:, 0] ** 2, max_iter=5)[:3],
    "trainers": trainers,
}


@pytest.fixture(scope="module", params=CALLS)
def call(request):
    function = CALLS[request.param]
    return function, jax.device_get(jax.jit(function)(X))


def assert_same(found, expected):
    chex.assert_trees_all_close(jax.device_get(found), expected, rtol=1e-3, atol=1e-3)


@pytest.mark.parametrize("kind", [AxisType.Explicit, AxisType.Auto])
def test_sharded_rows_give_the_result_of_one_device_and_are_not_gathered(call, kind):
    function, expected = call
    x = jax.device_put(X, NamedSharding(mesh_of(kind), P("b")))
    program = jax.jit(function).lower(x).compile()
    assert_same(program(x), expected)
    assert "all-gather" not in (text := program.as_text()) and f"[{ROWS // 4},8]" in text
    assert not re.search(rf"\[{ROWS},8\]", text.partition("\n")[2])


def test_direct_calls_inside_set_mesh(call):
    function, expected = call
    with jax.set_mesh(mesh_of(AxisType.Explicit)):
        assert_same(function(jax.device_put(X, P("b"))), expected)


def test_inside_shard_map_each_device_fits_its_own_rows():
    def fit(x):
        found = hard.kmeans(x, 6, key=KEY).codebook, *trainers(x), exact_loss(x)[0]
        return jax.tree.map(lambda a: a[None], found)

    split = jax.shard_map(fit, mesh=mesh_of(AxisType.Auto), in_specs=P("b"), out_specs=P("b"))
    last = jax.tree.map(lambda a: a[-1:], jax.device_get(jax.jit(split)(X)))
    assert_same(last, jax.device_get(jax.jit(fit)(X[-ROWS // 4 :])))


def test_a_layer_inside_shard_map_samples_what_one_device_would():
    specs = {"in_specs": P("b"), "out_specs": (P("b"), P("b"), P(), P())}
    split = jax.shard_map(lambda x: layer_step(x, "b"), mesh=mesh_of(AxisType.Auto), **specs)
    assert_same(jax.jit(split)(X), jax.device_get(jax.jit(layer_step)(X)))


def test_heads_may_lie_on_different_devices_of_an_auto_mesh():
    fit = jax.jit(jax.vmap(lambda x: hard.kmeans(x, 4, key=KEY)[:2]))
    heads = X.reshape(4, -1, 8)
    with jax.set_mesh(mesh_of(AxisType.Auto)):
        found = fit(jax.device_put(heads, P("b")))
    assert_same(found, jax.device_get(fit(heads)))


def test_seeds_may_be_swept_over_sharded_rows():
    def fit(key, x):
        trained = soft.train(SMOOTH, x, SGD, steps=3, batch_size=8, key=key)[0]
        return trained.codes, hard.kmeans(x, 100, key=key, max_iter=4).codebook

    sweep, keys = jax.jit(jax.vmap(fit, (0, None))), jax.random.split(KEY)
    x = jax.device_put(X, NamedSharding(mesh_of(AxisType.Explicit), P("b")))
    assert_same(sweep(keys, x), jax.device_get(sweep(keys, X)))


@pytest.mark.parametrize("bounds", [{}, {"size_min": 60, "size_max": 68}], ids=["free", "bounded"])
def test_kmeans_in_small_batches_is_as_good_on_a_mesh(bounds):
    x = np.random.default_rng(0).standard_normal((4096, 8), np.float32)
    sharded = jax.device_put(x, NamedSharding(jax.make_mesh((4,), ("b",)), P("b")))

    def fit(x):
        return hard.kmeans(x, 64, key=KEY, max_iter=30, **bounds)

    with jax.default_device(jax.devices()[0]):
        expected = fit(x)
    for found in fit(x), fit(sharded), jax.jit(fit)(sharded):
        sizes = np.bincount(np.asarray(found.labels))
        assert (
            bounds.get("size_min", 1) <= sizes.min() <= sizes.max() <= bounds.get("size_max", 200)
        )
        assert found.inertia == pytest.approx(expected.inertia, rel=0.01)


def test_rows_and_features_may_both_be_sharded():
    x = jax.device_put(X, NamedSharding(jax.make_mesh((2, 2), ("b", "f")), P("b", "f")))
    expected = hard.kmeans(X, 5, key=KEY)
    assert_same(jax.jit(lambda x: hard.kmeans(x, 5, key=KEY))(x)[:3], expected[:3])
    assert_same(hard.kmeans(x, 5, key=KEY)[:3], expected[:3])


@pytest.mark.parametrize(
    "model",
    [
        jaxvq.KMeans(5),
        jaxvq.SOM((2, 3), n_epochs=3),
        jaxvq.StochasticVQ(5, max_iter=8),
        jaxvq.Codec(8, max_iter=2),
    ],
    ids=lambda model: type(model).__name__,
)
def test_estimators_inside_set_mesh(model):
    with jax.default_device(jax.devices()[0]):
        expected = model.set_params(random_state=0).fit(X).score(X)
    with jax.set_mesh(mesh_of(AxisType.Explicit)):
        for x in X, jax.device_put(X, P("b")):
            assert model.fit(x).score(x) == pytest.approx(expected, rel=1e-3)


@contextlib.contextmanager
def watching_programs(monkeypatch):
    """The arrays that jaxvq's programs are given."""
    seen, real = [], jaxvq._core.ops.programs._program

    def program(*key):
        return lambda *lists: seen.extend(jax.tree.leaves(lists)) or real(*key)(*lists)

    with monkeypatch.context() as patch:
        patch.setattr(jaxvq._core.ops.programs, "_program", program)
        yield seen


def test_train_and_predict_use_all_devices(monkeypatch):
    fitted = jaxvq.KMeans(5).fit(X)
    for use in (
        lambda: soft.train(SMOOTH, X, SGD, steps=4, batch_size=32, key=KEY),
        lambda: fitted.predict(X),
    ):
        with watching_programs(monkeypatch) as seen:
            use()
        rows = [a for a in seen if isinstance(a, jax.Array) and a.ndim == 2 and len(a) >= ROWS]
        assert rows and all(a.addressable_shards[3].data.shape == (len(a) // 4, 8) for a in rows)


def test_a_jax_array_stays_on_its_device_through_a_batch_fit():
    x, others = jax.device_put(np.tile(X, (40, 1)), jax.devices()[3]), []

    def look(*_):
        others.extend(
            a
            for a in jax.live_arrays()
            if a.ndim == 2
            and len(a) >= 512
            and a.shape[1] == 8
            and a is not x
            and id(a) not in before
        )

    before = {id(a) for a in jax.live_arrays()}
    found = hard.kmeans(x, 5, start=X[:5], progress=look)
    jaxvq.KMeans(5, init=X[:5]).fit(x, progress=look)
    assert not others and found.labels.devices() == found.codebook.devices() == x.devices()
    assert jnp.allclose(found.codebook, hard.kmeans(X, 5, start=X[:5]).codebook, atol=1e-4)


@pytest.mark.parametrize("encoder", ["piecewise-linear", "exact"])
def test_gradients_on_a_mesh_and_in_shard_map_when_rows_overflow_their_lists(rng, key, encoder):
    x = np.float32(rng.normal(size=(256, 5)))
    model = soft.Quantizer.init(x, 150, 4, encoder, key=key, sharpness=0.07).plain()
    mesh = jax.make_mesh((4,), ("b",))

    @jax.shard_map(mesh=mesh, in_specs=(jax.P(), jax.P("b")), out_specs=jax.P())
    def by_device(model, x):
        return jax.lax.pmean(soft.loss(model, x), "b")

    sharded = jax.device_put(x, jax.NamedSharding(mesh, jax.P("b")))
    expected = eqx.filter_grad(soft.loss)(model, x).codes
    with jax.set_mesh(mesh):
        for loss in soft.loss, by_device:
            found = eqx.filter_jit(eqx.filter_grad(loss))(model, sharded).codes
            np.testing.assert_allclose(found, expected, atol=1e-5)
    step = optax.sgd(x.var(axis=0).sum().item())
    moved = soft.train(model, sharded, step, steps=1, key=key)[0]
    np.testing.assert_allclose(model.codes - np.asarray(moved.codes), expected, atol=1e-5)
