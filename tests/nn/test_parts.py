"""Cosine codes, projections, grids, shared and dropped stages, and codes that learn the task."""

import itertools
import json
from pathlib import Path

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from sklearn.metrics.pairwise import cosine_similarity
from sklearn.preprocessing import normalize

import jaxvq
from jaxvq import nn

KEY = jax.random.key(0)


def given(*codes, **settings):
    return nn.VectorQuantizer(
        1, len(codes), codebook=np.float32(codes)[:, None], **settings, key=KEY
    )


def differentiated(layer, z, upstream, **arguments):
    """The output, and the gradients of its values with respect to the parameters and z."""
    step, params, state = nn.pure(layer)

    def product(params, z):
        out, _ = step(params, state, z, **arguments)
        return (out.values * upstream).sum(), out

    gradients, out = jax.jit(jax.grad(product, (0, 1), has_aux=True))(params, jnp.asarray(z))
    return out, *gradients


def test_cosine_codes_are_the_most_similar_and_keep_unit_length(rng):
    z, start = np.float32(rng.normal(size=(2, 50, 3)))
    z *= 10.0 ** rng.integers(-20, 20, (50, 1))
    z[0] = 0
    layer = nn.VectorQuantizer(3, 6, metric="cosine", codebook=start[:6], revival=None, key=KEY)
    step, params, state = nn.pure(layer)
    out, state = step(params, state, z)
    rows = normalize(np.vstack([[1, 0, 0], z[1:] / abs(z[1:]).max(axis=1, keepdims=True)]))
    winner = cosine_similarity(rows, start[:6]).argmax(axis=1)
    np.testing.assert_array_equal(out.codes, winner)
    np.testing.assert_allclose(out.values, normalize(start[:6])[winner], atol=1e-6)
    moved = 0.8 * 50 / 6 * normalize(start[:6]) + 0.2 * np.eye(6)[winner].T @ rows
    np.testing.assert_allclose(step.codebook(params, state), normalize(moved), atol=1e-5)

    z, upstream = [[3.0, 0, 0], [0, 0, 0], [np.nan] * 3], np.ones(3)
    _, _, dz = differentiated(layer, z, upstream, mask=np.arange(3) < 2, inference=True)
    np.testing.assert_allclose(dz, [[0, 1 / 3, 1 / 3], [0] * 3, [0] * 3], atol=1e-6)


def test_a_finite_scalar_is_the_nearest_point_of_its_grid(rng):
    z, layer = np.float32(rng.normal(size=(200, 2))), nn.FiniteScalar([4, 3])
    grid = np.array(list(itertools.product([-1, 0, 1], [-1, -1 / 3, 1 / 3, 1])))[:, ::-1]
    distances = ((np.tanh(z)[:, None] - grid) ** 2).sum(axis=2)
    out, _, dz = differentiated(layer, z, 1.0)
    np.testing.assert_array_equal(out.codes, distances.argmin(axis=1))
    np.testing.assert_array_equal(out.values, np.float32(grid)[out.codes])
    np.testing.assert_array_equal(layer.decode(out.codes, None), out.values)
    np.testing.assert_allclose(dz, np.cosh(z) ** -2, atol=1e-5)
    assert out.distortion == pytest.approx(2 * distances.min(axis=1).mean(), rel=1e-5)
    assert out.loss == 0 and 10 < out.perplexity <= 12

    out, _ = layer(jnp.bfloat16([[9, 9], [np.inf, 0], [np.nan, 0]]), None, mask=np.arange(3) < 2)
    assert out.codes.tolist() == [11, -1, -1] and out.values.dtype == jnp.bfloat16
    np.testing.assert_array_equal(np.float32(out.values[:, 0]), [1, np.nan, 0])
    unknown = jax.jit(layer.decode)(np.array([-1, 12]), None)
    np.testing.assert_array_equal(unknown[:, 0], [0, np.nan])


def test_a_projection_quantises_between_its_two_maps(rng):
    layer = nn.Projected(given(-1, 0, 1, commitment=0.04), 4, key=KEY)
    layer = eqx.tree_at(lambda layer: layer.up_bias, layer, jnp.ones(4))
    z, upstream = np.float32(rng.normal(size=(2, 9, 4)))
    z[8], axis = np.nan, np.array(layer.down[:, 0])
    out, gradients, dz = differentiated(layer, z, upstream, mask=np.arange(9) < 8)
    rounded = np.clip(np.round(z[:8] @ axis), -1, 1)
    np.testing.assert_allclose(out.values[:8], np.outer(rounded, axis) + 1, atol=1e-6)
    np.testing.assert_allclose(dz[:8], np.outer(upstream[:8] @ axis, axis), atol=1e-6)
    np.testing.assert_allclose(gradients["up"][0], rounded @ upstream[:8], atol=1e-5)
    np.testing.assert_allclose(gradients["down"][:, 0], upstream[:8] @ axis @ z[:8], atol=1e-5)
    step, *arrays = nn.pure(layer)
    np.testing.assert_allclose(step.decode(*arrays, out.codes), out.values, atol=1e-6)
    assert not out.values[8].any() and not dz[8].any()


