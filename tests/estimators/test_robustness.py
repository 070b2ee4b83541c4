"""Other containers, refused calls, awkward pieces, forks and many shapes."""

import decimal
import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from sklearn import clone
from sklearn.metrics import adjusted_rand_score

import jaxvq
from jaxvq import SOM, KMeans, hard
from jaxvq._core.data import Dataset, numpy_reader, placement

VALUES = [[0], [1], [10], [11]]


@pytest.mark.parametrize(
    "x",
    [
        jnp.array(VALUES, jnp.bfloat16),
        np.array(VALUES, jnp.bfloat16),
        [[decimal.Decimal(value)] for (value,) in VALUES],
        pd.DataFrame(VALUES, dtype=object),
    ],
    ids=["jax bfloat16", "numpy bfloat16", "decimals", "objects"],
)
def test_other_containers_give_what_floats_give(x, key):
    for codes in KMeans(2).fit(x).codebook_, hard.kmeans(x, 2, key=key).codebook:
        assert sorted(np.ravel(codes)) == [0.5, 10.5]
    assert jaxvq.nearest(x, [[0], [10]])[0].tolist() == [0, 0, 1, 1]


def test_none_and_na_are_gaps():
    rows = [[0, 1], [1, None], [10, 9], [None, 11]]
    model = KMeans(2, allow_missing=True, random_state=0)
    expected = clone(model).fit(np.array(rows, float)).codebook_
    with_na = [[pd.NA if value is None else value for value in row] for row in rows]
    for x in (
        rows,
        pd.DataFrame(with_na),
        pd.DataFrame(rows, dtype="Int64"),
        jnp.array(np.array(rows, float)),
    ):
        np.testing.assert_array_equal(clone(model).fit(x).codebook_, expected)
    with pytest.raises(ValueError, match="NaN at row 1, column 1"):
        KMeans(2).fit(rows)


@pytest.mark.parametrize("seed", [np.random.default_rng, jax.random.key, jax.random.PRNGKey])
def test_generators_and_keys_are_seeds(seed, blobs, tmp_path):
    first, again, other = (KMeans(9, n_init=1, random_state=seed(s)).fit(blobs) for s in (1, 1, 2))
    assert (first.codebook_ == again.codebook_).all() and first.inertia_ != other.inertia_
    jaxvq.save(first, tmp_path / "model.npz")
    assert jaxvq.load(tmp_path / "model.npz").fit(blobs).inertia_ == first.fit(blobs).inertia_


@pytest.mark.parametrize(
    "name", [name for name in jaxvq.__all__ if hasattr(getattr(jaxvq, name), "fit")]
)
def test_a_refused_call_leaves_the_estimator_as_it_was(name, blobs):
    if name == "SequenceVQ":  # the others are quicker to load than to fit
        model = jaxvq.SequenceVQ(2).fit(blobs)
    else:
        model = jaxvq.load(f"{__file__.rpartition('estimators')[0]}released/format1/{name}.npz")
    before, bad = dict(vars(model)), pd.DataFrame([[1, 2], [3, np.nan]], columns=["b", "a"])

    def interrupt(*_):
        raise KeyboardInterrupt

    with pytest.raises(ValueError, match="NaN"):
        model.fit(bad, [0, 1])
    with pytest.raises(KeyboardInterrupt):
        model.fit(
            pd.DataFrame(blobs[:200], columns=list("cba")), blobs[:200, 0], progress=interrupt
        )
    assert vars(model).keys() == before.keys()
    assert all(vars(model)[attribute] is value for attribute, value in before.items())


@pytest.mark.parametrize("shape", [(1, 5), (1, 3), (2, 2), (2, 3)])
@pytest.mark.parametrize("seed", range(3))
def test_a_tiny_map_gives_each_group_a_unit(shape, seed):
    rng, n = np.random.default_rng(seed), np.prod(shape)
    group = rng.integers(n, size=500)
    labels = SOM(shape).fit(20 * np.eye(n)[group] + rng.normal(size=(500, n))).labels_
    assert adjusted_rand_score(group, labels) == 1


@pytest.mark.parametrize("n", [7, 12])
def test_a_map_of_one_row_gives_each_far_group_a_unit(rng, n):
    group = rng.integers(n, size=700)
    labels = SOM((1, n)).fit(20 * np.eye(n)[group] + rng.normal(size=(700, n))).labels_
    assert adjusted_rand_score(group, labels) == 1


