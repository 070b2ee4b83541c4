import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.stats
from scipy.spatial.distance import cdist
from sklearn.cluster import kmeans_plusplus

from jaxvq import hard
from jaxvq._core.data import Dataset, Frame, batcher, choose_rows
from jaxvq._core.fit import Farthest, Report, repeat, sum_tables
from jaxvq._core.ops import Draws, cpu, devices, to_host


def summarise(centre, chunk):
    error = jnp.sum((chunk.x - centre) ** 2, axis=1)
    return chunk.weight @ chunk.x, chunk.weight.sum(), Farthest.of(chunk, error, jnp.zeros(1))


def find_mean(x, weight):
    dataset = Dataset.of(x, weight)

    def step(centre, *_):
        total, count, farthest = sum_tables(summarise, centre, dataset, 1)
        mean = total / count
        return mean, Report(farthest.rows[:3].reshape(1, -1), jnp.allclose(mean, centre))

    with dataset.computing():
        options = {"name": "mean", "identity": tuple, "may_converge": True}
        return to_host(repeat(step, np.zeros(3), dataset, 9, **options))


@pytest.mark.parametrize("way", ["resident", "streamed", "in jax", "traced"])
def test_windows_and_chunks_merge_to_the_whole(rng, monkeypatch, way):
    monkeypatch.setattr(cpu, "chunk_rows", lambda *_: 1024)
    monkeypatch.setattr(devices, "_CPU_MEMORY", 0 if way == "streamed" else 2**29)
    x, weight = rng.normal(size=(1700, 3)), rng.integers(3, size=1700)
    with jax.enable_x64(True):
        find = jax.jit(find_mean) if way == "traced" else find_mean
        outcome = to_host(find(jnp.asarray(x) if way == "in jax" else x, weight))
    mean = np.average(x, axis=0, weights=weight)
    np.testing.assert_allclose(outcome.state, mean, rtol=1e-12)
    assert outcome.converged and np.isfinite(outcome.figures[:, 0]).sum() == 2
    error = np.sum((x - mean) ** 2, axis=1) * (weight > 0)
    np.testing.assert_array_equal(outcome.figures[1], x[np.argsort(-error)[:3]].ravel())


@pytest.mark.parametrize("memory", [2**29, 0])
def test_batches_hold_the_chosen_rows(rng, key, monkeypatch, memory):
    monkeypatch.setattr(devices, "_CPU_MEMORY", memory)
    x = rng.normal(size=(50, 2)).astype(np.float32)
    dataset = Dataset.of(x, np.arange(50) % 2)
    index = choose_rows(dataset, Draws.of(key), 4, 7)
    assert (index % 2 == 1).all()
    np.testing.assert_array_equal(batcher(dataset, None)(index).rows(), x[index])


@pytest.mark.parametrize("seed", range(3))
def test_draws_are_uniform_independent_and_the_same_under_a_trace(seed):
    def draw(key):
        draws = Draws.of(key)
        return draws.fork(0).integers(20, 40_000), draws.fork(1).integers(20, 40_000)

    first, second = draw(key := jax.random.key(seed))
    np.testing.assert_array_equal(jax.jit(draw)(key), [first, second])
    for pairs in 20 * first + second, 20 * first[::2] + first[1::2]:
        assert scipy.stats.chisquare(np.bincount(pairs)).pvalue > 1e-3
    assert scipy.stats.kstest(Draws.of(key).fractions(9000), "uniform").pvalue > 1e-3


@pytest.mark.parametrize("n", [1, 2, 7, 1000])
def test_shuffles_are_permutations_that_favour_no_place(key, n):
    orders = Draws.of(key).shuffled(n, 0, 2000 * n).reshape(-1, n)
    assert (Draws.of(key).shuffled(n, 1234, 50) == orders.ravel()[1234:1284]).all()
    assert (np.sort(orders, axis=1) == np.arange(n)).all()
    if n > 2:
        for place in orders[:, 0], (orders[:, 0] - orders[:, 1] - 1) % n:
            assert scipy.stats.chisquare(np.bincount(place)).pvalue > 1e-3


def test_frame_keeps_float64_digits():
    frame = Frame(np.array([1.7e9 + 0.123456]), 0.25)
    x = np.array([[1.7e9 + 0.623456]])
    np.testing.assert_allclose(frame.enter(x, np.float32), [[2.0]], rtol=1e-6)
    np.testing.assert_allclose(frame.leave(np.float32([[2]])), x, rtol=1e-15)


@pytest.mark.parametrize("traced", [False, True])
@pytest.mark.parametrize("rows", [500, 50_000])
def test_seeds_find_a_small_far_group_and_skip_weightless_rows(rng, key, rows, traced):
    x = np.float32(rng.normal(size=(rows, 2)))
    x[7] += 1e4
    x[8] -= 1e6

    def seed(x):
        return hard.kmeans_plus_plus(x, 6, key=key, sample_weight=np.arange(rows) != 8)

    distances = cdist((jax.jit(seed) if traced else seed)(x), x)
    seeds = distances.argmin(axis=1)
    assert (
        not distances.min(axis=1).any() and 7 in seeds and 8 not in seeds and len(set(seeds)) == 6
    )


def test_seeds_are_as_good_as_scikit_learns(digits):
    def cost(seeds):
        return cdist(digits, seeds, "sqeuclidean").min(axis=1).mean()

    ours = [cost(hard.kmeans_plus_plus(digits, 32, key=jax.random.key(s))) for s in range(10)]
    theirs = [cost(kmeans_plusplus(digits, 32, random_state=s)[0]) for s in range(10)]
    assert np.mean(ours) < 1.02 * np.mean(theirs)
