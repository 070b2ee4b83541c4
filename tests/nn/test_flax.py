import functools
import re
import subprocess
import sys
from pathlib import Path

import chex
import jax
import numpy as np
import optax
import pytest

from jaxvq import nn, soft

pytest.importorskip("flax")

from flax import linen, nnx, serialization  # noqa: E402

from jaxvq.nn.flax import LinenQuantizer, Quantizer  # noqa: E402

PLAIN = functools.partial(nn.VectorQuantizer, 3, 8)


def projected(key):
    return nn.Projected(PLAIN(key=key), 3, key=key)


def stored(module):
    return jax.tree.map(np.array, nnx.to_pure_dict(nnx.state(module)))


def test_eval_freezes_the_module_and_train_thaws_it(key, blobs):
    model = nnx.Sequential(module := Quantizer(PLAIN(key=key)))
    out = model(blobs)
    distances = ((blobs[:, None] - np.float64(module.codebook())) ** 2).sum(axis=2)
    before = stored(model)
    assert not np.array_equal(module.decode(out.codes), out.values)

    nnx.view(model, use_running_average=True)(blobs)
    module(blobs, use_running_average=True)
    model.eval()
    out = model(blobs)
    chex.assert_trees_all_equal(stored(model), before)
    np.testing.assert_array_equal(out.codes, distances.argmin(axis=1))
    np.testing.assert_array_equal(module.decode(out.codes), out.values)
    model.train()
    model(blobs)
    assert module.state["memory_steps"][...] == 2


def test_an_optimiser_trains_the_parameters_while_the_codes_learn(key, blobs):
    model, traces = Quantizer(projected(key)), []
    optimizer = nnx.Optimizer(model, optax.adam(0.01), wrt=nnx.Param)

    @nnx.jit
    def train(model, optimizer):
        traces.append(None)
        loss, gradients = nnx.value_and_grad(lambda m: ((m(blobs).values + blobs) ** 2).mean())(
            model
        )
        optimizer.update(model, gradients)
        return loss

    losses = [train(model, optimizer) for _ in range(150)]
    assert losses[-1] < losses[0] / 10 and len(traces) == 1
    assert model.state["part_memory_steps"][...] == 150
    assert nnx.graphdef(model) == nnx.graphdef(Quantizer(projected(jax.random.key(5))))


@pytest.mark.parametrize("make", [PLAIN, projected])
@pytest.mark.parametrize("store", ["msgpack", "orbax"])
def test_a_restored_module_goes_on_as_if_it_had_not_stopped(key, blobs, tmp_path, make, store):
    model, restored = Quantizer(make(key=key)), Quantizer(make(key=jax.random.key(9)))
    model(blobs)
    if store == "orbax":
        with pytest.importorskip("orbax.checkpoint").StandardCheckpointer() as checkpointer:
            checkpointer.save(tmp_path / "saved", nnx.state(model))
            checkpointer.wait_until_finished()
            nnx.update(restored, checkpointer.restore(tmp_path / "saved", nnx.state(restored)))
    else:
        data = serialization.to_bytes(stored(model))
        nnx.update(restored, serialization.from_bytes(stored(restored), data))
    for _ in range(3):  # far away, so that the random revivals must agree too
        chex.assert_trees_all_equal(restored(blobs + 100), model(blobs + 100))


def test_linen_learns_nothing_from_the_example_that_it_is_built_on(key, blobs):
    module = LinenQuantizer(projected)
    variables = module.init(key, np.zeros_like(blobs), False)
    assert set(variables["params"]) == {"down", "down_bias", "up", "up_bias"}
    assert not variables["batch_stats"]["part_memory_is_placed"]

    variables = serialization.from_bytes(variables, serialization.to_bytes(variables))
    out, changed = module.apply(variables, blobs, False, mutable="batch_stats")
    step = nn.pure(projected(key))[0]
    expected = step(variables["params"], variables["batch_stats"], blobs)
    chex.assert_trees_all_equal((out, changed["batch_stats"]), expected)

    out = module.apply(variables | changed, blobs, True)
    decoded = module.apply(variables | changed, out.codes, method="decode")
    np.testing.assert_array_equal(decoded, out.values)


def test_linen_nests_and_compiles(key, blobs):
    model = linen.Sequential([linen.Dense(3), LinenQuantizer(PLAIN, use_running_average=False)])
    variables = jax.jit(model.init)(key, blobs)
    out, changed = jax.jit(lambda v: model.apply(v, blobs, mutable="batch_stats"))(variables)
    assert out.perplexity > 4 and changed["batch_stats"]["layers_1"]["memory_steps"] == 1
    with pytest.raises(ValueError, match="function that builds"):
        LinenQuantizer(PLAIN(key=key)).init(key, blobs, True)


