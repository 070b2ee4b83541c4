import os
import shutil
import subprocess
from pathlib import Path

import jax
import numpy as np
import pytest
from scipy.spatial.distance import cdist

import jaxvq
from benchmarks import datasets
from benchmarks.accuracy import awkward_data
from jaxvq import hard
from jaxvq._core import Source, chunks, devices, kernel, xla_search
from jaxvq._core import source as source_module
from jaxvq._core.kernel import loading

HERE = Path(__file__).parent
needs_kernel = pytest.mark.skipif(not kernel.in_use(), reason="the CPU kernel is not in use")


@pytest.mark.skipif("JAXVQ_EXPECT_KERNEL" not in os.environ, reason="a compiler is optional")
def test_the_kernel_loaded():
    assert jaxvq.search_backend() in loading.BUILDS.values()


@pytest.fixture(params=loading.BUILDS)
def build(request, monkeypatch):
    """Each build that this processor runs."""
    if not kernel.in_use() or request.param > loading.library("baseline").jaxvq_widest():
        pytest.skip("this machine does not run the build")
    name = loading.BUILDS[request.param]
    if name != kernel.build():
        loading.register(loading.library(name), name)
        monkeypatch.setattr(loading, "build", lambda: name)


def test_every_build_agrees_with_xla(build, rng):
    cases = [*awkward_data(700).values(), datasets.patches(700), datasets.patches(700, 13)]
    with jax.enable_x64(True):
        for x, k in zip(cases, [1, 2, 3, 1, 9, 1, 2], strict=True):
            x = x.astype(np.result_type(x, np.float32))
            codes, excluded = x[:300], rng.integers(310, size=(700, 4), dtype=np.int32)
            ours = kernel.search(x, codes, k, order=kernel.group(codes), excluded=excluded)[0]
            theirs = jax.jit(xla_search.rank, static_argnums=(3, 4))(x, codes, excluded, k, False)
            np.testing.assert_array_equal(ours, theirs)


@pytest.mark.parametrize("seed", range(6))
def test_remembered_bounds_never_hide_a_winner(build, seed):
    """Codes creep, leap and collide, on a coarse grid that makes ties."""
    rng = np.random.default_rng(seed)
    d, scale = [2, 40][seed % 2], 2.0 ** rng.integers(-20, 20)
    x = np.float32(scale * (rng.normal(size=(600, 2)) @ rng.normal(size=(2, d)) * 9).round() / 8)
    codes = x[:200].copy()
    memory, step = (
        kernel.Memory(kernel.group(codes)),
        jax.jit(lambda *a: kernel.sum_cells(*a, False)),
    )
    for _ in range(12):
        winner, _, sums, memory = step(x, np.ones(600, np.float32), codes, None, memory)
        np.testing.assert_array_equal(winner, cdist(x, codes, "sqeuclidean").argmin(axis=1))
        np.testing.assert_array_equal(sums[0], np.bincount(winner, minlength=200))
        codes = codes + np.float32(scale * rng.integers(-1, 2, codes.shape) / 64)
        codes[rng.integers(200, size=2)] = x[rng.integers(600)]


@needs_kernel
@pytest.mark.parametrize("side, colour", [(8, False), (3, True), (1, True)])
def test_memory_and_streaming_change_no_bit_and_xla_agrees(monkeypatch, rng, side, colour):
    monkeypatch.setattr(chunks, "kernel_rows", lambda *_: 512)
    x = datasets.patches(9000, side, colour)
    x = x + rng.random(x.shape) / 255

    def fit():
        return np.append(*hard.train_batch(hard.KMeansRule(), x[:160], x, max_iter=8)[:2])

    expected = fit()
    monkeypatch.setattr(source_module, "_MEMORY_BYTES", 0)
    monkeypatch.setattr(devices, "_CPU_MEMORY", 0)
    np.testing.assert_array_equal(fit(), expected)
    monkeypatch.setattr(kernel, "in_use", lambda: False)
    np.testing.assert_allclose(fit(), expected, atol=1e-12)


@needs_kernel
def test_memory_stays_under_its_cap(monkeypatch, rng):
    monkeypatch.setattr(source_module, "_MEMORY_BYTES", 2**27)
    source = Source.of(rng.random((600_000, 2), np.float32))
    hard.train_batch(hard.KMeansRule(), source.rows[:700], source, max_iter=2)
    kept = sum(a.nbytes for a in jax.tree.leaves(source.for_kernel.memories))
    assert 2**26 < kept <= 2**27


@pytest.mark.skipif(not shutil.which("c++"), reason="no C++ compiler")
@pytest.mark.parametrize("target", ["-march=native", "-DJAXVQ_PORTABLE_LANES=16"])
def test_awkward_shapes_under_the_sanitisers(tmp_path, target):
    flags = "-std=c++17 -O1 -Wno-psabi -fsanitize=address,undefined -fno-sanitize-recover=all"
    headers = HERE.parents[1] / "jaxvq" / "_core" / "kernel"
    command = ["c++", *flags.split(), target, f"-I{headers}", HERE / "awkward_shapes.cc"]
    subprocess.run([*command, "-o", tmp_path / "check"], check=True)
    subprocess.run(tmp_path / "check", check=True, env={"ASAN_OPTIONS": "detect_leaks=0"})
