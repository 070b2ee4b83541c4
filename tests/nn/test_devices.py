import subprocess
import sys

import equinox as eqx
import jax
import numpy as np
import pytest

from jaxvq import nn

TWO_DEVICES = """
import jax; jax.config.update("jax_num_cpu_devices", 2)
jax.config.update("jax_disable_most_optimizations", True)
import equinox as eqx, numpy as np
from jaxvq import nn

def make(**settings):
    return eqx.nn.make_with_state(nn.VectorQuantizer)(
        1, 2, update=nn.MovingAverage(decay=0), key=jax.random.key(0), **settings
    )

def call(layer, z, state):
    out, state = layer(z, state)
    task = jax.numpy.sin(out.values).sum()
    return out.loss + (jax.lax.psum(task, "batch") if layer.axis_name else task), state

(whole, _), (split, _) = make(), make(axis_name="batch")
mesh = jax.make_mesh((2,), ("batch",), axis_types=(jax.sharding.AxisType.Auto,))
# An out_spec of P() makes shard_map prove that the devices hold the same state.
sharded = jax.shard_map(
    lambda z, state: call(split, z, state),
    mesh=mesh, in_specs=(jax.P("batch"), jax.P()), out_specs=jax.P(),
)
on_two = jax.jit(jax.value_and_grad(sharded, has_aux=True))
on_one = jax.jit(jax.value_and_grad(lambda z, state: call(whole, z, state), has_aux=True))
z = np.float32([1, 2, 3, 4, 9, 11])[:, None]

def both(codebook, steps):
    one = two = make(codebook=codebook)[1]
    two = jax.device_put(two, jax.NamedSharding(mesh, jax.P()))
    for _ in range(steps):
        dealt = on_one(jax.device_put(z, jax.NamedSharding(mesh, jax.P("batch"))), one)
        results = on_one(z, one), on_two(z, two)
        np.testing.assert_allclose(dealt[1], results[0][1], rtol=1e-5, atol=1e-6)
        for a, b in zip(*map(jax.tree.leaves, results), strict=True):
            np.testing.assert_allclose(a, b, rtol=1e-5, atol=1e-6)
        one, two = (state for (_, state), _ in results)
    return two.get(split.memory)

memory = both([[0], [10]], steps=1)
assert memory.counts.tolist() == [4, 2]
assert (memory.counts * memory.codebook[:, 0]).tolist() == [10, 20]
for start in None, [[0], [1000]]:  # through seeding, and through revival
    assert sorted(both(start, steps=6).codebook[:, 0]) == [2.5, 10]
"""


@pytest.mark.devices
def test_two_devices_learn_what_one_would():
    subprocess.run([sys.executable, "-c", TWO_DEVICES], check=True, timeout=300)


def test_a_named_vmap_keeps_one_state_and_samples_each_example_apart(key):
    layer, state = eqx.nn.make_with_state(nn.VectorQuantizer)(
        1, 2, 8, codebook=[[0], [1]], events=nn.SampledEvents(), axis_name="batch", key=key
    )
    call = jax.vmap(
        lambda z, state: layer(z, state, key=key), (0, None), (0, None), axis_name="batch"
    )
    out, state = jax.jit(call)(np.full((100, 1), 0.5), state)
    assert out.values.var() == pytest.approx(0.25 / 8, rel=0.4)
    assert state.get(layer.memory).age == 100 * 8 / 2


@pytest.mark.parametrize("platform", ["cuda", "tpu"])
def test_a_training_step_lowers_at_full_precision_but_for_the_screen(key, platform):
    def parts():
        sampled = {"events": nn.SampledEvents(), "update": nn.GradientUpdate()}
        return nn.Residual(nn.VectorQuantizer(4, 16, 2, **s, key=key) for s in ({}, sampled))

    layer, state = eqx.nn.make_with_state(parts)()

    @eqx.filter_grad(has_aux=True)
    def gradient(layer_and_z, state):
        layer, z = layer_and_z
        out, state = layer(z, state, key=key)
        return out.loss + out.values.sum(), state

    step = jax.jit(lambda z: jax.tree.leaves(gradient((layer, z), state)))
    text = jax.export.export(step, platforms=[platform])(np.ones((64, 4), "f")).mlir_module()
    products = [line for line in text.splitlines() if "stablehlo.dot_general" in line]
    assert products and all("[HIGHEST, HIGHEST]" in p or "bf16>" in p for p in products)
    assert "jaxvq_" not in text
