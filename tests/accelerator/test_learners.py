"""Every learner, with an accelerator's sizes and precision. Each program runs here, and exports."""

import functools
import re

import jax
import numpy as np
import optax
import pytest
import scipy.sparse
from scipy.spatial.distance import cdist
from sklearn import clone

import jaxvq
from jaxvq import graphs, hard, soft
from jaxvq._core.ops import programs, tiles

slow = functools.partial(pytest.param, marks=pytest.mark.slow)

RNG = np.random.default_rng(0)
X = 4 * RNG.normal(size=(5, 3))[RNG.integers(5, size=400)] + RNG.normal(size=(400, 3))

LEARNERS = [
    jaxvq.KMeans(5),
    jaxvq.KMeans(5, metric="cosine", n_init=1),
    jaxvq.SOM((3, 3)),
    jaxvq.NeuralGas(5),
    jaxvq.StochasticVQ(5),
    jaxvq.StochasticVQ(5, encoder="exact"),
    jaxvq.Codec(8),
]
ONE_ROW_A_STEP = [
    jaxvq.SOM((3, 3), method="online"),
    jaxvq.GrowingNeuralGas(6),
    jaxvq.GrowingSOM(6),
    jaxvq.RecruitingRegressor(5),
]


@pytest.fixture
def exported(monkeypatch):
    """The text of each program that is run for an accelerator, as it exports for that one."""
    texts, make = {}, programs._program

    def watched(function, skeleton, shapes, platform, is_outermost):
        program = make(function, skeleton, shapes, platform, is_outermost)

        def run(*arrays):
            name = function, skeleton, shapes, platform, jax.config.jax_enable_x64
            if platform in ("gpu", "tpu") and name not in texts and is_outermost:
                where = "cuda" if platform == "gpu" else platform
                texts[name] = jax.export.export(program, platforms=[where])(*arrays).mlir_module()
            return program(*arrays)

        return run

    monkeypatch.setattr(programs, "_program", watched)
    return texts


def check(exported, platform):
    assert exported
    for (function, *_, is_wide), text in exported.items():
        assert not re.search(r"@\w*(callback|jaxvq_)", text), function
        assert platform == "gpu" or not (is_wide or re.search(r"[x<]f64>", text)), function


def fitted_score(model, x):
    y = x[:, 0] - x[:, 0].mean()
    model = clone(model).set_params(random_state=0).fit(x, y)
    return model.score(x, y)


@functools.cache
def score_on_cpu(model):
    return fitted_score(model, X)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("model", LEARNERS, ids=str)
@pytest.mark.parametrize(
    ("platform", "dtype"), [("gpu", "f4"), slow("gpu", "f8"), slow("tpu", "f4"), slow("tpu", "f8")]
)
def test_a_learner_exports_and_fits_as_well(exported, model, platform, dtype):
    offset = 1e9 if dtype == "f8" and model.metric == "euclidean" else 0
    with jaxvq.compiling_for(platform):
        score = fitted_score(model, (X + offset).astype(dtype))
    check(exported, platform)
    assert score == pytest.approx(score_on_cpu(model), rel=0.2 if "Codec" in str(model) else 0.02)
    in_float64 = {function.__name__ for function, *_, is_wide in exported if is_wide}
    assert dtype == "f8" or in_float64 <= {"_absorb"}  # which sees the codes alone


@pytest.mark.slow
@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("model", ONE_ROW_A_STEP, ids=str)
@pytest.mark.parametrize("is_small", [True, False])
def test_one_row_a_step_goes_to_the_accelerator_only_with_many_codes(
    exported, monkeypatch, model, is_small
):
    if not is_small:
        monkeypatch.setattr(hard.stream, "_MOST_FOR_CPU", 0)
    with jaxvq.compiling_for("tpu"):
        score = fitted_score(model, X + 1e9)
    check(exported, "tpu")
    assert any(function.__name__ == "_run" for function, *_ in exported) != is_small
    assert score == pytest.approx(score_on_cpu(model), rel=0.1)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "x", [X + 1e9, np.float32(X), jax.numpy.asarray(X)], ids=["f8", "f4", "jax"]
)
def test_a_tpu_applies_and_extends_a_model(exported, x):
    with jaxvq.compiling_for("tpu"):
        model = jaxvq.KMeans(5, random_state=0).fit(x[:200]).partial_fit(x[200:])
        labels, table = model.predict(x), model.transform(x)
    check(exported, "tpu")
    expected = cdist(x, model.codebook_)
    np.testing.assert_allclose(table, expected, rtol=1e-4)
    np.testing.assert_array_equal(labels, expected.argmin(axis=1))
    means = [np.mean(np.asarray(x, float)[labels == code], axis=0) for code in range(5)]
    np.testing.assert_allclose(model.codebook_, means, atol=0.2, rtol=0)


