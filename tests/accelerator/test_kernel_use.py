"""When the GPU's kernel is used, and the work round it. Its twin in XLA stands in for it."""

import functools
import re
import warnings

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.spatial.distance import cdist

import jaxvq
from benchmarks.accuracy import awkward_data
from benchmarks.gpu_programs import floats
from jaxvq._core.ops import gpu, xla
from jaxvq._core.ops.gpu import hopper
from jaxvq._core.ops.xla import leaders

RNG = np.random.default_rng(0)
DATA = {name: x for name, x in awkward_data(1500).items() if x.dtype != np.float64} | {
    "ties": RNG.integers(-2, 3, (1500, 5)),
    "middling": RNG.normal(size=(1500, 64)),
    "heavy tails": RNG.lognormal(0, 4, (1500, 6)),
}


def forgetful(rows, codes, bias, count, spare):
    """As the kernel may, it loses the third leader of some rows."""
    code, score = leaders.leaders(rows, codes, bias, count + 1, spare)
    loses = (jnp.arange(len(rows))[:, None] % 7 == 0) & (jnp.arange(score.shape[1] - 1) >= 2)
    return (
        jnp.where(loses[:, :-1], code[:, 1:], code[:, :-1]),
        jnp.where(loses, score[:, 2:3], score[:, :-1]),
    )


@pytest.fixture
def at_any_size(monkeypatch):
    monkeypatch.setattr(leaders, "LEAST_KERNEL_ROWS", 0)
    monkeypatch.setattr(leaders, "_LEAST_SCORES", 0)
    with jaxvq.compiling_for("gpu"):
        yield


@pytest.mark.parametrize(("name", "k"), [*((name, 1) for name in DATA), ("middling", 4)])
def test_the_winners_are_those_of_float64(at_any_size, name, k):
    x = np.float32(DATA[name])
    x[-1] *= 1e4  # too far out for float16
    found = xla.rank(x, x[:100], None, k, kernel_for=lambda _: forgetful)
    expected = np.argsort(cdist(x, x[:100], "sqeuclidean"), axis=1, kind="stable")
    np.testing.assert_array_equal(found, expected[:, :k])


@pytest.mark.parametrize(("reach", "pooled"), [(1.0, True), (16.6, False)])
def test_the_leading_logits_are_those_of_float64_or_the_row_overflows(
    at_any_size, rng, reach, pooled
):
    x, weight, bias = (np.float32(rng.normal(size=shape)) for shape in [(500, 40), (300, 40), 300])
    weight *= 0.1 if pooled else 3
    settings = {"width": 8, "reach": reach, "pooled": pooled, "kernel_for": lambda _: forgetful}
    code, height = map(np.asarray, xla.leading_logits(x, weight, bias, **settings))
    logits = np.float64(x) @ weight.T + bias
    falling = -np.sort(-logits)
    levels = (falling.cumsum(axis=1) - reach) / np.arange(1, 301)
    expected = np.maximum(logits - (levels.max(axis=1) if pooled else levels[:, 0])[:, None], 0)
    found = np.zeros((500, 301))
    np.put_along_axis(found, code, height, axis=1)
    is_listed, count = code[:, 0] >= 0, np.count_nonzero(expected, axis=1)
    np.testing.assert_allclose(found[is_listed, :-1], expected[is_listed], atol=4e-7 * logits.max())
    is_due = count <= np.where(np.arange(500) % 7, 8, 2)
    assert (is_listed == is_due).mean() > 0.99 and 0.3 < is_due.mean() < 0.99


def launches(function, *shapes):
    """The rows that each call of the kernel is given."""
    text = jax.jit(function).trace(*shapes).lower(lowering_platforms=("cuda",)).as_text()
    calls = re.findall(r"@mosaic_gpu.* : \(tensor<([\dx]+)x\d+xb?f16>", text)
    return [tuple(map(int, call.split("x"))) for call in calls]


@pytest.mark.lowers_gpu_kernel
@pytest.mark.parametrize("batch", [(70_000,), (100, 700)])
def test_vmap_over_rows_makes_one_launch(monkeypatch, batch):
    monkeypatch.setenv("JAXVQ_KERNEL", "hopper")

    def search(x, codes):
        one = functools.partial(jaxvq.nearest, codebook=codes)
        return functools.reduce(lambda f, _: jax.vmap(f), batch, one)(x)

    assert max(launches(search, floats(*batch, 1, 64), floats(512, 64))) == (70_144,)


@pytest.mark.lowers_gpu_kernel
def test_vmap_over_codebooks_never_reaches_the_grid(monkeypatch):
    monkeypatch.setenv("JAXVQ_KERNEL", "hopper")
    search = jax.vmap(jaxvq.nearest)
    assert not launches(search, floats(70_000, 1, 64), floats(70_000, 16, 64))
    assert set(launches(search, floats(70_000, 4096, 64), floats(70_000, 512, 64))) == {(4096,)}


@pytest.fixture
def card(monkeypatch):
    monkeypatch.delenv("JAXVQ_KERNEL", raising=False)
    monkeypatch.setattr(gpu, "gpu_capabilities", lambda: {"9.0"})
    monkeypatch.setattr(gpu, "_has_hopper", lambda: gpu.gpu_capabilities() == {"9.0"})
    monkeypatch.setattr(gpu, "_solves", functools.cache(gpu._solves.__wrapped__))
    with jaxvq.compiling_for("gpu"):
        yield


def broken(*_):
    raise NotImplementedError("no such instruction")


def off_by_one(*given):
    code, score = leaders.leaders(*given)
    return code.at[-1].add(1), score


@pytest.mark.parametrize(("kernel", "why"), [(broken, "no such"), (off_by_one, "wrong answers")])
def test_a_kernel_that_fails_its_trial_warns_once_and_is_left_out(
    card, monkeypatch, rng, kernel, why
):
    monkeypatch.setattr(hopper, "leaders", kernel)
    x = np.float32(rng.normal(size=(5000, 8)))
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        found = jax.jit(lambda x: jaxvq.nearest(x, x[:500])[0])(x)
        assert jaxvq.search_backend() == "xla"
    assert len(caught) == 1 and why in str(caught[0].message)
    np.testing.assert_array_equal(found, cdist(x, x[:500]).argmin(axis=1))


def test_a_sound_kernel_finds_more_than_winners_only_when_asked(card, monkeypatch):
    monkeypatch.setattr(hopper, "leaders", leaders.leaders)
    assert jaxvq.search_backend() == "hopper" and gpu.kernel_for(16) is None
    monkeypatch.setenv("JAXVQ_KERNEL", "hopper")
    assert gpu.kernel_for(16) is leaders.leaders
    monkeypatch.setenv("JAXVQ_KERNEL", "0")
    assert jaxvq.search_backend() == "xla"


def test_another_card_never_gets_the_kernel(card, monkeypatch):
    monkeypatch.setattr(gpu, "gpu_capabilities", lambda: {"8.0"})
    monkeypatch.setenv("JAXVQ_KERNEL", "hopper")
    assert jaxvq.search_backend() == "xla"