def test_every_projected_stage_is_trained(rng):
    stages = [nn.Projected(nn.FiniteScalar([5]), 3, key=k) for k in jax.random.split(KEY)]
    _, gradients, _ = differentiated(nn.Residual(stages), *np.float32(rng.normal(size=(2, 20, 3))))
    assert len(gradients) == 8 and all(g.any() for g in gradients.values())


def test_shared_stages_spell_numbers_with_one_set_of_coins():
    layer = nn.SharedResidual(given(0, 1, 10, 100), 3)
    z, mask = np.float32([[111], [20.25], [2], [np.nan]]), np.arange(4) < 3
    out, _, dz = differentiated(layer, z, 2.0, mask=mask)
    assert out.codes.tolist() == [[3, 2, 1], [2, 2, 0], [1, 1, 0], [-1, -1, -1]]
    assert out.values.ravel().tolist() == [111, 20, 2, 0] and dz.ravel().tolist() == [2, 2, 2, 0]
    assert out.distortion == pytest.approx(2 * 0.25**2 / 3)
    step, params, state = nn.pure(layer)
    assert step.decode(params, state, out.codes[:, :2]).ravel().tolist() == [110, 20, 2, 0]
    assert [name for name in state if "codebook" in name] == ["part_memory_codebook"]


def test_one_codebook_learns_from_all_its_stages_at_once():
    z = np.float32([[99], [101], [199], [201]] * 100)  # so many that one call ages a code past 100
    step, params, state = nn.pure(nn.SharedResidual(given(-3, 3, 90, 210), 2))
    for _ in range(60):
        out, state = step(params, state, z)
    np.testing.assert_allclose(state["part_memory_codebook"][:, 0], [-1, 1, 100, 200], atol=0.01)


@pytest.mark.slow
def test_dropout_keeps_an_even_number_of_leading_stages_and_the_rest_learn_nothing():
    stages = nn.Residual(given(0, top, commitment=0.04) for top in (100, 10, 1))
    step, params, state = nn.pure(nn.StageDropout(stages, min_stages=2, key=KEY))

    def once(state, _):
        def total(z):
            out, new_state = step(params, state, z)
            return out.values.sum(), (new_state, out, step.decode(params, state, out.codes))

        dz, (new_state, *results) = jax.grad(total, has_aux=True)(jnp.array([[0.0], [111]]))
        return new_state, (dz, *results)

    state, (dz, out, decoded) = jax.lax.scan(once, state, length=200)
    kept = np.array(out.codes[:, 1] >= 0)
    assert kept[:, :2].all() and 75 < kept[:, 2].sum() < 125
    assert state["stages_parts_2_memory_steps"] == kept[:, 2].sum()
    np.testing.assert_allclose(decoded, out.values, atol=1e-4)
    errors = ((out.values[..., 0] - np.array([0, 111])) ** 2).sum(axis=1)
    np.testing.assert_allclose(out.distortion, errors, atol=1e-3)
    np.testing.assert_allclose(dz, 1)
    assert (step(params, state, np.float32([[0], [111]]), inference=True)[0].codes >= 0).all()


def test_the_tasks_gradient_reaches_the_codes_that_fired_in_every_stage():
    stages = [given(*c, update=nn.TaskUpdate(), commitment=0.04) for c in [(0, 10), (-1, 1)]]
    z, upstream = np.float32([[-1], [1], [9], [11]]), np.float32([[1], [2], [4], [8]])
    _, gradients, dz = differentiated(nn.Residual(stages), z, upstream)
    np.testing.assert_allclose(dz, upstream)
    np.testing.assert_allclose(gradients["parts_0_shift"][:, 0] / 10 / z.std(), [3, 12], 1e-5)
    np.testing.assert_allclose(gradients["parts_1_shift"][:, 0] / 10, [5, 10], 1e-5)


def test_a_released_file_keeps_the_move_that_its_optimiser_last_made(tmp_path):
    arrays = dict(np.load(Path(__file__).parents[1] / "released" / "format1" / "residual.npz"))
    assert json.loads(arrays["jaxvq"].item())["format"] == 1
    arrays["model[0].parts[1].shift"] += 0.5
    np.savez(tmp_path / "moved.npz", **arrays)
    updates = nn.MovingAverage(), nn.GradientUpdate()
    parts = [nn.VectorQuantizer(3, 4, update=update, key=KEY) for update in updates]
    layer, state = jaxvq.load(tmp_path / "moved.npz", eqx.nn.make_with_state(nn.Residual)(parts))
    memory = "model[1]._state['Residual.parts[1].memory']"
    expected = arrays[f"{memory}.codebook"] + 0.5 * arrays[f"{memory}.spread"]
    np.testing.assert_allclose(layer.parts[1].codebook(state), expected, atol=1e-5)


