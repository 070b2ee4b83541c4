"""Metrics, the index and the trellis, against brute force in float64."""

import dataclasses
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from scipy.spatial.distance import cdist

import jaxvq
from jaxvq._core.ops import Records
from jaxvq.codec import Multisets
from jaxvq.codec import index as index_module
from jaxvq.codec.searching import Searcher, Stored

METRICS = ["euclidean", "cosine", "dot"]


def distances(queries, vectors, metric):
    queries, vectors = np.float64(queries), np.float64(vectors)
    if metric == "dot":
        return -queries @ vectors.T
    if metric == "cosine":
        return 2 * cdist(queries, vectors, "cosine")
    return cdist(queries, vectors, "sqeuclidean")


def assert_nearest(found, table):
    k = found[0].shape[1]
    np.testing.assert_array_equal(found[0], np.argsort(table, kind="stable")[:, :k])
    np.testing.assert_allclose(found[1], np.sort(table)[:, :k], rtol=1e-9, atol=1e-12)


@pytest.fixture(scope="module")
def x():
    """Gaussian rows away from the origin, with a falling spectrum."""
    rng = np.random.default_rng(0)
    rotation = np.linalg.qr(rng.normal(size=(75, 75)))[0]
    return (rng.normal(size=(1500, 75)) * np.geomspace(4, 0.5, 75)) @ rotation + 1


@pytest.fixture(scope="module")
def codecs(x):
    settings = {"max_iter": 2, "random_state": 0}
    return {m: jaxvq.Codec(296, metric=m, **settings).fit(x[:1000]) for m in METRICS}


@pytest.fixture(scope="module")
def mixed(x):
    """Clustered rows, for which a stage comes before the trellis; and a codec of them."""
    rng = np.random.default_rng(1)
    rows = x + 20 * rng.normal(size=(60, 75))[rng.integers(60, size=len(x))]
    return rows, jaxvq.Codec(296, metric="cosine", max_iter=2, random_state=0).fit(rows[:1000])


def test_a_stage_takes_the_clusters_and_the_trellis_the_rest(mixed):
    rows, codec = mixed
    assert codec.model_.stages and codec.model_.trellis is not None
    index = codec.index(codes := codec.encode(rows[1000:]))
    assert index.nbytes <= 2.5 * codes.nbytes
    for queries in rows[:2], rows[:40]:
        assert_nearest(index.search(queries), distances(queries, codec.decode(codes), "cosine"))


@pytest.mark.parametrize("metric", METRICS)
def test_an_index_finds_the_nearest_decoded_vectors(codecs, x, metric, monkeypatch):
    codec, queries = codecs[metric], 3 * x[:37] + 0.5
    codes = codec.encode(x[1000:])
    table = np.tile(distances(queries, codec.decode(codes), metric), 2)  # every row has a tie
    monkeypatch.setattr(index_module, "_SEGMENT_BYTES", 300 * codes.shape[1])
    index = codec.index(codes[:3]).add(codes[3:4]).add(codes[:0]).add(codes[4:]).add(codes)
    assert len(index) == 1000 and index.nbytes <= 2.5 * 2 * codes.nbytes
    assert_nearest(index.search(queries, 7), table)
    assert_nearest(pickle.loads(pickle.dumps(index)).search(queries[:1], 1000), table[:1])
    assert_nearest(codec.search(queries[:3], np.vstack([codes, codes])), table[:3])


@pytest.mark.parametrize("metric", METRICS)
def test_reranking_finds_the_true_neighbours(codecs, x, metric, tmp_path):
    np.save(tmp_path / "x.npy", x[50:])
    stored = np.load(tmp_path / "x.npy", mmap_mode="r")
    index = codecs[metric].index(codecs[metric].encode(stored))
    assert_nearest(index.search(x[:50], rerank=stored), distances(x[:50], stored, metric))
    plain, few = index.search(x[:50])[0], index.search(x[:50], rerank=stored, candidates=10)[0]
    np.testing.assert_array_equal(np.sort(few), np.sort(plain))


@pytest.mark.parametrize("share", [0.02, 0.6])
def test_a_mask_leaves_only_its_rows(codecs, x, rng, share):
    codec, queries, mask = codecs["euclidean"], x[:20] + 1, rng.random(len(x)) < share
    index = codec.index((codes := codec.encode(x))[:1100]).add(codes[1100:])
    decoded, true = (
        np.where(mask, distances(queries, vectors, "euclidean"), np.inf)
        for vectors in (codec.decode(codes), x)
    )
    assert_nearest(index.search(queries, mask=mask), decoded)
    assert_nearest(index.search(queries[:1], mask=mask), decoded[:1])
    assert_nearest(codec.search(queries, codes, mask=mask), decoded)
    assert_nearest(index.search(queries, mask=mask, rerank=x), true)


