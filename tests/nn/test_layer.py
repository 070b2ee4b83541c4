import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from sklearn.cluster import KMeans

import jaxvq
from jaxvq import hard, nn

# Tests share shapes and settings where they can, since each new pair compiles the layer again.
ROWS, DIM, CODES = 400, 3, 8


def column(*values):
    return np.float32(values)[:, None]


def fresh(key, **settings):
    return eqx.nn.make_with_state(nn.VectorQuantizer)(DIM, CODES, key=key, **settings)


def trained(layer, state, z, steps, **arguments):
    for _ in range(steps):
        out, state = layer(z, state, **arguments)
    return out, state


def assert_same(left, right):
    for a, b in zip(jax.tree.leaves(left), jax.tree.leaves(right), strict=True):
        np.testing.assert_array_equal(a, b, strict=True)


def test_one_call_against_numpy(make, blobs):
    start = blobs[:CODES]
    layer, state = make(start)
    out, state = layer(blobs, state)

    distances = ((blobs[:, None] - start) ** 2).sum(axis=2)
    winner, error = distances.argmin(axis=1), distances.min(axis=1).mean()
    hits = np.bincount(winner)
    np.testing.assert_array_equal(out.codes, winner)
    np.testing.assert_array_equal(out.values, np.float32(start)[winner])
    assert out.distortion == pytest.approx(2 * error, rel=1e-5)
    faded_in = 2 * error / blobs.var(axis=0).sum() / 1000 + 0.03 / 100
    assert out.loss == pytest.approx(0.002 * faded_in, rel=1e-5)
    assert out.perplexity == pytest.approx(np.prod((ROWS / hits) ** (hits / ROWS)), rel=1e-5)

    prior, sums = 0.8 * ROWS / CODES, np.eye(CODES)[winner].T @ blobs
    expected = (prior * start + 0.2 * sums) / (prior + 0.2 * hits)[:, None]
    np.testing.assert_allclose(layer.codebook(state), expected, atol=1e-5)


def test_gradients_pass_straight_through_and_the_loss_pulls_towards_the_codes(make, blobs, rng):
    layer, state = make(blobs[:CODES], commitment=50, inference=True)
    upstream = np.float32(rng.normal(size=blobs.shape))

    @jax.jit
    def gradients(z):
        (values, _), back = jax.vjp(lambda z: layer(z, state)[0][0:3:2], z)
        return values, back((upstream, 0.0))[0], back((0 * upstream, 1.0))[0]

    values, through, pull = gradients(blobs)
    np.testing.assert_array_equal(through, upstream)
    slope = 4 * (blobs - values) / 1000 + 0.03 * 2 * (blobs - blobs.mean(axis=0)) / 100
    expected = 50 * slope / ROWS / blobs.var(axis=0).sum()
    np.testing.assert_allclose(pull, expected, atol=1e-8)


@pytest.mark.parametrize("steps", [0, 2000])
def test_the_default_gradient_loses_its_parts_along_the_errors_and_outwards(
    make, blobs, rng, steps
):
    layer, state = make(blobs[:CODES])
    state = state.set(layer.memory, state.get(layer.memory)._replace(steps=jnp.int32(steps)))
    mask, upstream = np.arange(ROWS) < 300, np.float32(blobs + rng.normal(size=blobs.shape))
    z, upstream[-1] = np.where(mask[:, None], blobs, np.nan), np.nan
    values, back = jax.vjp(
        jax.jit(lambda z: layer(z, state, mask=np.arange(ROWS) % 399 < 300)[0].values), z
    )
    (found,), expected, z = back(upstream), upstream[mask], blobs[mask]
    strength = min((steps + 1) / 700, 1) * (1 - 1 / z.size)
    for share, direction in (strength, values[:300] - z), (0.5, z - z.mean(axis=0)):
        expected = expected - share * direction * np.sum(expected * direction) / np.sum(
            direction**2
        )
    np.testing.assert_allclose(found[:300], expected, atol=1e-4)
    assert not found[300:-1].any()


@pytest.mark.parametrize("settings", [{"commitment": 0.04}, {"inference": True}])
def test_a_commitment_or_inference_leaves_the_gradient_alone(make, blobs, settings):
    layer, state = make(blobs[:CODES], **settings)
    gradient = jax.jit(jax.grad(lambda z: jnp.sum(blobs * layer(z, state)[0].values)))(blobs)
    np.testing.assert_array_equal(gradient, np.float32(blobs))


