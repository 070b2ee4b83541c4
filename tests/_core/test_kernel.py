import ctypes
import functools
import os
import shutil
import subprocess
from pathlib import Path

import jax
import numpy as np
import pytest
import scipy.sparse
from scipy.spatial.distance import cdist

import jaxvq
from benchmarks import datasets
from benchmarks.accuracy import awkward_data
from jaxvq import hard
from jaxvq._core.data import Dataset
from jaxvq._core.fit import sweeps
from jaxvq._core.ops import Chunk, cpu, devices, halves_of, programs, squared_distances, xla
from jaxvq._core.ops.cpu import coding, direct, loading
from jaxvq._core.ops.lists import Product, spread_out

HERE = Path(__file__).parent
needs_kernel = pytest.mark.skipif(
    jaxvq.search_backend() == "xla", reason="the CPU kernel is not in use"
)


@pytest.mark.skipif("JAXVQ_EXPECT_KERNEL" not in os.environ, reason="a compiler is optional")
def test_the_kernel_loaded():
    assert jaxvq.search_backend() in loading.BUILDS.values()


@pytest.fixture(params=loading.BUILDS)
def build(request, use_build):
    use_build(request.param)


def test_every_build_agrees_with_xla(build, rng):
    cases = [*awkward_data(2100).values(), datasets.patches(2100), datasets.patches(2100, 13)]
    with jax.enable_x64(True):
        for x, k in zip(cases, [1, 2, 3, 1, 9, 1, 2], strict=True):
            x = x.astype(np.result_type(x, np.float32))
            codes, excluded = x[:300], rng.integers(310, size=(2100, 4), dtype=np.int32)
            ours = cpu.rank(x, codes, excluded, k, False)
            theirs = jax.jit(xla.rank, static_argnums=(3, 4))(x, codes, excluded, k, False)
            np.testing.assert_array_equal(ours, theirs)


@pytest.mark.parametrize("k", [1, 2, 30])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_wide_rows_get_their_true_winners_from_a_coarse_screen(build, rng, dtype, k):
    """Eight bits cannot part the near twins, nor hold the small values of a row with a spike."""
    codes = dtype(rng.normal(size=(1200, 131)) + 50)
    codes[600:] = codes[:600] + dtype(1e-3 * rng.integers(-1, 2, (600, 131)))
    x = dtype(codes[rng.integers(1200, size=300)] + rng.normal(size=(300, 131)) / 2)
    x[1::7, 5] += 300
    expected = np.argsort(cdist(x, codes, "sqeuclidean"), axis=1, kind="stable")[:, :k]
    np.testing.assert_array_equal(cpu.nearest(Chunk(x, None), codes, k, None)[0], expected)


@pytest.mark.parametrize("d", [2, 45])
def test_every_builds_halves_agree_with_xla(build, rng, d):
    x, codes, axes = (np.float32(rng.integers(-9, 9, (n, d))) for n in (9000, 11, 11))
    x[rng.random(x.shape) < 0.1] = np.nan
    chunk, code = Chunk(x, np.float32(rng.integers(3, size=9000)), True), rng.integers(-1, 10, 9000)
    found = cpu.sum_halves(chunk, code, codes, axes)
    for ours, theirs in zip(found, halves_of(chunk, code, codes, axes), strict=True):
        np.testing.assert_array_equal(ours, theirs)


@pytest.mark.parametrize("seed", range(6))
def test_remembered_bounds_never_hide_a_winner(build, seed):
    """Codes creep, leap and collide, on a coarse grid that makes ties."""
    rng = np.random.default_rng(seed)
    d, scale = [2, 40][seed % 2], 2.0 ** rng.integers(-20, 20)
    x = np.float32(scale * (rng.normal(size=(600, 2)) @ rng.normal(size=(2, d)) * 9).round() / 8)
    codes = x[:200].copy()
    chunk, notes = Chunk(x, np.ones(600, np.float32)), cpu.Notes()
    step = jax.jit(lambda codes, notes: cpu.sum_cells(chunk, codes, notes))
    for _ in range(12):
        sums, _, notes = step(codes, notes)
        winner = notes.winner[:, 0]
        np.testing.assert_array_equal(winner, cdist(x, codes, "sqeuclidean").argmin(axis=1))
        np.testing.assert_array_equal(sums[0], np.bincount(winner, minlength=200))
        codes = codes + np.float32(scale * rng.integers(-1, 2, codes.shape) / 64)
        codes[rng.integers(200, size=2)] = x[rng.integers(600)]


