"""The estimator, its files and its commands. Most tests share one shape, to compile little."""

import hashlib
import pickle

import numpy as np
import pandas as pd
import pytest
from scipy.spatial.distance import cdist
from sklearn.cluster import KMeans
from sklearn.exceptions import NotFittedError
from sklearn.utils import estimator_checks

import jaxvq
from jaxvq.codec import Codes


def fit(x, bits=32, seed=0):
    return jaxvq.Codec(bits, max_iter=10, random_state=seed).fit(x)


@pytest.fixture(scope="module")
def x(digits):
    return np.random.default_rng(0).permutation(digits).astype(np.float32)


@pytest.fixture(scope="module")
def codec(x):
    return fit(x[:1500])


@pytest.fixture(scope="module")
def other(x):
    return fit(x[:1500], seed=1)


@pytest.fixture(scope="module")
def staged(x):
    return fit(x[:1500], bits=96)


@pytest.fixture(scope="module")
def codes(codec, x):
    return codec.encode(x)


def test_held_out_error_is_below_that_of_a_residual_quantiser_of_equal_bits(codec, x):
    training, held_out = x[:1500], x[1500:]
    for _ in range(4):
        level = KMeans(256, init="random", n_init=1, random_state=0).fit(training)
        training, held_out = (
            a - level.cluster_centers_[level.predict(a)] for a in (training, held_out)
        )
    assert -codec.score(x[1500:]) < np.sum(held_out**2) / len(held_out)


def test_more_bits_and_a_wider_beam_lower_the_error(codec, staged, x):
    assert staged.encode(x).shape == (len(x), 12)
    assert -staged.score(x[1500:]) < -0.6 * codec.score(x[1500:])
    greedy = pickle.loads(pickle.dumps(codec)).set_params(beam=1)
    assert -codec.score(x) < -0.98 * greedy.score(x)


