import chex
import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxvq import graphs, soft

PARAMETRIC = ["softmax", "piecewise-linear", "sigmoid"]
RING = soft.lattice_leak(graphs.ring(3), 0.6)
CONSTRUCTIONS = {
    "plain": {},
    "leaky": {"leak": soft.lattice_leak(graphs.rectangular(2, 3))},
    "factorial": {"n_groups": 2},
    "factorial maps on blocks": {"n_groups": 2, "blocks": [[0], [1, 2]], "leak": RING},
}


def test_reference_values(reference):
    group, case = reference["encoders"], reference["objective"]
    with jax.enable_x64(True):
        x, p, codebook = (jnp.array(case[name]) for name in ("x", "p", "codebook"))
        logits = soft.Linear(jnp.array(group["weights"])), jnp.array(group["bias"])
        encoders = {
            "softmax": soft.SoftmaxEncoder(*logits),
            "sigmoid": soft.SigmoidEncoder(*logits),
            "leaky": soft.Leaky(lambda x, codebook: p, group["leak"]),
        }
        for name, encoder in encoders.items():
            fired = encoder(x, codebook)
            np.testing.assert_allclose(fired[1], group[name]["p_row1"], atol=1e-11)
            total = sum(soft.distortion(x, fired, codebook, 3))
            np.testing.assert_allclose(total, group[name]["D"], atol=1e-11)


@pytest.mark.parametrize("name", ["overlapping", "deterministic"])
def test_a_third_layer_induces_a_leak_whose_objective_bounds_its_own(reference, name):
    case, x = reference["three_layers"][name], np.array([[-1.0], [0], [1]])
    transition, leak = np.array(case["z_given_y"]), soft.induced_leak(case["z_given_y"])
    np.testing.assert_allclose(leak, case["leak"], atol=1e-11)
    for p, expected in [(transition, case["eq11"]), (leak, case["eq16"])]:
        assert sum(soft.distortion(x, p, soft.optimal_codebook(x, p, 1), 1)) == pytest.approx(
            expected
        )
    assert np.sum(leak * (x - x.T) ** 2) / 3 == pytest.approx(case["eq14"])


@pytest.mark.parametrize("scale", [1e-3, 1, 1e3])
def test_projection_matches_the_sorting_algorithm(rng, scale):
    logits = np.float32(scale * rng.normal(size=(100, 40)).round(1))
    ordered = -np.sort(-logits.astype(float), axis=1)
    threshold = ((ordered.cumsum(axis=1) - 1) / np.arange(1, 41)).max(axis=1, keepdims=True)
    expected = np.maximum(logits - threshold, 0)
    np.testing.assert_allclose(soft.project_to_simplex(logits), expected, atol=1e-6)
    assert "sort" not in str(jax.make_jaxpr(soft.project_to_simplex)(logits))


@pytest.mark.parametrize("construction", CONSTRUCTIONS)
@pytest.mark.parametrize("encoder", PARAMETRIC)
def test_gradients(blobs, key, encoder, construction):
    model = soft.Quantizer.init(blobs, 6, 3, encoder, key=key, **CONSTRUCTIONS[construction])
    assert max(soft.check_gradients(model, blobs[:20])) < 1e-6


@pytest.mark.parametrize("construction", ["plain", "leaky"])
def test_gradients_at_the_exact_encoder(blobs, key, construction):
    model = soft.Quantizer.init(blobs, 6, 3, "exact", key=key, **CONSTRUCTIONS[construction])
    assert max(soft.check_gradients(model, blobs[:20])) < 1e-6


@pytest.mark.slow
def test_gradients_through_a_chain_of_a_network_and_factorial_maps(blobs, key):
    network = eqx.nn.MLP(3, 6, 8, 1, jax.nn.tanh, key=key)
    lower = soft.Quantizer.init(blobs, 6, 3, soft.SoftmaxEncoder.of(network, 6), key=key)
    upper = soft.Quantizer.init(lower.probabilities(blobs), 6, 2, key=key, n_groups=2, leak=RING)
    assert max(soft.check_gradients(soft.Chain([lower, upper]), blobs[:20])) < 1e-6


class Student(eqx.Module):
    width: jax.Array
    damage: float = 0.0

    def __call__(self, x, codebook):
        width = self.width + self.damage * (self.width - jax.lax.stop_gradient(self.width))
        closeness = 1 / (width + jnp.sum((x[:, None] - codebook) ** 2, axis=2))
        return closeness / closeness.sum(axis=1, keepdims=True)


def test_users_check_their_own_encoder_in_one_call(blobs):
    x, codebook = blobs[:20], blobs[20:24]
    assert max(soft.check_gradients(Student(jnp.array(2.0)), x, codebook)) < 1e-6
    with pytest.raises(AssertionError, match=r"model\.encoder\.width"):
        soft.check_gradients(Student(jnp.array(2.0), damage=1e-3), x, codebook)
    with pytest.raises(AssertionError, match="sum to 1"):
        soft.check_gradients(lambda x, codebook: jnp.ones((len(x), 4)), x, codebook)


def test_hard_groups_on_independent_blocks_give_stretched_centroids():
    x = np.array([[a, b] for a in (-1.0, 1) for b in (-2.0, 2)])
    sign = soft.PiecewiseLinearEncoder(soft.Linear(jnp.array([[-9.0], [9]])), jnp.zeros(2))
    p = soft.Factorial([sign, sign], [[0], [1]])(jnp.array(x), jnp.zeros((4, 2)))
    expected = 5 * 2 / (5 + 2 - 1) * np.array([[-1, 0], [1, 0], [0, -2], [0, 2]])
    np.testing.assert_allclose(soft.optimal_codebook(x, p, 5), expected, atol=1e-12)


@pytest.mark.parametrize("encoder", soft.ENCODERS)
def test_loss_is_the_distortion_jitted_or_not(blobs, key, encoder):
    model = soft.Quantizer.init(blobs, 6, 3, encoder, key=key)
    p = model.probabilities(blobs)
    chex.assert_shape(
        [p, model.codebook, model.sample(blobs, key=key)], [(400, 6), (6, 3), (400, 3)]
    )
    expected = sum(soft.distortion(blobs, p, model.codebook, 3))
    jitted = eqx.filter_jit(chex.assert_max_traces(soft.loss, n=1))
    other = soft.Quantizer.init(blobs + 1, 6, 3, encoder, key=key)
    values = jitted(model, blobs), jitted(other, blobs + 1), soft.loss(model, blobs)
    np.testing.assert_allclose([*values, soft.evaluate(model, blobs).loss], expected, rtol=1e-4)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"encoder": "argmax"}, "encoder must be one of"),
        ({"n_groups": 4}, "equal groups"),
        ({"encoder": "exact", "n_groups": 2}, "cannot be split"),
        ({"leak": np.ones((6, 6))}, "sum to 1"),
        ({"leak": np.eye(5)}, r"leak of shape \(6, 6\)"),
        ({"encoder": lambda x, codebook: x}, r"must return shape .* = \(1024, 6\)"),
        ({"encoder": lambda x, codebook: jnp.exp(x @ codebook.T)}, "rows that sum to 1"),
    ],
)
def test_bad_settings_are_named(blobs, key, options, message):
    with pytest.raises(ValueError, match=message):
        soft.Quantizer.init(blobs, 6, key=key, **options)