@needs_kernel
@pytest.mark.parametrize(
    "side, colour, jitter, n_codes",
    [(8, False, 0, 150), (8, False, 1, 160), (3, True, 1, 160), (1, True, 1, 160)],
)
def test_notes_and_streaming_change_no_bit_and_xla_agrees(
    monkeypatch, rng, side, colour, jitter, n_codes
):
    monkeypatch.setattr(cpu, "chunk_rows", lambda *_: 512)
    x = datasets.patches(9000, side, colour)
    x = x + jitter * rng.random(x.shape) / 255

    def fit():
        return np.append(*hard.train_batch(hard.KMeansRule(), x[:n_codes], x, max_iter=8)[:2])

    expected = fit()
    monkeypatch.setattr(sweeps, "_NOTES_BYTES", 0)
    monkeypatch.setattr(devices, "_CPU_MEMORY", 0)
    np.testing.assert_array_equal(fit(), expected)
    monkeypatch.setattr(cpu, "build", lambda: None)
    programs._program.cache_clear()
    in_xla = fit()
    programs._program.cache_clear()
    np.testing.assert_allclose(in_xla, expected, atol=1e-12)


def test_every_builds_sparse_product_agrees_with_xla_and_scipy(build, rng):
    x, table = (
        scipy.sparse.random_array((700, 90), density=0.06, rng=rng).tocsr(),
        rng.random((90, 13)),
    )
    with jax.enable_x64(True):
        given = jax.device_put((x.data, x.indices, x.indptr[:-1], x.indptr[1:], table))
        for backend in cpu, xla:
            np.testing.assert_allclose(backend.sparse_product(*given), x @ table, atol=1e-14)


@pytest.mark.parametrize("pooled", [False, True])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_every_builds_leading_logits_agree_with_xla(build, rng, dtype, pooled):
    """Quarters add up exactly, so both must list the same codes. Some rows overflow."""
    x, weight, bias = (dtype(rng.integers(-4, 5, s) / 4) for s in [(203, 9), (77, 9), 77])
    settings = {"width": 6, "reach": 2.01 if pooled else 1.01, "pooled": pooled}
    with jax.enable_x64(True):
        ours, theirs = (
            jax.jit(lambda b=b: spread_out(*b.leading_logits(x, weight, bias, **settings), 77))()
            for b in (cpu, xla)
        )
    assert 0.02 < np.mean(~np.asarray(ours).any(axis=1)) < 0.9
    np.testing.assert_allclose(ours, theirs, atol=1e-6)


@pytest.mark.parametrize(("scale", "offset"), [(1, 0), (1, 30), (1e-25, 0), (1e22, 0)])
def test_sixteen_bits_hide_no_leading_logit(build, rng, scale, offset):
    """With an offset, the logits that fire differ by less than 16 bits can tell."""
    x, weight = rng.normal(size=(300, 41)), offset + rng.normal(size=(200, 41)) / (2 + offset)
    x, weight, bias = np.float32(scale * x), np.float32(weight / scale), np.zeros(200, "float32")
    x[7, 3] = np.nan
    lists = cpu.leading_logits(x, weight, bias, width=200, reach=1.0, pooled=True)
    ordered = -np.sort(-(logits := x.astype(float) @ weight.T), axis=1)
    level = ((ordered.cumsum(axis=1) - 1) / np.arange(1, 201)).max(axis=1, keepdims=True)
    expected = np.maximum(logits - level, 0)
    np.testing.assert_allclose(spread_out(*lists, 200), expected, atol=1e-5 + 5e-6 * offset)


@pytest.mark.parametrize(("n_codes", "d"), [(7, 3), (90, 37)])
def test_every_builds_listed_products_agree_with_xla_and_numpy(build, rng, n_codes, d):
    code = np.sort(rng.integers(-4, n_codes, (301, 5), np.int32).clip(-1))[:, ::-1]
    share, x, table = (np.float32(rng.normal(size=s)) for s in [(301, 5), (301, d), (n_codes, d)])
    slots = code[..., None] == np.arange(n_codes)
    whole = np.einsum("rs,rsy->ry", share.astype(float), slots)
    cases = [
        (Product.SHARE, x, table, np.einsum("ry,rsy->rs", x.astype(float) @ table.T, slots)),
        (Product.ROWS, share, table, whole @ table),
        (Product.TABLE, share, x, whole.T @ x),
        (Product.PAIRS, share, share, whole.T @ whole),
    ]
    for wanted, a, b, expected in cases:
        for backend in cpu, xla:
            product = functools.partial(backend.listed_product, wanted=wanted, n_codes=n_codes)
            np.testing.assert_allclose(jax.jit(product)(code, a, b), expected, atol=2e-4)


@needs_kernel
def test_notes_stay_under_their_cap(monkeypatch, rng):
    monkeypatch.setattr(sweeps, "_NOTES_BYTES", 2**27)
    dataset = Dataset.of(rng.random((600_000, 2), np.float32))
    hard.train_batch(hard.KMeansRule(), dataset.reader.rows[:700], dataset, max_iter=2)
    kept = sum(a.nbytes for a in jax.tree.leaves(dataset.placement.notes))
    assert 2**26 < kept <= 2**27