def test_bits_that_a_trellis_cannot_take_go_to_stages(x):
    narrow = x[:300, 18:23] + np.random.default_rng(0).normal(size=(300, 5))
    for bits, stages in [(128, 2), (144, 2)]:
        codec = jaxvq.Codec(bits, max_iter=2, random_state=0).fit(narrow)
        codes = codec.encode(narrow)
        assert len(codec.model_.stages) >= stages and codes.shape == (300, bits // 8)
        assert -codec.score(narrow) < 0.01 * narrow.var(axis=0).sum()
        found = codec.search(narrow[:9], codes, 3)[1]
        table = cdist(narrow[:9], codec.decode(codes), "sqeuclidean")
        np.testing.assert_allclose(found, np.sort(table)[:, :3], rtol=1e-6)


def test_a_code_is_the_mean_of_the_events_that_its_bytes_rank(codec, codes, x):
    assert codes.dtype == np.uint8 and codes.shape == (len(x), 4)
    model, decoded = codec.model_, codec.decode(codes)
    fired = model.frame.leave(model.codebooks[0])[model.stages[0].unpack(codes)]
    assert decoded.dtype == np.float32
    np.testing.assert_allclose(decoded, fired.mean(axis=1), atol=1e-5)
    summed = model.terms()[model.events(codes)].sum(axis=1)
    np.testing.assert_allclose(decoded, model.frame.leave(summed), atol=1e-5)
    assert -codec.score(x) == pytest.approx(np.sum((decoded - x) ** 2.0) / len(x), rel=1e-5)
    np.testing.assert_array_equal(codec.encode(x[5:6]), codes[5:6])
    assert codec.decode(codes[:0]).shape == (0, 64)


def test_search_agrees_with_brute_force_over_the_decoded_vectors(staged, x):
    codes, queries = (
        np.concatenate([staged.encode(x)] * 3),
        x[:70] + 0.5,
    )  # several blocks, and ties
    table = cdist(queries, staged.decode(codes), "sqeuclidean")
    index, distance = staged.search(queries, codes, 7)
    np.testing.assert_array_equal(index, np.argsort(table, kind="stable")[:, :7])
    np.testing.assert_allclose(distance, np.sort(table)[:, :7], rtol=1e-5)
    assert sorted(staged.search(queries, codes[:7], 7)[0][0]) == list(range(7))
    with pytest.raises(ValueError, match="k=8 neighbours among 7"):
        staged.search(queries, codes[:7], 8)


@pytest.mark.parametrize(
    "change, scale",
    [(lambda x: x.astype(np.uint8), 1), (lambda x: x.astype(float) / 1024 + 1e9, 1024**-2)],
    ids=["integers", "far from the origin"],
)
def test_units_do_not_matter(codec, x, change, scale):
    moved = change(x)
    assert fit(moved[:1500]).score(moved) == pytest.approx(scale * codec.score(x), rel=0.05)


@pytest.mark.parametrize("rows", [[0], [0] * 50, [0, 1, 2] * 9])
@pytest.mark.filterwarnings("ignore:X has . distinct rows")
def test_a_few_distinct_rows_are_kept_nearly_exactly(x, rows):
    few = fit(x[rows], bits=16)
    assert -few.score(x[rows]) <= 0.01 * x[rows].var(axis=0).sum()


def test_bad_input_is_named(codec, x):
    for bits in (0, 12, 2.5, 2048):
        with pytest.raises(ValueError, match="bits must"):
            jaxvq.Codec(bits).fit(x)
    with pytest.raises(NotFittedError):
        jaxvq.Codec().decode(np.zeros((1, 8), np.uint8))
    with pytest.raises(ValueError, match="expecting 64 features"):
        codec.encode(x[:, :9])
    with pytest.raises(ValueError, match="NaN at row 0, column 3"):
        codec.encode(np.where(np.arange(64) == 3, np.nan, x))
    for wrong in (np.zeros((2, 8), np.uint8), np.zeros((2, 4), int), np.zeros(4, np.uint8)):
        with pytest.raises(ValueError, match=r"uint8 of shape \(rows, 4\)"):
            codec.decode(wrong)


def test_codes_of_another_codec_are_refused_wherever_they_have_been(codec, other, codes, x):
    journeys = [codes, codes[::2], codes[[3, 1]], codes.copy(), list(codes[:3])]
    journeys += [pickle.loads(pickle.dumps(codes)), np.vstack([codes, codes])]
    for travelled in [*journeys, Codes(np.array(codes), codec.fingerprint_)]:
        codec.decode(travelled)
        with pytest.raises(ValueError, match="another codec"):
            other.decode(travelled)
    with pytest.raises(ValueError, match="another codec"):
        other.search(x[:1], codes)
    with pytest.raises(ValueError, match="Cannot mix"):
        np.concatenate([codes, other.encode(x)])
    overwritten = codes.copy()
    overwritten[:2] = np.array(codes[2:4])
    for mixed in overwritten, np.concatenate([codes, np.array(codes)]):
        with pytest.raises(ValueError, match="lost their fingerprint"):
            codec.decode(mixed)
    with pytest.raises(ValueError, match="Cannot mix"):
        codes.copy()[:2] = other.encode(x[:2])
    for use in codec.decode, lambda bare: codec.search(codec.decode(codes[:1]), bare, 1):
        with pytest.raises(ValueError, match=r"Codes\(stored_bytes, stored_fingerprint\)"):
            use(np.array(codes))


def test_the_same_seed_a_saved_model_and_a_file_give_the_same_codec(codec, staged, x, tmp_path):
    assert fit(x[:1500]).fingerprint_ == codec.fingerprint_
    jaxvq.save(staged, tmp_path / "model.npz")
    staged.write(x, tmp_path / "x.jvq")
    stored, codes = jaxvq.Codec.read(tmp_path / "x.jvq")
    for again in (stored, jaxvq.load(tmp_path / "model.npz")):
        np.testing.assert_array_equal(again.encode(x), codes)
        np.testing.assert_array_equal(again.decode(codes), staged.decode(codes))


def test_any_cut_or_changed_byte_of_a_file_is_noticed(codec, x, tmp_path):
    codec.write(x, path := tmp_path / "x.jvq")
    whole = path.read_bytes()
    for place in [*range(50), *range(50, len(whole), 499), *range(len(whole) - 50, len(whole))]:
        changed = whole[:place] + bytes([whole[place] ^ 1]) + whole[place + 1 :]
        for damaged in (whole[:place], changed, whole + b"\0"):
            path.write_bytes(damaged)
            with pytest.raises(ValueError, match="x.jvq is .*altered"):
                jaxvq.Codec.read(path)
    newer = whole[:8] + b"\4" + whole[9:-32]
    path.write_bytes(newer + hashlib.sha256(newer).digest())
    with pytest.raises(ValueError, match="format 4.*Upgrade"):
        jaxvq.Codec.read(path)


@pytest.mark.parametrize(
    "check",
    [
        estimator_checks.check_no_attributes_set_in_init,
        estimator_checks.check_set_params,
        estimator_checks.check_estimators_empty_data_messages,
        estimator_checks.check_fit1d,
        estimator_checks.check_complex_data,
    ],
)
def test_scikit_learns_conventions(check):
    check("Codec", jaxvq.Codec(8, max_iter=2))


def test_one_wild_cell_does_not_spoil_the_other_rows(x):
    spoilt = x.copy()
    spoilt[7, 3] = 1e7
    with pytest.warns(UserWarning, match="Row 7"):
        codec = fit(spoilt)
    assert codec.score(x) > 1.1 * fit(x).score(x)
    with pytest.raises(ValueError, match="too far"):
        codec.encode(1e60 * x.astype(float))


def test_a_file_keeps_column_names_and_never_takes_the_name_of_vectors(x, tmp_path):
    table = pd.DataFrame(x).add_prefix("pixel ")
    codec = fit(table)
    with pytest.raises(ValueError, match="End its name"):
        codec.write(table, tmp_path / "own.npy")
    codec.write(table, tmp_path / "x.jvq")
    again, codes = jaxvq.Codec.read(tmp_path / "x.jvq")
    with pytest.raises(ValueError, match="same order"):
        again.encode(table.iloc[:, ::-1])
    assert np.delete(np.copy(codes), [1], 0).fingerprint == codec.fingerprint_


@pytest.mark.parametrize("scale", [1e-25, 1e19])
def test_float32_rows_whose_squares_leave_float32(codec, x, scale):
    rows = np.float32(x[:1500]) * np.float32(scale)
    found = fit(rows).score(rows) / scale**2
    assert found == pytest.approx(codec.score(x[:1500]), rel=0.1)
