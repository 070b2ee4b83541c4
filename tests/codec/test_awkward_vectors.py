"""Ordinary vectors on which a codec is easily and silently wrong."""

import numpy as np
import pytest
from scipy.spatial.distance import cdist

import jaxvq


def recall(found, true):
    return np.sum(found[:, :, None] == true[:, None]) / true.size


def test_far_groups_are_coded_and_searched_as_near_ones_are(rng):
    noise, group = np.float32(rng.normal(size=(1500, 16))), np.arange(1500)[:, None] % 2
    errors = []
    for apart in 100, 3e4:
        x = np.float32(noise + apart * group)
        codec = jaxvq.Codec(64, max_iter=3, random_state=0).fit(x[:1200])
        errors.append(-codec.score(x[1200:]))
    assert errors[1] < 1.2 * errors[0] < 1
    decoded, queries = np.float64(codec.decode(codes := codec.encode(x))), x[:20]
    table = np.sum((queries[:, None] - decoded) ** 2, axis=2)
    expected = np.argsort(table, kind="stable")[:, :10]
    np.testing.assert_array_equal(codec.search(queries, codes)[0], expected)


def test_directions_that_tie_in_float32_are_told_apart(rng):
    x = rng.normal(10_000, 1, (1200, 16))
    codec = jaxvq.Codec(64, metric="cosine", max_iter=3, random_state=0).fit(x)
    index = codec.index(codes := codec.encode(x))

    def neighbours(vectors):
        units, queries = (a / np.linalg.norm(a, axis=1, keepdims=True) for a in (vectors, x[:30]))
        return np.argsort(np.sum((queries[:, None] - units) ** 2, axis=2))[:, :10]

    assert recall(index.search(x[:30])[0], neighbours(codec.decode(codes))) == 1
    assert recall(index.search(x[:30], rerank=x)[0], neighbours(x)) > 0.99


@pytest.mark.parametrize("metric, offset", [("cosine", 300), ("cosine", 1e4), ("euclidean", 300)])
def test_rounding_does_not_pick_the_candidates_of_a_rerank(rng, metric, offset):
    x = rng.normal(offset, 1, (4100, 16))
    if metric == "euclidean":
        x[::2] -= 2 * offset
    codec = jaxvq.Codec(64, metric=metric, max_iter=3, random_state=0).fit(x[:1200])
    index = codec.index(codec.encode(x[100:]))
    true = np.argsort(cdist(x[:100], x[100:], metric))
    for k, candidates in (10, None), (1, 1000):
        found = index.search(x[:100], k, rerank=x[100:], candidates=candidates)[0]
        assert recall(found, true[:, :k]) > 0.99


def test_dot_keeps_the_lengths_of_rows_or_refuses_them(rng):
    x = rng.normal(size=(3000, 16))
    x *= rng.lognormal(size=(3000, 1)) / np.linalg.norm(x, axis=1, keepdims=True)
    codec = jaxvq.Codec(32, metric="dot", max_iter=5, random_state=0).fit(x)
    queries = rng.normal(size=(200, 16))
    true = np.argsort(-queries @ x.T)[:, :10]
    assert recall(codec.search(queries, codec.encode(x))[0], true) > 0.7
    for factor in 10, 1000:
        lengths = np.linalg.norm(codec.decode(codec.encode(factor * x[:50])), axis=1)
        assert np.median(lengths / np.linalg.norm(factor * x[:50], axis=1)) > 0.85
    with pytest.raises(ValueError, match="Row 1 .* keeps lengths up to"):
        codec.encode(x[:2] * [[1], [1e9]])


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:X has 16 distinct rows")
@pytest.mark.parametrize("seed", range(3))
def test_a_few_rows_among_zeros_are_coded_well(rng, seed):
    x = np.zeros((3015, 64), np.float32)
    x[::201] = rng.normal(size=(15, 64))
    codec = jaxvq.Codec(128, max_iter=2, random_state=seed).fit(x)
    assert -codec.score(x[::201]) < 64 / 16  # the bound for new rows, at two bits a feature


def test_a_fit_to_fewer_rows_than_features_says_so_and_finds_no_square_matrix(rng, monkeypatch):
    x, eigh, sizes = np.float32(rng.normal(size=(40, 4100))), np.linalg.eigh, []
    monkeypatch.setattr(np.linalg, "eigh", lambda a: sizes.append(len(a)) or eigh(a))
    with pytest.warns(UserWarning, match="40 distinct rows and 4100 features.*far worse") as caught:
        codec = jaxvq.Codec(128, max_iter=1, random_state=0).fit(x)
    assert caught[0].filename == __file__ and max(sizes) <= 128
    assert -codec.score(x) < 0.7 * 4100