@pytest.mark.parametrize("metric", METRICS)
def test_the_screen_gives_no_row_more_than_its_score(codecs, x, metric):
    codec, queries = codecs[metric], x[:30] * np.geomspace(1e-3, 1e3, 30)[:, None]
    index = codec.index(codes := codec.encode(x[1000:]))
    searcher, entered = index._searcher, codec.model_.on_surface(queries)
    rows, bounds = searcher._scan(entered, Stored(index._segments, None, 500), searcher._fine, 500)
    table = np.take_along_axis(distances(queries, codec.decode(codes), metric), rows, 1)
    ceilings = np.column_stack([searcher._ceilings(entered, column) for column in table.T])
    assert (bounds <= ceilings).all()
    assert np.median((ceilings - bounds) / ceilings.std(axis=1, keepdims=True)) < 0.5


@pytest.mark.parametrize("metric", ["cosine", "dot"])
def test_a_saved_index_opens_whole_without_being_rebuilt(codecs, x, metric, tmp_path, monkeypatch):
    index = codecs[metric].index((codes := codecs[metric].encode(x))[:1200]).add(codes[1200:])
    jaxvq.save(index, tmp_path / "index.npz")
    with monkeypatch.context() as patch:
        patch.delattr(Searcher, "records")
        again = jaxvq.load(tmp_path / "index.npz")
        np.testing.assert_array_equal(again.search(x[::50]), index.search(x[::50]))
    assert len(again.add(codes[:7])) == len(x) + 7
    with pytest.raises(ValueError, match="expecting 75 features"):
        again.search(x[:, :9])


def test_an_index_whose_rows_do_not_fit_its_codec_is_refused(mixed, tmp_path):
    rows, codec = mixed
    ((fields, planes, n),) = (index := codec.index(codec.encode(rows[:200])))._segments
    no_such_code = np.concatenate([fields[:, :3], np.full_like(fields[:, 3:], 255)], axis=1)
    for damaged in [
        (fields, planes, 10**6),
        (fields, planes[:, 1:], n),
        (fields, np.uint8(planes), n),
        (no_such_code, planes, n),
    ]:
        index._segments = (Records(*damaged),)
        jaxvq.save(index, tmp_path / "index.npz")
        with pytest.raises(ValueError, match="do not fit its codec"):
            jaxvq.load(tmp_path / "index.npz").search(rows[:1])


def test_a_search_is_right_while_another_thread_adds(codecs, x):
    codec = codecs["euclidean"]
    index = codec.index((codes := codec.encode(x[:900]))[:100])
    queries = codec.decode(codes[:100:10])
    with ThreadPoolExecutor(1) as pool:
        adding = pool.submit(lambda: [index.add(some) for some in np.split(codes[100:], 80)])
        found = [index.search(queries, 1)[0] for _ in range(30)]
        adding.result()
    assert (np.array(found) == np.arange(0, 100, 10)[:, None]).all() and len(index) == 900


def test_threads_that_add_lose_no_row(codecs, x):
    codec = codecs["euclidean"]
    index, codes = codec.index(), codec.encode(x[:600])
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(index.add, np.split(codes, 120)))
    assert len(index) == 600
    assert index.search(codec.decode(codes), 1)[1].max() == 0


def test_cosine_stores_only_directions(codecs, x):
    codec, lengths = codecs["cosine"], 2.0 ** np.arange(-50, 50)[:, None]
    np.testing.assert_array_equal(codec.encode(x[:100] * lengths), codec.encode(x[:100]))
    misses = codec.decode(codec.encode(x)) - x / np.linalg.norm(x, axis=1, keepdims=True)
    assert -codec.score(x) == pytest.approx(np.sum(misses**2) / len(x))
    index, zeros = codec.index(codec.encode(x[:20])), x * (np.arange(len(x)) != 4)[:, None]
    for use in codec.encode, index.search, jaxvq.Codec(metric="cosine").fit:
        with pytest.raises(ValueError, match="Row 4 .* no direction"):
            use(zeros)


def test_the_trellis_comes_near_the_bound_for_gaussian_rows(codecs, x):
    codec = codecs["euclidean"]
    assert codec.model_.trellis is not None and codec.encode(x).shape == (len(x), 37)
    # Every axis is above the water line, so the bound is the geometric mean variance, scaled.
    bound = 75 * 2.0 * 4 ** (-296 / 75)
    assert bound < -codec.score(x[1000:]) < 1.8 * bound  # the best scalar quantiser leaves 2.4


