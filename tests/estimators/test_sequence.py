import tracemalloc

import jax
import numpy as np
import pandas as pd
import pytest
import scipy.signal
from matplotlib.dates import date2num
from matplotlib.figure import Figure
from sklearn.base import clone
from sklearn.metrics import adjusted_rand_score

import jaxvq
from jaxvq.report.papers.temporal import CORNERS, ROUND_THE_SQUARE, walk


def chain_of(n_states, stay, steps, rng):
    """A Markov chain that is as likely to leave for any other state."""
    jumps = (rng.random(steps) > stay) * rng.integers(1, n_states, steps)
    return jumps.cumsum() % n_states


def index_of(states, x, **settings):
    model = jaxvq.SequenceVQ(states.max() + 1, random_state=0, **settings)
    return adjusted_rand_score(states, model.fit_predict(x))


@pytest.fixture(scope="module")
def square():
    rng = np.random.default_rng(7)
    x, states = zip(
        *(walk(CORNERS, ROUND_THE_SQUARE, n, rng) for n in (9000, 1, 11_000)), strict=True
    )
    return list(x), np.concatenate(states)


@pytest.fixture(scope="module")
def fitted(square):
    return jaxvq.SequenceVQ(4, random_state=0).fit(square[0])


def test_the_square(square, fitted):
    assert [len(each) for each in fitted.labels_] == [9000, 1, 11_000]
    assert adjusted_rand_score(square[1], np.concatenate(fitted.labels_)) > 0.9
    order = jaxvq.nearest(CORNERS, fitted.codebook_)[0]
    np.testing.assert_allclose(fitted.codebook_[order], CORNERS, atol=0.06)
    np.testing.assert_allclose(
        fitted.transitions_[np.ix_(order, order)], ROUND_THE_SQUARE, atol=0.02
    )
    assert fitted.sigma_ == pytest.approx(1, abs=0.02)


def test_noise_that_the_channels_share(rng):
    states = chain_of(4, 0.97, 4000, rng)
    noise = 0.45 * rng.normal(size=(4000, 6)) + 1.5 * rng.normal(size=(4000, 1))
    model = jaxvq.SequenceVQ(4, random_state=0).fit(np.eye(6)[states] + noise)
    assert adjusted_rand_score(states, model.labels_) > 0.98
    np.testing.assert_allclose(model.covariance_, np.cov(noise.T), rtol=0.03)


@pytest.mark.parametrize("seed", range(4))
def test_a_calm_state_and_a_lively_one(seed):
    states = chain_of(2, 0.99, 4000, rng := np.random.default_rng(seed))
    x = rng.normal(2 * states, np.array([0.3, 2])[states])[:, None]
    model = jaxvq.SequenceVQ(2, random_state=0).fit(x)
    assert adjusted_rand_score(states, model.labels_) > 0.95
    np.testing.assert_allclose(np.sort(model.sigma_ * model.scales_), [0.3, 2], rtol=0.06)


@pytest.mark.parametrize("gap", [1, 1.5])
def test_close_states_last_as_long_as_they_do(rng, gap):
    states = chain_of(2, 0.9, 40_000, rng)
    model = jaxvq.SequenceVQ(2, random_state=0).fit(x := rng.normal(gap * states)[:, None])
    np.testing.assert_allclose(model.transitions_.diagonal(), 0.9, atol=0.015)
    chance = model.predict_proba(x)[:, model.codebook_.argmax()]
    for low in 0.1, 0.4, 0.7:  # and a state is there as often as it is said to be
        said = (low < chance) & (chance < low + 0.2)
        assert states[said].mean() == pytest.approx(chance[said].mean(), abs=0.04)


SPOILERS = {
    "a spike": lambda x, rng: x + 100 * (np.arange(x.size) == 77).reshape(x.shape),
    "constant columns": lambda x, rng: np.c_[x, np.zeros((len(x), 4))],
    "repeated columns": lambda x, rng: np.c_[x, x, 3 - x],
    "flags": lambda x, rng: np.c_[x, rng.random((len(x), 4)) < [0.01, 0.05, 0.3, 0.5]],
    "missing steps": lambda x, rng: np.where(rng.random((len(x), 1)) < 0.05, np.nan, x),
    "missing values": lambda x, rng: np.where(rng.random(x.shape) < 0.05, np.nan, x),
}


@pytest.mark.parametrize("kind", SPOILERS)
def test_a_spoiled_recording_gives_the_clean_result(rng, kind):
    states = chain_of(4, 0.97, 4000, rng)
    x = 1.3 * CORNERS[states] + rng.normal(size=(4000, 2))
    found = index_of(states, SPOILERS[kind](x, rng), allow_missing="missing" in kind)
    assert found > index_of(states, x) - 0.015 > 0.945