@pytest.mark.skipif(not shutil.which("c++"), reason="no C++ compiler")
@pytest.mark.parametrize(
    "source, target",
    [
        pytest.param("awkward_shapes.cc", "-march=native", marks=pytest.mark.slow),
        ("awkward_codes.cc", "-march=native"),
        pytest.param("awkward_shapes.cc", "-DJAXVQ_PORTABLE_LANES=16", marks=pytest.mark.slow),
        pytest.param("awkward_codes.cc", "-DJAXVQ_PORTABLE_LANES=16", marks=pytest.mark.slow),
        pytest.param(
            "awkward_codes.cc",
            "-march=haswell",
            marks=[
                pytest.mark.slow,
                pytest.mark.skipif(jaxvq.search_backend() != "avx512", reason="no wider than AVX2"),
            ],
        ),
    ],
)
def test_awkward_shapes_under_the_sanitisers(tmp_path, target, source):
    flags = "-std=c++17 -O1 -Wno-psabi -fsanitize=address,undefined -fno-sanitize-recover=all"
    headers = HERE.parents[1] / "jaxvq" / "_core" / "ops" / "cpu"
    command = ["c++", *flags.split(), target, f"-I{headers}", HERE / source]
    subprocess.run([*command, "-o", tmp_path / "check"], check=True)
    subprocess.run(tmp_path / "check", check=True, env={"ASAN_OPTIONS": "detect_leaks=0"})


@pytest.mark.skipif(not shutil.which("c++"), reason="no C++ compiler")
def test_the_structures_in_python_are_laid_out_as_the_kernels_are(tmp_path):
    mirrors = {
        "Problem<float>": direct._Search,
        "DistanceProblem<float>": direct._Distances,
        "HalfSums<float>": direct._Halves,
        "BeamProblem<float>": coding._Beam,
        "ScanProblem": coding._Scan,
        "PathProblem": coding._Path,
        "TermsProblem": coding._Terms,
    }
    included = "distances", "halves", "search", "beam", "scan", "viterbi", "terms"
    lines = [f'#include "{header}.h"' for header in included]
    for name, mirror in mirrors.items():
        lines.append(f"static_assert(sizeof({name}) == {ctypes.sizeof(mirror)});")
        for field, _ in mirror._fields_:
            offset = getattr(mirror, field).offset
            lines.append(f"static_assert(offsetof({name}, {field}) == {offset});")
    (source := tmp_path / "layout.cc").write_text("\n".join(lines))
    headers = HERE.parents[1] / "jaxvq" / "_core" / "ops" / "cpu"
    subprocess.run(
        ["c++", "-std=c++17", "-Wno-psabi", "-fsyntax-only", f"-I{headers}", source], check=True
    )


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(("n_points", "d"), [(1, 70), (3, 2), (37, 19)])
def test_every_builds_distance_table_agrees_with_xla_and_scipy(build, rng, dtype, n_points, d):
    x, points = (dtype(rng.normal(1e3, 1, (n, d))) for n in (9001, n_points))
    expected = cdist(x, points, "sqeuclidean")
    np.testing.assert_allclose(cpu.distances(x, points, by_point=True).T, expected, rtol=1e-5)
    np.testing.assert_allclose(cpu.distances(x, points, rooted=True) ** 2, expected, rtol=1e-5)
    with jax.enable_x64(True):
        np.testing.assert_allclose(squared_distances(x, points), expected, rtol=1e-5)


@pytest.mark.parametrize("d", [5, 48])
@pytest.mark.parametrize("place", [np.asarray, jax.numpy.asarray], ids=["direct", "in XLA"])
def test_the_screen_hides_no_winner_of_rows_with_gaps(build, rng, d, place):
    x = datasets.patches(3000, 4, colour=True)[:, :d] + np.float32(rng.random((3000, d)) / 255)
    codes, notes = x[:200].copy(), cpu.Notes()
    x[rng.random(x.shape) < 0.15] = np.nan
    for _ in range(4):
        chunk = Chunk(place(x), place(np.ones(3000, np.float32)), gaps=True)
        sums, _, notes = cpu.sum_cells(chunk, place(codes), notes)
        winner = np.nansum((x[:, None] - codes.astype(float)) ** 2, axis=2).argmin(axis=1)
        np.testing.assert_array_equal(notes.winner[:, 0], winner)
        np.testing.assert_array_equal(sums.present, (winner == np.c_[:200]) @ (1.0 * ~np.isnan(x)))
        codes = codes + np.float32(rng.normal(size=codes.shape) / 100)


@needs_kernel
def test_fitting_and_applying_kmeans_compiles_nothing(digits, compilations):
    jaxvq.KMeans(2).fit(digits)  # a key's first use compiles
    compilations.clear()
    for n_clusters in 3, 50:
        model = jaxvq.KMeans(n_clusters).fit(digits[n_clusters:]).partial_fit(digits[:99])
        model.predict(digits), model.transform(digits), model.score(digits)
    assert not compilations
