"""What can be checked of accelerators without one: programs lower, at full precision."""

import math
import re

import equinox as eqx
import jax
import numpy as np
import optax
import pytest

import jaxvq
from jaxvq import graphs, hard, soft

ROWS, FEATURES, CODES = 2000, 50, 24
X = np.random.default_rng(0).normal(size=(ROWS, FEATURES)).astype(np.float32)


def lowered(function, *args, platform):
    arrays, rest = eqx.partition(args, eqx.is_array)
    leaves, structure = jax.tree.flatten(arrays)

    def flat(*leaves):
        result = function(*eqx.combine(structure.unflatten(leaves), rest))
        return jax.tree.leaves(eqx.filter(result, eqx.is_array))

    text = jax.export.export(jax.jit(flat), platforms=[platform])(*leaves).mlir_module()
    products = [line for line in text.splitlines() if "stablehlo.dot_general" in line]
    assert products and all("[HIGHEST, HIGHEST]" in line for line in products)
    return text


def largest_array(text):
    shapes = re.findall(r"tensor<((?:\d+x)+)", text)
    return max(math.prod(map(int, shape.split("x")[:-1])) for shape in shapes)


@pytest.fixture(params=["cuda", "tpu"])
def platform(request):
    return request.param


def test_search(platform):
    assert (
        largest_array(lowered(jaxvq.nearest, X, X[:CODES], 2, platform=platform))
        < X.size * CODES / 4
    )


@pytest.mark.parametrize("encoder", [*soft.ENCODERS, "network"])
def test_loss_and_training_step_build_no_table_of_rows_codes_and_features(key, platform, encoder):
    if encoder == "network":
        encoder = soft.SoftmaxEncoder.of(eqx.nn.MLP(FEATURES, CODES, 8, 1, key=key), CODES)
    model = soft.Quantizer.init(
        X, CODES, 4, encoder, key=key, leak=soft.lattice_leak(graphs.ring(CODES))
    )

    def train(model, x):
        return soft.train(model, x, optax.adam(1e-3), steps=4, batch_size=ROWS - 1, key=key)

    for call in [(soft.loss, model, X), (train, model, X)]:
        assert largest_array(lowered(*call, platform=platform)) < X.size * CODES / 2


def test_whole_fits_hold_no_kernel_and_no_callback(key, platform):
    def fit(x):
        start = soft.Quantizer.init(x, CODES, 4, "exact", key=key)
        gas = hard.grow(hard.GasGrowth(), x, 16, steps=100, key=key)
        return hard.kmeans(x, CODES, key=key), soft.alternate(start, x), gas

    text = lowered(fit, X, platform=platform)
    assert "jaxvq_" not in text and not re.search(r"@\w*callback|[x<]f64>", text)
