"""The search and the sums as a GPU and a TPU run them, here on the CPU."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.spatial.distance import cdist

import jaxvq
from benchmarks.accuracy import awkward_data
from jaxvq._core import ops
from jaxvq._core.ops import backends
from jaxvq._core.ops.arithmetic import near_one
from jaxvq._core.ops.xla.screen import Arithmetic, Screen
from jaxvq._core.ops.xla.selection import few_lowest, sort_short

RNG = np.random.default_rng(0)
DATA = {name: x for name, x in awkward_data(1500).items() if x.dtype != np.float64} | {
    "ties": RNG.integers(-2, 3, (1500, 5)),
    "wide": RNG.normal(size=(1500, 300)),
    "middling": RNG.normal(size=(1500, 64)),
    "heavy tails": RNG.lognormal(0, 4, (1500, 6)),
    "tiny": 1e-11 * RNG.normal(size=(1500, 4)),
}


@pytest.fixture(params=["gpu", "tpu"])
def platform(request):
    with jaxvq.compiling_for(request.param):
        yield request.param


def traced(x, codes, k=1, **options):
    return jax.jit(lambda x, codes: jaxvq.nearest(x, codes, k, **options)[0])(x, codes)


def best(table, k):
    return np.argsort(table, axis=1, kind="stable")[:, :k].squeeze()


@pytest.mark.parametrize("k", [1, pytest.param(3, marks=pytest.mark.slow)])
@pytest.mark.parametrize("name", [name for name in DATA if name != "middling"])
def test_winners_are_those_of_float64_under_a_users_jit(platform, name, k):
    x = np.float32(DATA[name])
    expected = best(cdist(x, x[:100], "sqeuclidean"), k)
    np.testing.assert_array_equal(traced(x, x[:100], k), expected)


@pytest.mark.parametrize("where", ["cpu", "gpu", "tpu"])
@pytest.mark.parametrize("n_codes", [pytest.param(5, marks=pytest.mark.slow), 60])
@pytest.mark.parametrize("metric", ["euclidean", "dot"])
def test_calls_too_close_for_float32(rng, where, n_codes, metric):
    """Codes that hold the same values in other orders are all level with a row of equal values."""
    codes = np.float32([rng.permutation(np.sqrt(np.arange(1, 25))) for _ in range(n_codes)])
    x = np.float32(1e-3 + 1e-8 * rng.normal(size=(700, 24)))
    wide = cdist(x, codes, "sqeuclidean") if metric == "euclidean" else -(x * np.ones(1)) @ codes.T
    narrow = np.sum((x[:, None] - codes) ** 2, axis=2) if metric == "euclidean" else -x @ codes.T
    clear = np.diff(np.sort(wide, axis=1)[:, :3]).min(axis=1) > 1e-12 * np.abs(wide).max()
    assert clear.mean() > 0.8 and (best(narrow, 1) != best(wide, 1)).any()
    with jaxvq.compiling_for(where):
        for k in 1, 2:
            found = traced(x, codes, k, metric=metric)
            np.testing.assert_array_equal(found[clear], best(wide, k)[clear])


def test_gaps_exclusions_and_vmap(platform, rng):
    x, codes = np.float32(rng.normal(size=(2, 300, 6))), np.float32(rng.normal(size=(40, 6)))
    excluded = rng.integers(45, size=(300, 20))
    x[0, ::3, 2] = np.nan
    table = np.nansum((x[:, :, None].astype(float) - codes) ** 2, axis=3)
    table[:, (excluded[:, :, None] == np.arange(40)).any(axis=1)] = np.inf
    found = jax.vmap(lambda x: backends.rank(x, codes, excluded, 1, True))(x)
    np.testing.assert_array_equal(found[..., 0], table.argmin(axis=2))


def test_short_rows_are_sorted_stably(platform, rng):
    keys, tags = np.float32(rng.integers(6, size=(200, 9))), np.tile(np.arange(9), (200, 1))
    keys[keys == 5] = np.inf
    found = sort_short(jnp.asarray(keys), jnp.asarray(tags))
    np.testing.assert_array_equal(found, [np.sort(keys), np.argsort(keys, kind="stable")])


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_scaling_to_near_one_is_by_an_exact_power_of_two(rng, dtype):
    exponents = np.arange(np.finfo(dtype).minexp + 1, np.finfo(dtype).maxexp - 2)
    sizes = np.ldexp(dtype(rng.uniform(0.5, 0.99, len(exponents))), exponents)
    with jax.enable_x64(True):
        np.testing.assert_array_equal(jax.jit(near_one)(sizes, sizes), np.frexp(sizes)[0])
        odd = dtype([0, np.inf, np.nan])
        np.testing.assert_array_equal(near_one(np.ones(3, dtype), jnp.asarray(odd)), 1)


@pytest.mark.parametrize(("width", "count"), [(7, 7), (257, 32), (900, 8), (70_001, 16), (300, 33)])
def test_the_few_lowest_are_those_of_sorting(platform, rng, width, count):
    table = np.float32(rng.integers(width // 2, size=(6, width)))
    table[1, 3:], table[2], table[3] = np.inf, np.arange(width, 0, -1), np.nan
    places, values = map(np.asarray, jax.jit(lambda table: few_lowest(table, count))(table))
    np.testing.assert_array_equal(values[:3], np.sort(table)[:3, :count])
    assert places.min() >= 0 and places.max() < width and not np.isfinite(values[3]).any()
    for row, own, value in zip(table, places, values, strict=True):
        own = own[np.isfinite(value)]
        assert len(set(own)) == len(own) and (row[own] == value[: len(own)]).all()


def on_tensor_cores(rows, codes):
    """Products at their worst: the smallest values flushed, and every sum cut towards zero."""
    least = float(jnp.finfo(rows.dtype).tiny)
    rows, codes = (np.asarray(a).astype(float) for a in (rows, codes))
    rows, codes = (np.where(np.abs(a) < least, 0, a) for a in (rows, codes))
    total = np.zeros((len(rows), len(codes)))
    for row, code in zip(rows.T, codes.T, strict=True):
        fraction, exponent = np.frexp(total + np.outer(row, code))
        total = np.ldexp(np.trunc(fraction * 2**24), exponent - 24)
    return total


@pytest.mark.parametrize("arithmetic", [Arithmetic.FLOAT16, Arithmetic.SPLIT])
@pytest.mark.parametrize("n_features", [1, 16, 600])
def test_the_rounding_bound_holds_and_is_not_idle(rng, arithmetic, n_features):
    # Values of one sign, just short of rounding up, make every error pull the same way.
    worst = 1 + 0.999 * {"FLOAT16": 2.0**-11, "SPLIT": 2.0**-8}[arithmetic.name]
    even = worst * np.ones((1, n_features))
    mixed = rng.normal(size=(60, n_features)) * 10.0 ** rng.integers(-9, 0, (60, 1))
    codes = np.float32(np.vstack([even, -even, mixed, -mixed]))
    x = np.float32(np.vstack([even, 30 * mixed, np.abs(mixed)]))
    screen = Screen.of(jnp.asarray(codes), arithmetic, products=False)
    operand, doubt = screen.enter(jnp.asarray(x))
    rough = np.float32(np.asarray(screen.bias) + on_tensor_cores(operand, screen.codes))

    unit, origin = 64 * float(screen.gain), np.asarray(screen.origin, float)
    near, centred = unit * (x - origin), unit * (codes - origin)
    true = np.sum(centred**2, axis=1) - 2 * near @ centred.T
    every = np.broadcast_to(np.arange(len(codes)), true.shape)
    allowed = np.asarray(screen.ceiling(doubt, every, jnp.zeros(true.shape)))
    # Whatever a rival's score lost, with what the code's own gained, stays within the allowance.
    error = (true - rough) + (rough - true).max(axis=1, keepdims=True)
    assert 0.2 < (error / allowed).max() < 1


@pytest.mark.parametrize(("rows", "n_codes"), [(1, 1), (33, 500), (40_000, 3), (5000, 70)])
def test_sums_need_no_scattered_additions(platform, rng, rows, n_codes):
    code = np.minimum(rng.geometric(0.1, rows) - 2, n_codes - 1)
    terms = np.float32(rng.normal(3, 1, (rows, 4)))
    terms[code < 0] = np.nan
    program = jax.jit(lambda terms, code: ops.sum_by_code(terms, code, n_codes))
    expected = [terms[code == own].sum(axis=0, dtype=float) for own in range(n_codes)]
    np.testing.assert_allclose(program(terms, code), expected, rtol=1e-6)
    assert "scatter" not in program.lower(terms, code).as_text()


@pytest.mark.parametrize("wide", [False, True])
def test_the_counted_level_is_that_of_sorting(platform, rng, wide):
    logits = rng.normal(size=(200, 90)) * 10.0 ** rng.integers(-6, 3, (200, 1))
    ordered = -np.sort(logits.max(axis=1, keepdims=True) - logits)
    expected = ((ordered.cumsum(axis=1) - 1) / np.arange(1, 91)).max(axis=1)
    with jax.enable_x64(wide):
        level = jax.jit(lambda a: ops.simplex_level(a))(rng.permuted(ordered, axis=1))
    np.testing.assert_allclose(level[:, 0], expected, atol=1e-14 if wide else 2e-7)


@pytest.mark.parametrize("where", ["cpu", "gpu"])
def test_cosine_and_whole_numbers_lose_no_digits_under_jit(rng, where):
    x = np.float32(rng.normal(1e6, 1, (240, 8)))
    unit = x / np.linalg.norm(x.astype(float), axis=1, keepdims=True)
    with jaxvq.compiling_for(where):
        found = traced(x[:200], x[200:], metric="cosine")
        assert traced(np.int32([[2**24 + 1]]), np.int32([[2**24], [2**24 + 1]])) == 1
    np.testing.assert_array_equal(found, best(cdist(unit[:200], unit[200:], "sqeuclidean"), 1))


def test_eager_searches_compile_once_and_work_without_jit(platform, compilations):
    x = jnp.asarray(DATA["wide"][:50])
    first = ops.search(x, x[:9])[0]
    compilations.clear()
    np.testing.assert_array_equal(ops.search(x, x[:9])[0], first)
    assert not compilations
    with jax.disable_jit():
        np.testing.assert_array_equal(ops.search(x, x[:9])[0], first)
