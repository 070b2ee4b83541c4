import itertools
import math
import subprocess
import sys

import jax
import numpy as np
import pytest
import scipy.stats
from jax.test_util import check_grads

from jaxvq import nn, soft

KEY = jax.random.key(0)


def plain(n_codes, n_events=1, dim=2):
    return nn.VectorQuantizer(dim, n_codes, n_events, key=KEY)


@pytest.mark.parametrize(("n_codes", "n_events"), [(16, 3), (5, 1), (1, 2), (3, 7)])
def test_tokens_number_the_multisets_whatever_the_order_of_events(n_codes, n_events, rng):
    layer = plain(n_codes, n_events)
    multisets = itertools.combinations_with_replacement(range(n_codes), n_events)
    events = np.array(sorted(multisets, key=lambda each: each[::-1]))
    shape = len(events), *layer.code_shape
    tokens = layer.to_tokens(rng.permuted(events, axis=1).reshape(shape))
    assert layer.n_tokens == len(events)
    np.testing.assert_array_equal(tokens, np.arange(len(events)))
    np.testing.assert_array_equal(layer.from_tokens(tokens), events.reshape(shape))


@pytest.mark.parametrize(
    ("build", "n_tokens"),
    [
        (lambda z: nn.SoftQuantizer(2, 4, 2, key=KEY), 10),
        (lambda z: soft.Quantizer.init(z[0], 4, 2, key=KEY), 10),
        (lambda z: nn.Projected(nn.FiniteScalar([3, 4, 5]), 2, key=KEY), 60),
        (lambda z: nn.StageDropout(nn.SharedResidual(plain(4, 2), 2), key=KEY), (10, 10)),
        (
            lambda z: nn.Projected(
                nn.Grouped([plain(4, 2), nn.Residual([plain(3), plain(5)])]), 2, key=KEY
            ),
            (10, 3, 5),
        ),
    ],
)
def test_every_layer_gives_tokens_that_decode_to_its_values(build, n_tokens, rng):
    z, mask = np.float32(rng.normal(size=(2, 20, 2))), rng.random((2, 20)) < 0.8
    step, params, state = nn.pure(build(z))
    out, _ = step(params, state, z, mask=mask, inference=True)
    tokens = jax.jit(step.to_tokens)(out.codes)
    assert step.n_tokens == n_tokens and tokens.shape == mask.shape + np.shape(n_tokens)
    assert (tokens[~mask] == -1).all() and (tokens[mask] >= 0).all()
    assert (tokens < np.array(n_tokens)).all()
    decoded = step.decode(params, state, step.from_tokens(tokens))
    np.testing.assert_allclose(decoded, out.values, atol=1e-5)
    assert step.usage(out.codes).perplexity.shape == np.shape(n_tokens)


def test_usage_is_counted_for_each_stage():
    usage = nn.Residual([plain(2), plain(4)]).usage([[0, 3], [1, 3], [0, 0], [1, -1], [-1, -1]])
    assert usage.counts.tolist() == [[2, 2, 0, 0], [1, 0, 0, 2]]
    assert usage.in_use.tolist() == [1, 0.5]
    np.testing.assert_allclose(usage.perplexity, [2, np.exp(scipy.stats.entropy([1, 2]))], 1e-6)
    assert plain(3, 2).usage([[0, 0], [2, 0]]).counts.tolist() == [3, 0, 1]


def test_unknown_tokens_are_refused_or_spoil_only_themselves():
    step, *arrays = nn.pure(plain(4, 2))
    with pytest.raises(ValueError, match="between -1 and 9"):
        step.from_tokens([10])
    with pytest.raises(ValueError, match="between -1 and 3"):
        step.to_tokens([[0, 4]])
    assert jax.jit(step.to_tokens)(np.array([[0, 4], [3, 3]])).tolist() == [-1, 9]
    decode = jax.jit(lambda tokens: step.decode(*arrays, step.from_tokens(tokens)))
    assert np.isnan(decode(np.array([10, -2, -1, 9]))[:, 0]).tolist() == [True, True, False, False]


def test_more_tokens_than_an_integer_holds_are_refused():
    layer, last = plain(1024, 4), np.full(4, 1023)
    with pytest.raises(ValueError, match="too many for int32"):
        layer.to_tokens(last)
    with jax.enable_x64():
        assert layer.to_tokens(last) == math.comb(1027, 4) - 1 == layer.n_tokens - 1
        np.testing.assert_array_equal(layer.from_tokens(layer.n_tokens - 1), last)


def test_the_usage_loss_is_the_divergence_from_even_use(rng):
    p = rng.dirichlet([1, 2, 3, 4], (2, 10))
    expected = scipy.stats.entropy(p.mean(axis=(0, 1)), np.ones(4))
    padded = np.concatenate([p, 0 * p])
    split = jax.vmap(lambda p: nn.usage_loss(p, axis_name="b"), axis_name="b")(p)
    np.testing.assert_allclose([nn.usage_loss(padded), *split], expected, 1e-5)
    with jax.enable_x64():
        check_grads(nn.usage_loss, (p,), 1, ["rev"])
    for p, expected in (np.eye(4)[:1], np.log(4)), (np.zeros((2, 4)), 0):
        loss, gradient = jax.value_and_grad(nn.usage_loss)(p)
        assert loss == pytest.approx(expected) and np.isfinite(gradient).all()


TWO_DEVICES = """
import jax; jax.config.update("jax_num_cpu_devices", 2)
jax.config.update("jax_disable_most_optimizations", True)
import numpy as np
from jaxvq import nn

step, *arrays = nn.pure(nn.SoftQuantizer(3, 4, 2, key=jax.random.key(0)))

@jax.jit
def results(z):
    out, state = step(*arrays, z)
    tokens, p = step.to_tokens(out.codes), step.probabilities(*arrays, z)
    return out, state, tokens, step.from_tokens(tokens), step.usage(out.codes), p, nn.usage_loss(p)

z = np.random.default_rng(0).normal(size=(32, 3)).astype("f")
z[5] *= 1e3
sharded = jax.device_put(z, jax.NamedSharding(jax.make_mesh((2,), ("batch",)), jax.P("batch")))
for a, b in zip(*(jax.tree.leaves(results(rows)) for rows in (z, sharded)), strict=True):
    np.testing.assert_allclose(a, b, rtol=1e-3, atol=1e-4)
"""


@pytest.mark.devices
def test_two_devices_give_the_tokens_and_probabilities_of_one():
    subprocess.run([sys.executable, "-c", TWO_DEVICES], check=True, timeout=300)


def test_a_huge_token_does_not_wrap_round_to_a_real_one():
    with pytest.raises(ValueError, match="must fit in int32"):
        nn.FiniteScalar([5, 5]).from_tokens(np.array([2**32 + 5]))
