import functools
import signal
import subprocess
import sys

import jax.numpy as jnp
import numpy as np
import optax
import pytest
from sklearn import clone

import jaxvq
from jaxvq import (
    SOM,
    GrowingNeuralGas,
    KMeans,
    NeuralGas,
    RecruitingRegressor,
    StochasticVQ,
    hard,
    soft,
)


class Counter:
    """A progress callback that presses Ctrl-C at its `limit`th call."""

    def __init__(self, limit=None):
        self.calls, self.limit = 0, limit

    def __call__(self, *_):
        self.calls += 1
        if self.calls == self.limit:
            raise KeyboardInterrupt


@pytest.mark.parametrize(
    "model",
    [
        KMeans(6),
        SOM((3, 3)),
        NeuralGas(6, method="online", n_epochs=30),
        GrowingNeuralGas(8, n_epochs=70),
        RecruitingRegressor(6, n_epochs=30),
        StochasticVQ(6, 3),
        StochasticVQ(6, 3, "exact"),
    ],
    ids=str,
)
def test_resuming_gives_the_uninterrupted_result_without_repeating_work(model, blobs, tmp_path):
    path, whole, rest, y = tmp_path / "fit.npz", Counter(), Counter(), blobs[:, 0]
    expected = clone(model.set_params(random_state=0)).fit(blobs, y, progress=whole)
    with pytest.raises(KeyboardInterrupt), jaxvq.checkpoint(path):
        model.fit(blobs, y, progress=Counter(whole.calls // 2 + 1))
    with jaxvq.checkpoint(path):
        model.fit(blobs, y, progress=rest)
    np.testing.assert_array_equal(model.codebook_, expected.codebook_)
    np.testing.assert_equal(getattr(model, "history_", 0), getattr(expected, "history_", 0))
    assert rest.calls == whole.calls - whole.calls // 2 - 1 and not path.exists()


def test_a_function_for_the_start_draws_the_same_again(blobs, tmp_path):
    model = KMeans(6, init=lambda X, k, random_state: random_state.permutation(X)[:k], n_init=1)
    with pytest.raises(KeyboardInterrupt), jaxvq.checkpoint(tmp_path / "fit.npz"):
        model.fit(blobs, progress=Counter(2))
    with jaxvq.checkpoint(tmp_path / "fit.npz"):
        model.fit(blobs, progress=(rest := Counter()))
    assert rest.calls == model.n_iter_ - 2


def test_a_killed_process_resumes(blobs, tmp_path):
    np.save(tmp_path / "x.npy", blobs)
    script = """
import os, jaxvq, numpy as np
die = lambda done, *_: done == 9 and os.kill(os.getpid(), 9)
with jaxvq.checkpoint("fit.npz", every=0):
    jaxvq.SOM((3, 3)).fit(np.load("x.npy"), progress=die)
"""
    assert (
        subprocess.run([sys.executable, "-c", script], cwd=tmp_path).returncode == -signal.SIGKILL
    )
    with jaxvq.checkpoint(tmp_path / "fit.npz"):
        resumed = SOM((3, 3)).fit(blobs, progress=(rest := Counter()))
    np.testing.assert_array_equal(resumed.codebook_, SOM((3, 3)).fit(blobs).codebook_)
    assert rest.calls == 21


def test_another_fit_is_refused_and_the_file_survives(blobs, tmp_path):
    path = tmp_path / "fit.npz"
    with pytest.raises(KeyboardInterrupt), jaxvq.checkpoint(path):
        KMeans(6).fit(blobs, progress=Counter(2))
    for model, x in [(KMeans(7), blobs), (KMeans(6), blobs + 1)]:
        with pytest.raises(ValueError, match="other rows, settings"), jaxvq.checkpoint(path):
            model.fit(x)
    with jaxvq.checkpoint(path):
        pass
    saved, results = path.read_bytes(), []
    for _ in range(2):  # unseeded, so the seed must come from the file
        path.write_bytes(saved)
        with jaxvq.checkpoint(path):
            results.append(KMeans(6).fit(blobs).codebook_)
    np.testing.assert_array_equal(*results)


def test_another_schedule_rule_or_optimiser_is_refused(blobs, key, tmp_path):
    def batch(end=0.1, kind="gaussian", **options):
        schedules = {"width": hard.decay(2, end, 5)}
        hard.train_batch(
            hard.NeuralGasRule(1, kind),
            blobs[:4],
            blobs,
            max_iter=5,
            schedules=schedules,
            **options,
        )

    def train(rate=0.1, **options):
        model = soft.Quantizer.init(blobs, 6, 4, key=key)
        soft.train(model, blobs, optax.adam(rate), steps=8, key=key, **options)

    for number, (fit, change) in enumerate(
        [(batch, {"end": 0.2}), (batch, {"kind": "bubble"}), (train, {"rate": 0.01})]
    ):
        with pytest.raises(KeyboardInterrupt), jaxvq.checkpoint(path := tmp_path / f"{number}.npz"):
            fit(progress=Counter(2))
        with pytest.raises(ValueError, match="other rows, settings"), jaxvq.checkpoint(path):
            fit(**change)


@pytest.mark.parametrize("trainer", ["soft", "online"])
def test_a_schedule_that_only_starts_alike_is_refused(blobs, key, tmp_path, trainer):
    def schedule(later, step):
        return 0.01 + later * ((step > 10) & (step < 20))

    def fit(later, progress=None):
        rate = functools.partial(schedule, later)
        if trainer == "online":
            rule, settings = hard.KMeansRule(), {"steps": 9000, "key": key, "progress": progress}
            return hard.train_online(rule, blobs[:4], blobs, rate, **settings)
        model = soft.Quantizer.init(blobs, 6, 4, key=key)
        return soft.train(model, blobs, optax.adam(rate), steps=40, key=key, progress=progress)[
            0
        ].codebook

    with pytest.raises(KeyboardInterrupt), jaxvq.checkpoint(path := tmp_path / "fit.npz"):
        fit(0.01, Counter(1))
    with pytest.raises(ValueError, match="other rows, settings"), jaxvq.checkpoint(path):
        fit(0.02)
    with jaxvq.checkpoint(path):
        resumed = fit(0.01)
    np.testing.assert_array_equal(resumed, fit(0.01))


def test_a_fit_that_rebuilds_its_graph_resumes(blobs, key, tmp_path):
    rule, rebuild = hard.KohonenRule(jaxvq.graphs.chain(5), 1.0), jaxvq.graphs.minimum_spanning_tree
    fit = functools.partial(
        hard.train_online, rule, blobs[:5], blobs, 0.1, steps=1500, key=key, rebuild=rebuild
    )
    with pytest.raises(KeyboardInterrupt), jaxvq.checkpoint(tmp_path / "fit.npz"):
        fit(progress=Counter(1))
    with jaxvq.checkpoint(tmp_path / "fit.npz"):
        resumed = fit()
    np.testing.assert_array_equal(resumed, fit())


def test_a_model_file_is_not_overwritten(tmp_path):
    jaxvq.save(KMeans(), path := tmp_path / "model.npz")
    with pytest.raises(ValueError, match="holds a model"), jaxvq.checkpoint(path):
        pass
    assert isinstance(jaxvq.load(path), KMeans)


def test_a_fit_may_gain_or_reorder_loops_without_losing_saved_work(blobs, key, tmp_path):
    start = soft.Quantizer.init(blobs, 6, 4, "exact", key=key, codebook=blobs[:6])
    with pytest.raises(KeyboardInterrupt), jaxvq.checkpoint(tmp_path / "fit.npz"):
        hard.kmeans(blobs, 6, key=key)
        soft.alternate(start, blobs, max_iter=5, tol=0, progress=Counter(3))
    with jaxvq.checkpoint(tmp_path / "fit.npz"):
        soft.alternate(start, blobs, max_iter=5, tol=0, progress=(rest := Counter()))
        hard.train_online(hard.KMeansRule(), blobs[:6], blobs, 0.1, steps=10, key=key)
        hard.kmeans(blobs, 6, key=key, progress=(passes := Counter()))
    assert (rest.calls, passes.calls) == (2, 0) and not (tmp_path / "fit.npz").exists()


@pytest.mark.parametrize("place", [np.asarray, jnp.asarray])
def test_a_checkpoint_knows_every_row(rng, tmp_path, place):
    x, path = np.float32(rng.normal(size=(100_000, 2))), tmp_path / "fit.npz"
    model = KMeans(3, init=x[:3])
    with pytest.raises(ZeroDivisionError), jaxvq.checkpoint(path):
        model.fit(place(x), progress=lambda *_: 1 / 0)
    for row in rng.integers(len(x), size=3):
        edited = x.copy()
        edited[row, 1] = np.nextafter(x[row, 1], np.float32(9))
        with pytest.raises(ValueError, match="other rows"), jaxvq.checkpoint(path):
            model.fit(place(edited))