@pytest.mark.parametrize(("scale", "offset"), [(1e-12, 0), (1e12, 0), (1, 1e4)])
def test_the_defaults_do_as_well_as_k_means_at_any_scale_and_offset(key, blobs, scale, offset):
    plain, _ = trained(*fresh(key), blobs, 60)
    moved, _ = trained(*fresh(key), blobs * scale + offset, 60)
    assert np.mean(plain.codes == moved.codes) > 0.98
    assert moved.loss == pytest.approx(float(plain.loss), rel=0.01)
    assert len(np.unique(moved.codes)) == CODES
    best = KMeans(CODES, n_init=10, random_state=0).fit(blobs).inertia_ / ROWS
    assert float(moved.distortion) / 2 / scale**2 < 1.1 * best


def test_the_unit_of_the_loss_is_the_early_peak_of_the_variance(make):
    layer, state = make([0, 10])
    _, state = trained(layer, state, column(0, 10), 1)
    _, state = trained(layer, state, column(4, 6), 999)
    out, _ = layer(column(-20, 20), state)
    assert out.loss == pytest.approx(0.002 * (float(out.distortion) + 0.03 * 20**2) / 5**2)


def test_the_start_is_distinct_rows_of_the_first_batch_that_holds_any(key, blobs):
    layer, state = fresh(key)
    out, state = layer(blobs, state, mask=np.zeros(ROWS, bool))
    assert out.loss == 0 and (out.codes == -1).all()
    out, state = layer(blobs, state, mask=np.arange(ROWS) >= ROWS - CODES)
    assert sorted(out.codes[-CODES:]) == list(range(CODES)) and out.distortion == 0


def test_a_first_batch_of_one_row_does_not_collapse_the_codebook(key, blobs):
    layer, state = fresh(key)
    first, state = layer(blobs, state, mask=np.arange(ROWS) == 0)
    out, _ = trained(layer, state, blobs, 10)
    assert first.loss == 0 and len(np.unique(out.codes)) == CODES


def test_a_dead_code_is_revived_within_the_data_and_stays_there(make):
    layer, state = make([0, 1000])
    history = []
    for _ in range(150):
        out, state = layer(column(0, 10), state)
        history.append(np.ravel(layer.codebook(state)))
    revived = np.array(history)[5:]
    assert 0 <= revived.min() and revived.max() <= 10
    np.testing.assert_allclose(sorted(history[-1]), [0, 10], atol=1e-4)
    assert sorted(out.codes) == [0, 1]


def test_a_code_that_falls_silent_moves_when_its_patience_runs_out(make):
    layer, state = make([0, 10], revival=nn.Revival(patience=20))
    _, state = trained(layer, state, column(0, 10), 200)
    _, state = trained(layer, state, column(-1, 1), 19)
    assert layer.codebook(state)[1, 0] == 10
    _, state = trained(layer, state, column(-1, 1), 4)
    assert abs(layer.codebook(state)[1, 0]) <= 1


@pytest.mark.slow
def test_residual_stages_on_fixed_wide_vectors_use_their_codes_as_kmeans_does(rng, key):
    x = np.float32(
        rng.normal(size=(8000, 12)) @ rng.normal(size=(12, 96)) + 3 * rng.normal(size=(8000, 96))
    )
    stages = [nn.VectorQuantizer(96, 64, key=k) for k in jax.random.split(key, 3)]
    step, params, state = nn.pure(nn.Residual(stages))
    batches = x[rng.integers(8000, size=(500, 256))]
    state, _ = jax.lax.scan(lambda state, z: (step(params, state, z)[1], None), state, batches)
    out, rest = step(params, state, x, inference=True)[0], x
    for _ in stages:
        fit = hard.kmeans(rest, 64, key=key)
        rest = rest - fit.codebook[fit.labels]
    assert np.sum((out.values - x) ** 2) < 1.06 * np.sum(rest**2)
    assert all(np.bincount(codes, minlength=64).min() > 12 for codes in np.asarray(out.codes).T)


def test_without_revival_a_dead_code_stays_where_it_is(make):
    layer, state = make([0, 1000], revival=None)
    _, state = trained(layer, state, column(0, 10), 1000)  # long enough for its count to underflow
    np.testing.assert_allclose(layer.codebook(state), column(5, 1000), rtol=1e-5)