@pytest.mark.docs
def test_the_flax_examples_on_the_layer_page(key):
    """They are fenced as `py`, so that the page's other examples run without Flax."""
    page = (Path(__file__).parents[2] / "docs" / "layer.md").read_text()
    blocks = re.findall(r"^```py\n(.*?)^```", page, re.DOTALL | re.MULTILINE)
    assert blocks
    exec("\n".join(blocks), {"nn": nn, "key": key, "z": jax.random.normal(key, (32, 10, 8))})


def test_both_shells_train_a_soft_quantizer(blobs, key):
    x, adam = np.float32(blobs), optax.adam(1e-2)
    start = soft.Quantizer.init(x, 6, 4, key=key, codebook=x[:6])
    expected = soft.train(start, x, adam, steps=12, key=key, reseed=False)[0].codebook

    module = Quantizer(start)
    optimizer = nnx.Optimizer(module, adam, wrt=nnx.Param)
    update = nnx.jit(lambda m, o: o.update(m, nnx.grad(lambda m: m(x).loss)(m)))
    shell = LinenQuantizer(lambda key: start, use_running_average=False)
    variables = shell.init(key, x)

    @jax.jit
    @jax.grad
    def slope(params):
        return shell.apply(variables | {"params": params}, x, mutable="batch_stats")[0].loss

    params, moments = variables["params"], adam.init(variables["params"])
    for _ in range(12):
        update(module, optimizer)
        change, moments = adam.update(slope(params), moments)
        params = optax.apply_updates(params, change)
    found = module.codebook(), shell.apply(variables | {"params": params}, method="codebook")
    np.testing.assert_allclose(found, [expected] * 2, atol=1e-3)


def test_a_module_can_be_tabulated_and_used_afterwards(key, blobs):
    model = Quantizer(projected(key))
    assert "Quantizer" in nnx.tabulate(model, np.float32(blobs))
    assert Quantizer(PLAIN(key=key))(blobs).perplexity > 2 and model(blobs).perplexity > 2


@pytest.mark.parametrize(
    "make", [PLAIN, lambda key: nn.StageDropout(nn.SharedResidual(PLAIN(key=key), 2), key=key)]
)
def test_a_moving_average_of_the_whole_state_is_a_working_module(key, blobs, make):
    model = Quantizer(make(key=key))
    model(blobs)
    before, codes = jax.tree.map(np.array, nnx.state(model)), model(blobs).codes
    ends = [nnx.merge(nnx.graphdef(model), state) for state in (before, nnx.state(model))]
    expected = np.mean([end.decode(codes) for end in ends], axis=0)
    averaged = nnx.merge(
        nnx.graphdef(model), optax.incremental_update(nnx.state(model), before, 0.5)
    )
    np.testing.assert_allclose(averaged.decode(codes), expected, atol=1e-5)
    assert averaged(blobs, True).perplexity > 2 and averaged(blobs).perplexity > 2


def test_linen_starts_its_statistics_when_it_is_given_only_parameters(key, blobs):
    module = LinenQuantizer(projected)
    params = module.init(key, blobs, False)["params"]
    out, changed = module.apply({"params": params}, blobs, False, mutable="batch_stats")
    assert out.perplexity > 2 and changed["batch_stats"]["part_memory_steps"] == 1


def test_linen_needs_no_nnx():
    program = "import sys; sys.modules['flax.nnx'] = None; from jaxvq.nn.flax import LinenQuantizer"
    subprocess.run([sys.executable, "-c", program], check=True, timeout=120)


def test_both_shells_give_tokens_and_probabilities(key, blobs):
    make = functools.partial(nn.SoftQuantizer, 3, 16, 3)
    module, shell = Quantizer(make(key=key)), LinenQuantizer(make, use_running_average=False)
    codes = np.array([[0, 0, 0], [15, 15, 15]])
    for each in module, shell:
        assert each.n_tokens == 816 and each.to_tokens(codes).tolist() == [0, 815]
        assert (each.from_tokens([0, 815]) == codes).all() and each.usage(codes).in_use == 2 / 16
    variables = dict(zip(("params", "batch_stats"), module.arrays(), strict=True))
    p = shell.apply(variables, blobs, method="probabilities")
    np.testing.assert_array_equal(p, module.probabilities(blobs))
    np.testing.assert_allclose(p.sum(axis=2), np.ones((len(blobs), 3)), 1e-5)