def test_a_missing_value_biases_no_estimate(rng):
    states, covariance = chain_of(4, 0.97, 8000, rng), [[1, 0.8], [0.8, 1]]
    x = 3 * CORNERS[states] + rng.multivariate_normal([0, 0], covariance, 8000)
    x[x[:, 0] - 3 * CORNERS[states, 0] > 0.5, 1] = np.nan  # so the others are too low
    model = jaxvq.SequenceVQ(4, allow_missing=True, random_state=0).fit(x)
    order = jaxvq.nearest(3 * CORNERS, model.codebook_)[0]
    np.testing.assert_allclose(model.codebook_[order], 3 * CORNERS, atol=0.08)
    np.testing.assert_allclose(model.covariance_, covariance, atol=0.06)


@pytest.mark.parametrize("n_states", [2, 4])
def test_the_score_finds_the_number_of_states_under_slow_noise(rng, n_states):
    noise = scipy.signal.lfilter([0.6], [1, -0.8], rng.normal(size=(8000, 2)), axis=0)
    known, new = np.split(2 * CORNERS[chain_of(n_states, 0.98, 8000, rng)] + noise, 2)
    scores = {k: jaxvq.SequenceVQ(k, random_state=0).fit(known).score(new) for k in (2, 4)}
    assert max(scores, key=scores.get) == n_states


@pytest.mark.slow
@pytest.mark.parametrize("settings", [{}, {"allow_missing": True}, {"encoder": "softmax"}], ids=str)
def test_a_new_length_compiles_nothing(square, compilations, settings):
    model, (x, _, other) = jaxvq.SequenceVQ(4, random_state=0, **settings), square[0]
    if model.allow_missing:
        x = np.where(np.arange(x.size).reshape(x.shape) % 17, x, np.nan)
    if model.encoder:  # Adam has a second program, for steps that are all one batch
        model.fit(x[:2048])
    model.fit(x).predict_proba(x)
    compilations.clear()
    for new in x[:70], x[:5000], [x, other]:
        model.fit(new).predict_proba(new)
    assert not compilations


def test_memory_does_not_grow_as_steps_times_codes(rng):
    """NumPy's at its peak, and JAX's between the rounds."""
    x, held = rng.normal(5 * chain_of(32, 0.9, 50_000, rng))[:, None], []
    model = jaxvq.SequenceVQ(32, max_iter=1, noise="round", random_state=0).fit(x[:100])

    def note(*_):
        held.append(sum(array.nbytes for array in jax.live_arrays()))

    note()
    tracemalloc.start()
    try:
        model.fit(x, progress=note)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak + max(held) - held[0] < 0.5 * 8 * 32 * len(x)


def test_a_causal_encoder_reads_no_later_step(square):
    x, states = square
    model = jaxvq.SequenceVQ(4, encoder="softmax", random_state=0).fit(x)
    assert adjusted_rand_score(states, np.concatenate(model.labels_)) > 0.65
    changed = [np.vstack([x[0][:500], -x[0][500:]]), *x[1:]]
    before, after = (model.predict_proba(each)[0] for each in (x, changed))
    np.testing.assert_array_equal(before[:500], after[:500])
    assert not np.allclose(before[500], after[500])


def test_a_causal_fit_measures_the_noise_of_a_clean_signal(square):
    x, states = square
    clean = CORNERS[states] + 1e-3 * (np.concatenate(x) - CORNERS[states])
    model = jaxvq.SequenceVQ(4, encoder="softmax", random_state=0).fit(clean)
    assert model.sigma_ == pytest.approx(1e-3, rel=0.1)


def test_the_end_of_one_sequence_is_not_linked_to_the_next(rng):
    x = [level + 0.01 * rng.normal(size=(2, 1)) for level in [0, 1] * 50]
    model = jaxvq.SequenceVQ(2, random_state=0).fit(x)
    np.testing.assert_allclose(model.transitions_, (50 * np.eye(2) + 0.5) / 51)
    np.testing.assert_allclose(model.initial_, 0.5)


def test_units_and_the_form_of_the_input_change_nothing(square, fitted):
    x, labels = square[0], fitted.labels_
    moved = clone(fitted).fit([1e6 + [1e-3, 1e5] * each for each in x])
    assert adjusted_rand_score(*map(np.concatenate, (labels, moved.labels_))) > 0.999
    np.testing.assert_array_equal(fitted.predict(x[0]), labels[0])
    short = x[0][:60].reshape(3, 20, 2)
    np.testing.assert_array_equal(fitted.predict(short), fitted.predict(list(short)))


def test_a_wider_sigma_changes_code_less_often(square, fitted):
    calm = jaxvq.SequenceVQ(4, sigma=2.5, random_state=0).fit(square[0])
    assert calm.sigma_ == pytest.approx(2.5)
    assert calm.cost_.event_bits < fitted.cost_.event_bits and calm.cost_.d1 > fitted.cost_.d1


def test_round_noise_gives_less_squared_error(square):
    x = square[0][0] * [10, 1]
    learned, even = (
        jaxvq.SequenceVQ(4, noise=noise, random_state=0).fit(x) for noise in ("learned", "round")
    )
    assert even.cost_.d1 < 0.7 * learned.cost_.d1
    np.testing.assert_allclose(even.covariance_, even.sigma_**2 * np.eye(2))