def test_the_parts_are_saved_and_loaded(tmp_path):
    def build(key):
        shared = nn.SharedResidual(nn.VectorQuantizer(1, 4, update=nn.TaskUpdate(), key=key), 1)
        dropped = nn.Projected(nn.StageDropout(shared, key=key), 3, key=key)
        return nn.Grouped([dropped, nn.Residual([nn.FiniteScalar([3])])])

    saved, like = (eqx.nn.make_with_state(build)(key) for key in jax.random.split(KEY))
    jaxvq.save(saved, tmp_path / "parts.npz")
    assert eqx.tree_equal(jaxvq.load(tmp_path / "parts.npz", like), saved)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda q: nn.Residual([q, q]), "same quantiser twice.*SharedResidual"),
        (lambda q: nn.Grouped([q, nn.Projected(q, 3, key=KEY)]), "same quantiser twice"),
        (lambda q: nn.SharedResidual(q, 0), "n_stages must be"),
        (lambda q: nn.SharedResidual(nn.Residual([q]), 2), "needs a VectorQuantizer"),
        (lambda q: nn.SharedResidual(given(1, -1, metric="cosine"), 2), "euclidean"),
        (lambda q: nn.StageDropout(q, key=KEY), "needs a Residual"),
        (lambda q: nn.StageDropout(nn.Residual([q]), 2, key=KEY), "at most the 1 stages"),
        (lambda q: nn.Residual([q]).decode([[0, 0]], None), r"shape \(..., 1\)"),
        (lambda q: nn.Projected(8, 2, key=KEY), "needs a quantiser"),
        (lambda q: nn.FiniteScalar(8), "for each feature"),
        (lambda q: nn.FiniteScalar([8, 1]), "2 or more"),
        (lambda q: nn.FiniteScalar([2] * 40), "Grouped"),
        (lambda q: given(0, 1, metric="dot"), "metric"),
    ],
)
def test_mistakes_are_named(build, message):
    with pytest.raises(ValueError, match=message):
        build(given(0, 1))


def grids(*levels):
    return [nn.FiniteScalar(levels) for _ in range(4)]


@pytest.mark.parametrize(
    "layer",
    [
        nn.Residual(grids(5, 5)),
        nn.Residual(grids(2, 8)),
        nn.Residual(nn.Grouped(grids(5)[:2]) for _ in range(4)),
        nn.Residual([nn.Residual(grids(5, 5)[:2])] * 2),
        nn.Residual(nn.StageDropout(nn.Residual(grids(5, 5)[:2]), key=KEY) for _ in range(2)),
    ],
)
def test_each_grid_of_a_residual_refines_the_last(layer, rng):
    z, (step, *arrays) = np.float32(rng.uniform(-0.9, 0.9, (2000, 2))), nn.pure(layer)
    out, _ = step(*arrays, z, inference=True)
    decoded = [step.decode(*arrays, out.codes[:, : i + 1]) for i in range(len(layer.parts))]
    errors = np.mean((np.array(decoded) - z) ** 2, axis=(1, 2))
    np.testing.assert_allclose(decoded[-1], out.values, atol=1e-6)
    assert (np.diff(errors) < 0).all() and errors[-1] < 0.003


@pytest.mark.slow
@pytest.mark.parametrize("dtype", [jnp.float16, jnp.bfloat16])
@pytest.mark.parametrize(
    "build",
    [
        lambda: given(0, 10),
        lambda: nn.Residual([given(0, 10, update=nn.GradientUpdate())]),
        lambda: nn.SharedResidual(given(0, 10), 1),
        lambda: nn.SoftQuantizer(1, 2, codebook=[[0.0], [10]], key=KEY),
    ],
)
def test_a_layer_cast_to_16_bits_answers_as_in_32(build, dtype):
    def run(dtype):
        cast = jax.tree.map(
            lambda a: a.astype(dtype) if eqx.is_inexact_array(a) else a,
            eqx.nn.make_with_state(build)(),
        )
        layer, state = cast
        out, state = layer(jnp.array([[1], [9]], dtype), state)
        assert out.codes.ravel().tolist() == [0, 1] and out.values.dtype == dtype
        return out.distortion, *layer.decode(out.codes, state).ravel()

    np.testing.assert_allclose(run(dtype), run(jnp.float32), 1e-5)
