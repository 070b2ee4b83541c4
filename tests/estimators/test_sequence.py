import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from sklearn.base import clone
from sklearn.metrics import adjusted_rand_score

import jaxvq
from jaxvq.report.papers.temporal import CORNERS, ROUND_THE_SQUARE, walk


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
    moved = clone(fitted).fit([1e6 + 1e-3 * each for each in x])
    assert adjusted_rand_score(*map(np.concatenate, (labels, moved.labels_))) > 0.999
    np.testing.assert_array_equal(fitted.predict(x[0]), labels[0])
    short = x[0][:60].reshape(3, 20, 2)
    np.testing.assert_array_equal(fitted.predict(short), fitted.predict(list(short)))


def test_a_wider_sigma_changes_code_less_often(square, fitted):
    calm = jaxvq.SequenceVQ(4, sigma=2.5, random_state=0).fit(square[0])
    assert calm.sigma_ == pytest.approx(2.5)
    assert calm.cost_.event_bits < fitted.cost_.event_bits and calm.cost_.d1 > fitted.cost_.d1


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
        (np.broadcast_to(np.float32(1), (2**26 + 1, 1)), "at most 67,108,864 steps"),
    ],
)
def test_refusals(x, message):
    with pytest.raises(ValueError, match=message):
        jaxvq.SequenceVQ(4).fit(x)


@pytest.mark.parametrize("features", [2, 6])
def test_the_plot_shows_each_steps_code(square, features):
    x = np.tile(square[0][0][:300], features // 2)
    model = jaxvq.KMeans(4, random_state=0).fit(x)
    ax = jaxvq.plot.codes_over_time(model, x, ax=Figure().subplots())
    np.testing.assert_array_equal(ax.images[-1].get_array()[0], model.labels_)
