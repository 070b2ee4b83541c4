"""The Hopper kernel on a card, or in Pallas's interpreter, which shows only its logic."""

import functools
import os

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.experimental.pallas import mosaic_gpu as plgpu

from jaxvq._core.ops import gpu
from jaxvq._core.ops.gpu.hopper import leaders


@pytest.fixture
def kernel():
    if jax.default_backend() == "gpu" and gpu.kernel_for(1):
        return jax.jit(leaders, static_argnums=(3, 4))
    # The launch and each of three warpgroups can block one of XLA's threads. With fewer, it hangs.
    threads = int(os.environ.get("PJRT_NPROC", 0))
    if threads < 4 or jax.__version_info__ < (0, 12) or not hasattr(plgpu, "InterpretGPUParams"):
        assert not os.environ.get("JAXVQ_EXPECT_INTERPRETER")
        pytest.skip("The interpreter needs JAX 0.12 and PJRT_NPROC=4 or more: run `make h100`.")
    checks = plgpu.InterpretGPUParams(
        detect_races=True, on_race="raise", out_of_bounds_reads="raise", uninitialized_memory="nan"
    )
    return jax.jit(functools.partial(leaders, interpret=checks), static_argnums=(3, 4))


@pytest.fixture
def search(kernel):
    def two_lowest(*given):
        code, score = kernel(*given, 1)
        return code[:, 0], score[:, 0], score[:, 1]

    return two_lowest


def normal(rng, n, d, k):
    rows, codes = rng.normal(size=(n, d)), rng.normal(size=(k, d))
    return rows.astype(np.float16), codes.astype(np.float16), rng.normal(size=k).astype(np.float32)


def whole(rng, n, d, k):
    """Small whole numbers, whose scores are exact in float32 and often tie."""
    return tuple(np.rint(array) for array in normal(rng, n, d, k))


def brute_force(rows, codes, bias):
    scores = bias + rows.astype(np.float64) @ codes.astype(np.float64).T
    ordered = np.sort(np.pad(scores, ((0, 0), (0, 1)), constant_values=np.inf), axis=1)
    return scores, ordered[:, 0], ordered[:, 1]


def assert_exact(found, *given):
    scores, *expected = brute_force(*given)
    for actual, wanted in zip(found, (scores.argmin(axis=1), *expected), strict=True):
        np.testing.assert_array_equal(actual, wanted)


@pytest.mark.parametrize(
    ("n", "d", "k"),
    [
        (1, 1, 2),
        (257, 17, 129),  # one past a block, a product and a tile
        (70, 34, 900),  # more tiles than slots
        (256, 128, 256),  # no padding
        (130, 200, 300),  # the most features that stay in shared memory
        (300, 257, 260),  # the fewest that do not
        (3, 4100, 130),
    ],
)
def test_it_finds_the_two_lowest_scores(search, rng, n, d, k):
    rows, codes, bias = given = normal(rng, n, d, k)
    index, lowest, runner_up = found = search(*given)
    assert [array.dtype for array in found] == [np.int32, np.float32, np.float32]

    scores, *expected = brute_force(*given)
    size = np.abs(bias).max() + (np.abs(rows).astype(np.float64) @ np.abs(codes).T).max()
    tolerance = size * 2.0**-21
    np.testing.assert_allclose([lowest, runner_up], expected, rtol=0, atol=tolerance)
    np.testing.assert_allclose(scores[np.arange(n), index], lowest, rtol=0, atol=tolerance)


@pytest.mark.parametrize("shift", [-1e6, 0, 1e6])
def test_ties_go_to_the_first_code_and_padding_never_wins(search, rng, shift):
    rows, codes, bias = whole(rng, 200, 3, 300)
    rows[0], bias = 0, bias - bias.min() + np.float32(shift)
    _, lowest, runner_up = found = search(rows, codes, bias)
    assert_exact(found, rows, codes, bias)
    assert 0 < np.mean(lowest == runner_up) < 1


@pytest.mark.parametrize("handicap", [0, 0.5, -0.5])
def test_the_runner_up_is_found_wherever_it_lies(search, handicap):
    """Each row likes one pair of codes: in the same lane, span or tile, or not."""
    first, second = np.triu_indices(22, 1)
    places = np.array([0, 1, 2, 7, 8, 9, 31, 32, 56, 63, 64, 65, 72, 127, 128, 129, 136, 192, 255])
    places = np.append(places, [256, 264, 299])
    rows, codes = np.zeros((len(first), 22), np.float16), np.zeros((300, 22), np.float16)
    rows[np.arange(len(rows)), first], rows[np.arange(len(rows)), second] = -2, -2 + handicap
    codes[places] = np.eye(22)
    given = rows, codes, np.ones(300, np.float32)
    assert_exact(search(*given), *given)


def test_operands_may_be_bfloat16(search, rng):
    rows, codes, bias = whole(rng, 200, 102, 300)
    assert_exact(search(*(jnp.bfloat16(a) for a in (rows, codes)), bias), rows, codes, bias)


def test_duplicate_codes_tie(search, rng):
    rows, codes, bias = whole(rng, 200, 3, 150)
    given = rows, np.tile(codes, (2, 1)), np.tile(bias, 2)
    _, lowest, runner_up = found = search(*given)
    assert_exact(found, *given)
    np.testing.assert_array_equal(lowest, runner_up)