def test_rows_of_unlike_sizes_get_their_own_gains(x):
    sizes = np.random.default_rng(0).lognormal(size=(len(x), 1))
    errors = [
        -jaxvq.Codec(296, max_iter=2, random_state=0).fit(rows[:1000]).score(rows[1000:])
        for rows in (x - 1, (x - 1) * sizes)
    ]
    assert errors[1] < 2 * errors[0] * np.mean(sizes[1000:] ** 2)


@pytest.mark.filterwarnings("ignore:X has . distinct rows")
@pytest.mark.parametrize("rows", [[0], [0, 1, 2] * 9])
def test_a_few_distinct_rows_survive_many_bits(x, rows):
    few = jaxvq.Codec(160, max_iter=2, random_state=0).fit(x[rows])
    assert -few.score(x[rows]) <= 1e-9 + 0.01 * x[rows].var(axis=0).sum()
    assert np.isfinite(few.index(few.encode(x[:20])).search(x[:2])[1]).all()


def test_files_keep_the_metric_and_the_trellis(codecs, mixed, tmp_path):
    x, codec = mixed
    codes = codec.encode(x)
    codec.write(x, tmp_path / "rows.jvq")
    codec.write_codes(codes, tmp_path / "codes.jvq")
    jaxvq.save(codec, tmp_path / "model.npz")
    opened = [jaxvq.Codec.read(tmp_path / name) for name in ("rows.jvq", "codes.jvq")]
    for again, stored in [*opened, (jaxvq.load(tmp_path / "model.npz"), codes)]:
        assert again.metric == "cosine" and again.fingerprint_ == codec.fingerprint_
        np.testing.assert_array_equal(stored, codes)
        np.testing.assert_array_equal(again.search(x[:5], stored), codec.search(x[:5], codes))
    error = jaxvq.codec.read_compressed(tmp_path / "rows.jvq").error
    assert error == pytest.approx(-codec.score(x))
    codec.write_codes(codes[:0], tmp_path / "none.jvq")
    assert jaxvq.Codec.read(tmp_path / "none.jvq")[1].shape == (0, 37)
    with pytest.raises(TypeError, match="write_codes"):
        codec.write(codes, tmp_path / "wrong.jvq")
    with pytest.raises(ValueError, match="another codec"):
        codecs["dot"].write_codes(codes, tmp_path / "wrong.jvq")
    assert not (tmp_path / "wrong.jvq").exists()


def test_bad_input_is_named(codecs, x):
    codec, x = codecs["euclidean"], x[:40]
    index = codec.index(codes := codec.encode(x))
    for call, message in [
        (lambda: jaxvq.Codec(metric="l1").fit(x), "metric must be one of"),
        (lambda: jaxvq.Codec(1208).fit(np.tile(x, 4)), "at most 1200 for 300 features"),
        (lambda: codec.index().search(x), "k=10 neighbours among 0"),
        (lambda: index.add(np.array(codes)), "lost their fingerprint"),
        (lambda: index.add(codecs["cosine"].encode(x)), "another codec"),
        (lambda: index.search(x[:, :9]), "expecting 75 features"),
        (lambda: index.search(1e30 * x), "too far"),
        (lambda: index.search(x, rerank=x[1:]), r"of shape \(40, 75\)"),
        (lambda: index.search(x, rerank=x * np.nan), "of rerank holds NaN"),
        (lambda: index.search(x, rerank=x, candidates=9), "at least 10"),
        (lambda: index.search(x, mask=np.arange(40)), "True or False for each of the 40"),
        (lambda: index.search(x, mask=np.arange(40) < 3), "among 3 rows that the mask"),
        (lambda: index.search(x * np.nan), "NaN"),
        (lambda: index.search(x, candidates=20), "Pass the vectors too"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()
    assert len(index) == 40


def test_an_index_checks_column_names_and_outlives_a_refit(x):
    table = pd.DataFrame(x[:80]).add_prefix("x")
    codec = jaxvq.Codec(8, max_iter=1, random_state=0).fit(table)
    index = codec.index(codec.encode(table))
    before = index.search(table, rerank=table)
    codec.fit(table.iloc[:, ::-1])
    np.testing.assert_array_equal(index.search(table, rerank=table), before)
    with pytest.raises(ValueError, match="same order"):
        index.search(table.iloc[:, ::-1])


def test_the_table_holds_every_entry_that_a_fields_bits_can_name(rng):
    """Here a wide stage comes before a narrow one, and so reaches past it."""
    stages = Multisets(137, 2, 2), Multisets(22, 2, 1)
    x = rng.normal(size=(300, 4))
    model = jaxvq.Codec(16, max_iter=1, random_state=0).fit(x).model_
    codebooks = tuple(np.float32(x[: stage[0]]) for stage in stages)
    searcher = Searcher(dataclasses.replace(model, stages=stages, codebooks=codebooks))
    assert searcher._fine.lookups(x, x[:, 0], False).table.shape[1] == 256
