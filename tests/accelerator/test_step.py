"""A training step on a GPU: the precision of its products, and its routes."""

import re

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxvq
from benchmarks import gpu_programs
from benchmarks.gpu_speed import forced
from jaxvq import soft
from jaxvq._core.ops import firing, products


def dots(function, *shapes):
    with jaxvq.compiling_for("gpu"):
        text = jax.jit(function).trace(*shapes).lower(lowering_platforms=("cuda",)).as_text()
    return re.findall(r"dot_general.*(?:x1024xf32.*x128xf32|x128xf32.*x1024xf32).*", text)


@pytest.mark.parametrize(
    ("asked", "mark"),
    [
        (None, "operations = 6"),
        ("highest", "[HIGHEST, HIGHEST]"),
        ("tensorfloat32", "[HIGH, HIGH]"),
    ],
)
def test_the_five_products_are_split_unless_the_user_sets_a_precision(asked, mark):
    _, step, shapes = gpu_programs.training_step("softmax")
    with jax.default_matmul_precision(asked):
        large = [line for line in dots(step, *shapes) if "<65536x" in line]
    assert len(large) == 5 and all(mark in line for line in large)


def test_the_leading_logits_take_the_precision_of_their_call():
    def logits(x, weight):
        with jax.default_matmul_precision("highest"):
            return firing.leading_logits(x, weight, weight[:, 0], 16, 1.0, True)

    with jax.default_matmul_precision("bfloat16"):
        (line,) = dots(logits, gpu_programs.floats(65_536, 128), gpu_programs.floats(1024, 128))
    assert "[HIGHEST, HIGHEST]" in line


def test_a_card_with_weak_tensor_cores_keeps_to_float32(monkeypatch):
    monkeypatch.setattr(products, "gpu_capabilities", lambda: {"7.5"})
    shapes = gpu_programs.floats(65_536, 128), gpu_programs.floats(128, 1024)
    (line,) = dots(lambda a, b: products.quick_matmul(a, b), *shapes)
    assert "[HIGHEST, HIGHEST]" in line


def rounded_as_on_a_card(n_parts):
    """A product, and its derivatives, from so many bfloat16 parts of each operand."""

    def parts(a):
        for _ in range(n_parts):
            yield (part := jax.lax.bitcast_convert_type(a.view(jnp.int32) & -(2**16), jnp.float32))
            a = a - part

    def multiply(a, b):
        pairs = [(p, q) for i, p in enumerate(parts(a)) for q in list(parts(b))[: n_parts - i]]
        return sum(jnp.matmul(p, q, precision="highest") for p, q in reversed(pairs))

    product = jax.custom_vjp(multiply)
    product.defvjp(
        lambda a, b: (multiply(a, b), (a, b)),
        lambda given, g: (multiply(g, given[1].T), multiply(given[0].T, g)),
    )
    return product


@pytest.mark.parametrize("encoder", ["softmax", "piecewise-linear"])
def test_gradients_keep_float32s_accuracy_with_operands_rounded(monkeypatch, digits, key, encoder):
    x = np.float32(digits[:600])
    model = soft.Quantizer.init(x, 48, 4, encoder, key=key).plain()

    def gradient(model, x):
        jax.clear_caches()
        with jaxvq.compiling_for("gpu"):
            return jax.tree.leaves(eqx.filter_grad(soft.loss)(model, x))

    with jax.enable_x64(True):
        wide = jax.tree.map(lambda a: np.float64(a) if eqx.is_inexact_array(a) else a, model)
        expected = jax.device_get(gradient(wide, np.float64(x)))

    def error(product):
        for module in firing, soft.encoders:
            monkeypatch.setattr(module, "quick_matmul", product)
        pairs = zip(jax.device_get(gradient(model, x)), expected, strict=True)
        return max(np.linalg.norm(a - b) / np.linalg.norm(b) for a, b in pairs)

    plain = error(products.quick_matmul)
    six, three = error(rounded_as_on_a_card(3)), error(rounded_as_on_a_card(2))
    jax.clear_caches()
    assert six < 2 * plain < three and six < 1e-4


@pytest.mark.parametrize("encoder", ["softmax", "piecewise-linear"])
def test_both_routes_give_one_gradient(rng, key, encoder):
    x = np.float32(rng.normal(size=(2000, 3)))
    model = soft.Quantizer.init(x, 600, 4, encoder, key=key).plain()

    def gradient(route):
        jax.clear_caches()
        with jaxvq.compiling_for("gpu"), forced(route):
            lists = model.encoder.fire(model.enter(x), model.codes)
            assert lists is None if route == "table" else lists.is_listed.mean() > 0.2
            return jax.tree.leaves(eqx.filter_grad(soft.loss)(model, x))

    for found, expected in zip(gradient("lists"), gradient("table"), strict=True):
        np.testing.assert_allclose(found, expected, atol=1e-4 * np.abs(expected).max())
    jax.clear_caches()


@pytest.mark.parametrize(
    ("encoder", "n_codes", "width"),
    [
        ("softmax", 1024, None),
        ("softmax", 4096, 32),
        ("piecewise-linear", 256, None),
        ("piecewise-linear", 1024, 16),
    ],
)
def test_lists_are_kept_only_where_they_cost_less_than_the_table(encoder, n_codes, width):
    model, _, x = gpu_programs.training_step(encoder, n_codes=n_codes).shapes
    with jaxvq.compiling_for("gpu"):
        lists = eqx.filter_eval_shape(lambda m, x: m.plain().encoder.fire(x, m.codes), model, x)
    assert (lists and lists.code.shape[1]) == width