def test_one_code_has_no_runner_up(search, rng):
    given = whole(rng, 5, 3, 1)
    assert_exact(search(*given), *given)


def test_the_largest_scores_still_beat_the_padding(search, rng):
    rows, codes, _ = whole(rng, 200, 3, 300)
    largest = np.finfo(np.float32).max
    index, *scores = search(rows, codes, np.full(300, largest))
    assert np.all(index == 0) and np.all(np.asarray(scores) == largest)


@pytest.mark.filterwarnings("ignore:invalid value")
def test_values_that_are_not_finite_name_a_real_code_or_none(search, rng):
    rows, codes, bias = whole(rng, 200, 3, 300)
    rows[:3, 0] = np.nan, np.inf, -np.inf
    found = search(rows, codes, bias)
    assert_exact([array[3:] for array in found], rows[3:], codes, bias)
    for index in found[0], *(search(rows, codes, bias + bad)[0] for bad in (np.nan, np.inf)):
        assert np.all((-1 <= index) & (index < 300))


@pytest.mark.parametrize(
    ("n", "d", "k", "count"),
    [(130, 3, 300, 2), (70, 128, 700, 7), (20, 384, 260, 16), (9, 513, 130, 32), (5, 3, 7, 7)],
)
def test_several_leaders_are_those_of_sorting_up_to_any_that_it_missed(kernel, rng, n, d, k, count):
    given = whole(rng, n, d, k)
    code, score = map(np.asarray, kernel(*given, count))
    scores = np.pad(brute_force(*given)[0], ((0, 0), (0, 1)), constant_values=np.inf)
    order = np.argsort(scores, axis=1, kind="stable")[:, : count + 1]
    is_whole = (code == order[:, :count]).all(axis=1)
    assert is_whole.mean() >= (1 if count == 2 else 0.85)
    np.testing.assert_array_equal(score[is_whole], np.take_along_axis(scores, order, 1)[is_whole])
    for place in range(count):  # no code that is yet to come has a lower score
        scores[np.arange(n), code[:, place]] = np.inf
        assert (score[:, place + 1] <= scores.min(axis=1)).all()


def test_the_spare_codes_are_the_best_of_their_lanes(kernel, rng):
    given = whole(rng, 100, 40, 300)
    code, score = map(np.asarray, kernel(*given, 1, 2))
    scores = brute_force(*given)[0]
    for place in range(3):
        assert (score[:, place] <= scores.min(axis=1)).all()
        is_next = code[:, place] == scores.argmin(axis=1)
        assert is_next.mean() >= (1, 0.75, 0.5)[place]
        scores[np.arange(100), code[:, place]] = np.inf
    assert (score[:, 3] <= scores.min(axis=1)).all() and len({*(code[0] % 8)}) == 3


@pytest.mark.parametrize("count", [1, 2])
@pytest.mark.parametrize("form", gpu._TRIAL_FORMS)
def test_it_passes_its_own_trial(kernel, monkeypatch, count, form):
    monkeypatch.setattr("jaxvq._core.ops.gpu.hopper.leaders", kernel)
    gpu._try(count, *form)  # which raises an error for a wrong answer


def test_a_leader_that_a_full_lane_lost_shows_in_the_scores(kernel):
    bias = np.full(300, np.inf, np.float32)
    bias[3::8][:5], bias[0] = [5, 1, 4, 2, 3], 9
    code, score = kernel(np.ones((1, 3), np.float16), np.zeros((300, 3), np.float16), bias, 6)
    assert code.tolist() == [[11, 27, 35, 0, -1, -1]] and score.tolist() == [[1, 2, 3, 4, 4, 4, 4]]


@pytest.mark.parametrize("axes", [(0, 0, 0), (None, 0, 0), (0, None, None)])
def test_vmap(search, rng, axes):
    problems = [whole(rng, 20, 3, 130) for _ in range(2)]
    stacks = [np.stack(arrays) for arrays in zip(*problems, strict=True)]
    given = [stack[0] if axis is None else stack for stack, axis in zip(stacks, axes, strict=True)]
    found = jax.vmap(search, axes)(*given)
    for i in range(2):
        one = [x if axis is None else x[i] for x, axis in zip(given, axes, strict=True)]
        assert_exact([array[i] for array in found], *one)


@pytest.mark.lowers_gpu_kernel
@pytest.mark.parametrize("x64", [False, True])
@pytest.mark.parametrize(
    ("batch", "n", "d", "k"), [((), 2**20, 128, 4096), ((), 1, 65_536, 1), ((3,), 1000, 5, 2**23)]
)
def test_it_exports_for_cuda(batch, n, d, k, x64):
    search = functools.partial(leaders, count=1)
    shapes = (*batch, n, d), (*batch, k, d), (*batch, k)
    given = map(jax.ShapeDtypeStruct, shapes, (jnp.float16, jnp.float16, jnp.float32))
    with jax.enable_x64(x64):
        exported = jax.export.export(
            jax.jit(jax.vmap(search) if batch else search),
            platforms=["cuda"],
            disabled_checks=[jax.export.DisabledSafetyCheck.custom_call("mosaic_gpu_v2")],
        )(*given)
    assert "mosaic_gpu" in exported.mlir_module()
    assert [result.shape for result in exported.out_avals] == [(*batch, n, 1), (*batch, n, 2)]