@pytest.mark.parametrize("first", ["with a wild row", "of one group"])
@pytest.mark.parametrize("seed", range(4))
def test_an_untypical_first_piece_strands_no_centre(first, seed):
    rng, centres = np.random.default_rng(seed), 10.0 * np.array([[0, 0], [0, 1], [1, 0], [1, 1]])

    def piece(groups=4):
        return centres[rng.integers(groups, size=100)] + rng.normal(size=(100, 2))

    model = KMeans(4, random_state=seed)
    model.partial_fit(piece(1) if first == "of one group" else np.vstack([piece(), [999, 999]]))
    for _ in range(30):
        model.partial_fit(piece())
    assert jaxvq.nearest(centres, model.codebook_)[1].max() < 1
    assert model.counts_.sum() == pytest.approx(3100 + (first != "of one group"))


@pytest.mark.parametrize("seed", range(4))
def test_reordered_centres_keep_their_counts_and_edited_ones_are_refused(seed):
    model = KMeans(2, random_state=seed).fit([[10.0]] * 99 + [[0.0]])
    model.cluster_centers_.sort(axis=0)
    np.testing.assert_allclose(model.partial_fit([[1], [11]]).cluster_centers_, [[0.5], [10.01]])
    model.cluster_centers_ = [[3.0], [7.0]]
    with pytest.raises(ValueError, match="edited after the fit"):
        model.partial_fit([[1], [11]])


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


@pytest.mark.parametrize(
    "model",
    [KMeans(6), SOM((2, 3)), jaxvq.StochasticVQ(6, max_iter=40), jaxvq.GrowingNeuralGas(6)],
    ids=lambda model: type(model).__name__,
)
def test_a_fit_checks_measures_and_places_its_rows_once(model, blobs, monkeypatch):
    calls = []

    def count(owner, name):
        real = getattr(owner, name)
        monkeypatch.setattr(owner, name, lambda *a, **k: calls.append((name, a)) or real(*a, **k))

    count(numpy_reader, "check_finite"), count(Dataset, "_searched_moments")
    count(placement.Chunked, "_stage")
    model.fit(blobs)
    names = [name for name, a in calls if name != "_stage" or len(a[1]) == 400]
    assert names.count("check_finite") == names.count("_searched_moments") == 1
    assert names.count("_stage") <= 1


@pytest.mark.skipif(sys.platform != "linux", reason="it forks, and reads /proc")
def test_a_forked_child_is_refused_at_once_and_many_shapes_stay_bounded():
    script = """
import functools, gc, multiprocessing, numpy as np, jaxvq, pytest
from jaxvq._core.ops import programs
programs._MOST_PROGRAMS = 6
programs._program = functools.lru_cache(6)(programs._program.__wrapped__)
x, mappings = np.random.default_rng(0).normal(size=(100, 3)), []
for k in range(2, 11):
    model = jaxvq.KMeans(k, n_init=1).fit(x)
    gc.collect()
    mappings.append(len(open("/proc/self/maps").readlines()))
assert min(mappings[-3:]) - min(mappings[:3]) < 200, mappings  # each k takes over 100
with multiprocessing.get_context("fork").Pool(1) as pool:
    for call in model.predict, jaxvq.SOM().fit:
        with pytest.raises(RuntimeError, match="spawn"):
            pool.apply_async(call, [x[:7]]).get(timeout=30)
"""
    subprocess.run([sys.executable, "-W", "ignore", "-c", script], check=True, timeout=300)


@pytest.mark.parametrize("seed", range(3))
def test_a_rare_group_keeps_its_centre_through_pieces_that_miss_it(seed):
    rng, centres = np.random.default_rng(seed), np.array([[0, 0], [10, 0], [0, 10], [60, 60]])

    def piece(size):
        return centres[rng.choice(4, size, p=[0.4, 0.3, 0.298, 0.002])] + rng.normal(size=(size, 2))

    model = KMeans(4, random_state=seed).fit(piece(5000))
    for _ in range(40):
        assert jaxvq.nearest(centres, model.partial_fit(piece(256)).codebook_)[1].max() < 4