def test_saving_checkpoints_and_column_names(square, fitted, tmp_path):
    tables = [pd.DataFrame(x, columns=["a", "b"]) for x in square[0]]
    for _ in range(2):
        with jaxvq.checkpoint(tmp_path / "fit.npz", every=0):
            model = clone(fitted).fit(tables)
        np.testing.assert_array_equal(model.codebook_, fitted.codebook_)
    jaxvq.save(model, tmp_path / "model.npz")
    loaded = jaxvq.load(tmp_path / "model.npz")
    assert loaded.score(tables) == -fitted.cost_.bits and loaded.cost_ == fitted.cost_
    np.testing.assert_array_equal(loaded.predict(tables)[2], fitted.labels_[2])
    with pytest.raises(ValueError, match="(?s)In sequence 1.*same order"):
        loaded.predict([tables[0], tables[1][["b", "a"]]])


def test_lengths_are_not_mistaken_for_labels(square):
    with pytest.raises(ValueError, match="takes no lengths"):
        jaxvq.SequenceVQ(4).fit(square[0][0], [4000, 5000])


@pytest.mark.filterwarnings("error")
def test_a_signal_that_the_codes_fit_exactly():
    x = np.repeat([[0.0], [5], [0]], 20, axis=0)
    model = jaxvq.SequenceVQ(2, random_state=0).fit(x)
    np.testing.assert_allclose(model.codebook_[model.labels_], x, atol=1e-9)


@pytest.mark.parametrize(
    ("x", "message"),
    [
        ([np.ones(9), np.ones(9)], r"sequence 0 has \(9,\)"),
        ([np.ones((9, 2)), np.ones((9, 3))], "In sequence 1.*3 features"),
        ([np.ones((9, 2)), np.ones((0, 2))], "In sequence 1.*0 sample"),
        ([np.ones((9, 2)), np.full((2, 2), np.nan)], "sequence 1 contains NaN at row 0"),
        ([np.eye(2)], "4"),
        (np.full((9, 2), np.nan), "allow_missing=True"),
    ],
)
def test_refusals(x, message):
    with pytest.raises(ValueError, match=message):
        jaxvq.SequenceVQ(4).fit(x)


@pytest.mark.parametrize(
    ("settings", "x", "message"),
    [
        ({"allow_missing": True}, np.eye(9) * [np.nan, *[1] * 8], "Column 0 has no value"),
        ({"allow_missing": True}, np.full((9, 2), np.inf), "infinity"),
        ({"allow_missing": True, "encoder": "softmax"}, np.eye(9), 'Only encoder="exact"'),
        ({"noise": "full"}, np.eye(9), "'learned', 'round'"),
    ],
)
def test_refused_settings(settings, x, message):
    with pytest.raises(ValueError, match=message):
        jaxvq.SequenceVQ(4, **settings).fit(x)


@pytest.mark.parametrize("features", [2, 6])
def test_the_plot_shows_each_steps_code(square, features):
    x = np.tile(square[0][0][:300], features // 2)
    model = jaxvq.KMeans(4, random_state=0).fit(x)
    ax = jaxvq.plot.codes_over_time(model, x, ax=Figure().subplots())
    np.testing.assert_array_equal(ax.images[-1].get_array()[0], model.labels_)


def test_the_plot_shows_features_of_any_size_beside_a_spike(rng):
    x = rng.normal(size=(200, 3)) * [1, 0.01, 500] + [20, 0, 1e5]
    x[7, 0] = 9e9
    ax = jaxvq.plot.codes_over_time(jaxvq.KMeans(2).fit(x), x, ax=Figure().subplots())
    for curve in ax.lines:
        assert np.std(curve.get_ydata()) > np.ptp(ax.get_ylim()) / 30


@pytest.mark.parametrize("share, value", [(0.02, -9999), (0.05, -9999), (0.03, 60)])
def test_a_repeated_error_code_takes_no_state(rng, share, value):
    states = np.arange(6000) // 100 % 3
    x = np.array([[0, 0], [2, 0], [2, 2]])[states] + rng.normal(size=(6000, 2))
    x[rng.random(x.shape) < share] = value
    model = jaxvq.SequenceVQ(3, random_state=0).fit(x)
    assert np.abs(model.codebook_).max() < 3
    assert adjusted_rand_score(states, model.predict(x)) > 0.9


@pytest.mark.parametrize("names", ["ab", "abcdef"])
def test_the_plot_uses_column_names_and_a_time_index(rng, names):
    times = pd.date_range("2024-03-01", periods=50, freq="min", tz="Europe/Paris", name="clock")
    table = pd.DataFrame(rng.normal(size=(50, len(names))), times, list(names))
    model = jaxvq.KMeans(2, random_state=0).fit(table)
    ax = jaxvq.plot.codes_over_time(model, table, ax=Figure().subplots())
    texts = ax.get_legend().get_texts()[:2] if len(names) == 2 else ax.get_yticklabels()
    assert "".join(text.get_text() for text in texts) == names and ax.get_xlabel() == "clock"
    ends = times[[0, -1]] + pd.to_timedelta([-30, 30], "s")
    np.testing.assert_allclose(ax.images[-1].get_extent()[:2], date2num(ends), rtol=0, atol=1e-6)
