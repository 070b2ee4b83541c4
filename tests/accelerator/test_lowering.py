"""Programs of an accelerator's size export, with no callback, and no float64 for a TPU."""

import re

import equinox as eqx
import jax
import numpy as np
import optax
import pytest

import jaxvq
from benchmarks.gpu_programs import floats, programs
from jaxvq import graphs, hard, soft

X = np.random.default_rng(0).normal(size=(2000, 50)).astype(np.float32)


def exported(function, *shapes, platform):
    text = jax.export.export(
        jax.jit(lambda *a: jax.tree.leaves(function(*a))), platforms=[platform]
    )(*shapes).mlir_module()
    assert not re.search(r"@\w*(callback|jaxvq_)", text)
    assert platform == "cuda" or not re.search(r"[x<]f64>", text)
    # Only the screen, whose operands have 16 bits, gives up full precision.
    products = [line for line in text.splitlines() if "stablehlo.dot_general" in line]
    marks = "[HIGHEST, HIGHEST]", "f16>", "num_primitive_operations = 6"
    assert products and all(any(mark in line for mark in marks) for line in products)
    return text


@pytest.fixture(params=["cuda", "tpu"])
def platform(request):
    return request.param


@pytest.mark.parametrize("program", list(programs()), ids=lambda program: program.name)
def test_the_main_programs(platform, program):
    with jaxvq.compiling_for(platform):
        text = exported(program.function, *program.shapes, platform=platform)
    # No product makes more than a tile, and every tile fills the device.
    made = re.findall(r"dot_general.*-> tensor<(\d+)x(\d+)xf32>", text)
    assert 2**22 <= max(int(rows) * int(columns) for rows, columns in made) <= 2**26


def test_the_search_suits_the_platform_even_if_nobody_names_it(platform):
    text = exported(jaxvq.nearest, floats(2**16, 64), floats(512, 64), platform=platform)
    assert "bf16>" in text and ("f64>" in text) == (platform == "cuda")


@pytest.mark.lowers_gpu_kernel
def test_the_gpu_kernel_is_lowered_without_its_card_only_when_asked_for(monkeypatch):
    def lowered():
        search = jax.jit(lambda x: jaxvq.nearest(x, x[:512])).trace(floats(2**16, 64))
        return search.lower(lowering_platforms=("cuda",)).as_text()

    assert "mosaic" not in lowered()
    monkeypatch.setenv("JAXVQ_KERNEL", "hopper")
    assert "mosaic" in lowered()


@pytest.mark.slow
@pytest.mark.parametrize("encoder", [*soft.ENCODERS, "network"])
def test_a_step_with_a_leak(key, platform, encoder):
    if encoder == "network":
        encoder = soft.SoftmaxEncoder.of(eqx.nn.MLP(50, 24, 8, 1, key=key), 24)
    model = soft.Quantizer.init(X, 24, 4, encoder, key=key, leak=soft.lattice_leak(graphs.ring(24)))

    def train(x):
        trained, _ = soft.train(model, x, optax.adam(1e-3), steps=4, batch_size=999, key=key)
        return soft.loss(trained, x)

    with jaxvq.compiling_for(platform):
        exported(train, X, platform=platform)


def test_whole_fits(key, platform):
    def fit(x):
        start = soft.Quantizer.init(x, 24, 4, "exact", key=key)
        gas = hard.grow(hard.GasGrowth(), x, 16, steps=100, key=key)
        return hard.kmeans(x, 24, key=key), soft.alternate(start, x), gas

    with jaxvq.compiling_for(platform):
        exported(fit, X, platform=platform)


def test_one_module_for_several_platforms():
    search = jax.jit(lambda x: jaxvq.nearest(x, x[:16]))
    module = jax.export.export(search, platforms=["cuda", "tpu"])(X).mlir_module()
    assert "bf16>" in module and "f64>" not in module


def test_an_unknown_platform_is_named():
    with pytest.raises(ValueError, match="got 'npu'"), jaxvq.compiling_for("npu"):
        pass