def test_a_code_that_fires_seldom_is_left_alone(make):
    layer, state = make([0, 10])
    _, state = trained(layer, state, column(0, 10), 300)
    _, state = trained(layer, state, column(-1, 1), 60)
    assert layer.codebook(state)[1] == 10
    _, state = trained(layer, state, column(-1, 1), 100)
    np.testing.assert_allclose(np.sort(layer.codebook(state), axis=0), column(-1, 1), atol=0.01)


@pytest.mark.parametrize("padding", [500, np.nan])
def test_padding_changes_nothing_and_gets_no_gradient(make, padding):
    layer, state = make([0, 10])
    expected, expected_state = layer(column(1, 9), state)
    gradient, (out, state) = masked_gradient(column(1, 9, padding), *make([0, 10]))
    assert out.distortion == 2 and out.loss == expected.loss and out.perplexity == 2
    assert_same(state, expected_state)
    assert out.codes.tolist() == [0, 1, -1] and out.values[2] == 0
    assert gradient[2] == 0 and (gradient[:2] != 0).all()


@eqx.filter_jit
@eqx.filter_grad(has_aux=True)
def masked_gradient(z, layer, state):
    out, state = layer(z, state, mask=np.array([1, 1, 0]))
    return out.loss + out.values.sum(), (out, state)


def test_a_row_that_overflowed_shows_in_the_values_but_spares_the_codebook(make):
    layer, state = make([0, 10])
    out, state = layer(column(1, np.inf), state)
    assert np.isnan(out.values[1]) and out.codes.tolist() == [0, -1]
    assert 0 < layer.codebook(state)[0] < 1 and layer.codebook(state)[1] == 10


def test_bfloat16_input_gets_exact_indices(make):
    grid = np.column_stack(np.divmod(np.arange(2048), 32))
    layer, state = make(grid)
    z = jnp.asarray(grid, jnp.bfloat16).reshape(64, 32, 2)
    out, state = layer(z, state)
    np.testing.assert_array_equal(out.codes, np.arange(2048, dtype=np.int32).reshape(64, 32))
    assert out.codes[31, 9] == 1001
    assert_same(out.values, z)
    assert out.loss.dtype == layer.codebook(state).dtype == jnp.float32


def test_inference_changes_no_state(make, fork):
    layer, state = make([0, 10])
    layer, before = eqx.nn.inference_mode(layer), fork(state)
    for _ in range(100):
        out, state = layer(column(1, 9), state)
        assert out.codes.tolist() == [0, 1]
    assert_same(state, before)


def test_decode(make):
    layer, state = make([0, 10], 2)
    np.testing.assert_array_equal(layer.decode([[0, 1], [1, 1], [-1, -1]], state), column(5, 10, 0))
    assert np.isnan(eqx.filter_jit(layer.decode)(jnp.array([0, 2]), state))
    for codes, message in [
        ([0, 2], "between -1 and 1, got 0 to 2"),
        ([0, 1, 1], r"shape \(..., 2\)"),
        ([0.0, 1.0], "integer codes"),
    ]:
        with pytest.raises(ValueError, match=message):
            layer.decode(codes, state)


def test_chosen_events_learn_a_finer_code_than_one_event_can(key, blobs, fork):
    single, _ = trained(*fresh(key), blobs, 60)
    layer, state = fresh(key, n_events=3)
    first, state = layer(blobs, state)
    _, state = trained(layer, state, blobs, 60)
    codebook = np.float64(layer.codebook(state))
    out, _ = layer(blobs, fork(state))
    assert out.distortion < 0.8 * min(single.distortion, first.distortion)
    np.testing.assert_allclose(out.values, codebook[out.codes].mean(axis=1), atol=1e-5)
    np.testing.assert_allclose(layer.decode(out.codes, state), out.values, atol=1e-6)

    shares = np.eye(CODES)[out.codes].mean(axis=1)
    least_squares = np.linalg.lstsq(shares, blobs)[1].sum() / ROWS
    assert 1 <= out.distortion / 2 / least_squares < 1.05