@pytest.mark.parametrize(
    "x",
    [
        *(X + 1e7 * (np.arange(400) % every == 1)[:, None] for every in (7, 400)),
        1e20 * X,
        scipy.sparse.csr_array(X),
    ],
    ids=["far group", "outlier", "huge", "sparse"],
)
def test_what_needs_float64_leaves_a_tpu_and_says_so(exported, x):
    with jaxvq.compiling_for("tpu"), pytest.warns(UserWarning, match="runs on the CPU"):
        inertia = jaxvq.KMeans(5, random_state=0).fit(x).inertia_
    assert not exported and inertia == jaxvq.KMeans(5, random_state=0).fit(x).inertia_


def test_a_large_fit_is_measured_on_the_device_and_takes_one_chunk(exported, rng):
    x, weight = rng.normal(1e6, 2, (70_000, 64)), rng.uniform(size=70_000)
    with jaxvq.compiling_for("tpu"):
        dataset = jaxvq._core.data.Dataset.of(x, weight)
        mean, scatter = dataset.moments
    check(exported, "tpu")
    assert len(dataset.placement.own_numbers) == 1
    np.testing.assert_allclose(mean, np.average(x, 0, weight), atol=1e-4, rtol=0)
    expected = np.sum((x - mean) ** 2, axis=1) * weight / weight.mean()
    np.testing.assert_allclose(scatter, expected, rtol=1e-5)


@pytest.mark.parametrize(
    ("settings", "kind"),
    [({}, np.float32), slow({"metric": "cosine"}, np.float64), slow({"init": "random"}, np.uint8)],
)
def test_a_large_fit_is_one_program_unless_it_is_watched(
    exported, monkeypatch, rng, settings, kind
):
    monkeypatch.setattr(jaxvq._core.data.dataset, "_MANY_VALUES", 2**12)
    x = 200 * rng.uniform(size=(12, 16))[rng.integers(12, size=3000)] + rng.uniform(
        0, 9, (3000, 16)
    )
    x, weight = x.astype(kind), 1e-50 * rng.uniform(size=3000)
    model, passes = jaxvq.KMeans(12, n_init=1, random_state=0, **settings), []
    with jaxvq.compiling_for("gpu"):
        whole = clone(model).fit(x, sample_weight=weight)
        names = {function.__name__ for function, *_ in exported}
        watched = model.fit(x, sample_weight=weight, progress=lambda *a: passes.append(a))
    check(exported, "gpu")
    assert "_traced_fit" in names and len(names) <= 2 and len(passes) == watched.n_iter_
    assert whole.codebook_.dtype == watched.codebook_.dtype and type(whole.labels_) is np.ndarray
    rows = x / np.linalg.norm(x, axis=1, keepdims=True) if "metric" in settings else x
    table = cdist(rows, whole.codebook_, "sqeuclidean")
    np.testing.assert_array_equal(whole.labels_, table.argmin(axis=1))
    assert whole.inertia_ / (weight @ table.min(axis=1)) == pytest.approx(1, rel=1e-5)
    assert whole.inertia_ / watched.inertia_ == pytest.approx(1, rel=1e-3)


@pytest.mark.parametrize(
    "rule", [hard.NeuralGasRule(0.02), hard.KohonenRule(graphs.chain(5), 0.02)]
)
def test_float32_sums_do_not_cancel_between_far_cells(rng, rule):
    codes = np.float32(1000 * rng.normal(size=(5, 3)))
    x = np.float32(codes[rng.integers(5, size=400)] + 0.1 * rng.normal(size=(400, 3)))
    with jaxvq.compiling_for("gpu"):
        result = hard.train_batch(rule, codes, x, max_iter=30)
    expected = cdist(x, codes, "sqeuclidean").min(axis=1).mean() / 2
    assert result.converged and result.energies[0] == pytest.approx(expected, rel=1e-4)


def test_tiny_weights_survive_float32():
    x, weight = jax.numpy.asarray(X), np.full(400, 1e-50)
    with jaxvq.compiling_for("gpu"):
        found = hard.kmeans(x, 5, key=jax.random.key(0), sample_weight=weight)
    expected = cdist(x, found.codebook, "sqeuclidean").min(axis=1).sum()
    assert 1e50 * found.inertia == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize("encoder", ["piecewise-linear", "softmax"])
def test_short_lists_and_many_tiles_train_as_the_cpu_does(exported, monkeypatch, rng, key, encoder):
    monkeypatch.setattr(tiles, "_ACCELERATOR_TILE", 2**15)
    x = rng.normal(size=(1500, 4))
    model = soft.Quantizer.init(x, 256, 4, encoder, key=key)
    train = functools.partial(soft.train, model, x, optax.sgd(0.5), steps=8, key=key, reseed=False)
    with jaxvq.compiling_for("tpu"):
        history = train()[1]
    check(exported, "tpu")
    np.testing.assert_allclose(history.loss, train()[1].loss, rtol=1e-4)
