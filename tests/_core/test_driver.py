import jax.numpy as jnp
import numpy as np
import pytest

from jaxvq._core import AbstractLearner, Farthest, Frame, Report, Source, devices, drive, seed_rows


class Mean(AbstractLearner):
    def init(self, codebook):
        return codebook

    def summarise(self, state, chunk):
        error = jnp.sum((chunk.x - state) ** 2, axis=1)
        return chunk.weight @ chunk.x, chunk.weight.sum(), Farthest.of(chunk, error, jnp.zeros(1))

    def update(self, state, statistics):
        total, count, farthest = statistics
        mean = total[None] / count
        return mean, Report(jnp.allclose(mean, state), farthest.rows[:3])


@pytest.mark.parametrize("memory", [2**29, 0])
def test_chunks_merge_to_the_whole(rng, monkeypatch, memory):
    monkeypatch.setattr(devices, "_CPU_MEMORY", memory)
    x, weight = rng.normal(size=(1700, 3)), rng.integers(3, size=1700)
    source = Source.of(x, weight)
    assert source.chunk_rows < len(x)
    outcome = drive(Mean(), np.zeros((1, 3)), source, max_iter=9)
    mean = np.average(x, axis=0, weights=weight)
    np.testing.assert_allclose(outcome.state[0], mean, rtol=1e-12)
    assert outcome.converged and len(outcome.figures) == 2
    error = np.sum((x - mean) ** 2, axis=1) * (weight > 0)
    np.testing.assert_array_equal(outcome.figures[-1], x[np.argsort(-error)[:3]])


@pytest.mark.parametrize("memory", [2**29, 0])
def test_batches_hold_the_chosen_rows(rng, monkeypatch, memory):
    monkeypatch.setattr(devices, "_CPU_MEMORY", memory)
    x = rng.normal(size=(50, 2)).astype(np.float32)
    source = Source.of(x, np.arange(50) % 2)
    index = source.choose(rng, 4, 7)
    pool, order = source.batches(index)
    assert (index % 2 == 1).all()
    np.testing.assert_array_equal(pool[order], x[index])


def test_frame_keeps_float64_digits():
    frame = Frame(np.array([1.7e9 + 0.123456]), 0.25)
    x = np.array([[1.7e9 + 0.623456]])
    np.testing.assert_allclose(frame.enter(x, np.float32), [[2.0]], rtol=1e-6)
    np.testing.assert_allclose(frame.leave(np.float32([[2]])), x, rtol=1e-15)


@pytest.mark.parametrize("rows", [500, 50_000])
def test_seeds_find_a_small_far_group_and_skip_weightless_rows(rng, rows):
    x = rng.normal(size=(rows, 2))
    x[7] += 1e4
    x[8] -= 1e6
    seeds = seed_rows(Source.of(x, np.arange(rows) != 8), 6, rng)
    assert 7 in seeds and 8 not in seeds and len(set(seeds)) == 6


def test_seeds_are_as_good_as_scikit_learns(digits):
    from scipy.spatial.distance import cdist
    from sklearn.cluster import kmeans_plusplus

    def cost(seeds):
        return cdist(digits, digits[seeds], "sqeuclidean").min(axis=1).mean()

    ours = [cost(seed_rows(Source.of(digits), 32, np.random.default_rng(s))) for s in range(10)]
    theirs = [cost(kmeans_plusplus(digits, 32, random_state=s)[1]) for s in range(10)]
    assert np.mean(ours) < 1.02 * np.mean(theirs)