def test_sampled_events_reach_the_solved_optimum_on_a_circle(make, key):
    angle = np.linspace(0, 2 * np.pi, 2000, endpoint=False)
    circle = 1000 + np.column_stack([np.cos(angle), np.sin(angle)])
    layer, state = make(circle[::250], 5, events=nn.SampledEvents())
    for step_key in jax.random.split(key, 40):
        out, state = layer(circle, state, key=step_key)
    assert out.distortion == pytest.approx(0.0399070543, rel=0.01)
    assert 2 * np.sum((out.values - circle) ** 2, 1).mean() == pytest.approx(0.0399, rel=0.1)

    with pytest.raises(ValueError, match="need a key"):
        layer(circle, state)
    chosen, _ = eqx.nn.inference_mode(layer)(circle, state)
    assert chosen.distortion < out.distortion / 2


@pytest.mark.parametrize("scale", [1e-6, 1e6])
def test_one_learning_rate_trains_the_codes_at_any_scale(make, scale):
    layer, state = make(scale * column(3, 1000), update=nn.GradientUpdate())
    moments = ADAM.init(eqx.filter(layer, eqx.is_array))
    for _ in range(300):
        layer, state, moments = adam_step(layer, state, moments, scale * column(0, 2, 10, 12))
    codes = np.sort(layer.codebook(state), axis=0)
    np.testing.assert_allclose(codes / scale, column(1, 11), atol=0.01)


ADAM = optax.adam(0.02)


@eqx.filter_jit
def adam_step(layer, state, moments, z):
    def loss(layer):
        out, new_state = layer(z, state)
        return out.loss, new_state

    gradients, state = eqx.filter_grad(loss, has_aux=True)(layer)
    updates, moments = ADAM.update(gradients, moments)
    return eqx.apply_updates(layer, updates), state, moments


def test_a_saved_layer_goes_on_as_if_it_had_not_stopped(key, blobs, tmp_path):
    layer, state = fresh(key)
    _, state = trained(layer, state, blobs, 3)
    jaxvq.save((layer, state), tmp_path / "layer.npz")
    loaded, loaded_state = jaxvq.load(tmp_path / "layer.npz", like=fresh(jax.random.key(1)))
    far = blobs + 100  # kills codes, so that the random revivals must agree too
    assert_same(trained(loaded, loaded_state, far, 9), trained(layer, state, far, 9))


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"n_events": 0}, "n_events must be a whole number"),
        ({"commitment": -1}, "commitment must be"),
        ({"codebook": np.zeros((DIM, CODES))}, r"\(n_codes, dim\) = \(8, 3\)"),
        ({"codebook": np.full((CODES, DIM), np.nan)}, "codebook contains NaN at row 0"),
        ({"update": "ema"}, r"MovingAverage\(\), GradientUpdate\(\) or TaskUpdate"),
        ({"events": nn.SampledEvents}, r"ChosenEvents\(\) or SampledEvents\(\)"),
        ({"revival": True}, r"Revival\(\) or None"),
    ],
)
def test_bad_settings_are_named(key, settings, message):
    with pytest.raises(ValueError, match=message):
        fresh(key, **settings)


def test_bad_input_is_named(key):
    layer, state = fresh(key)
    for z, mask, message in [
        (np.zeros((DIM, 5)), None, r"shape \(..., 3\), got \(3, 5\)"),
        (np.zeros((0, DIM)), None, "empty"),
        (np.zeros((5, DIM), complex), None, "real numbers"),
        (np.zeros((5, DIM)), np.ones((5, DIM), bool), r"mask of shape \(5,\)"),
    ]:
        with pytest.raises(ValueError, match=message):
            layer(z, state, mask=mask)
    with pytest.raises(ValueError, match="between 0 and 1"):
        nn.MovingAverage(decay=2)


@pytest.mark.parametrize("update", [nn.MovingAverage(), nn.GradientUpdate()])
def test_one_wild_value_leaves_loss_and_codebook_usable(make, rng, update):
    batches, losses = np.float32(rng.normal(size=(60, 32, 1))), []
    for wild in (0, 1e4, 1e20):
        batches[5, 0] = wild
        layer, state = make([-1.0, 1], update=update, revival=None)
        for batch in batches:
            out, state = layer(batch, state)
        assert np.isfinite(layer.codebook(state)).all()
        losses.append(out.loss)
    assert min(losses) > losses[0] / 10


def test_an_additive_mask_is_refused(make):
    layer, state = make([0, 10])
    with pytest.raises(ValueError, match="booleans"):
        layer(np.ones((2, 1)), state, mask=np.array([0, -np.inf]))
