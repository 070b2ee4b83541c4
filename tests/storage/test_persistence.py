import pickle
import subprocess
import sys

import chex
import equinox as eqx
import jax
import numpy as np
import pytest

import jaxvq
from jaxvq import SOM, KMeans, NeuralGas, graphs, soft
from jaxvq.io import _archive


def test_an_estimator_comes_back_whole(blobs, tmp_path):
    vq = jaxvq.StochasticVQ(6, 3, random_state=0).fit(blobs + 1e9)
    jaxvq.save(vq, tmp_path / "model.npz")
    for copy in jaxvq.load(tmp_path / "model.npz"), pickle.loads(pickle.dumps(vq)):
        assert copy.get_params() == vq.get_params() and vars(copy).keys() == vars(vq).keys()
        np.testing.assert_array_equal(copy.codebook_, vq.codebook_)
        np.testing.assert_array_equal(copy.transform(blobs + 1e9), vq.transform(blobs + 1e9))


def test_built_in_modules_need_no_template(blobs, key, tmp_path):
    lower = soft.Quantizer.init(
        blobs, 6, key=key, n_groups=2, leak=soft.lattice_leak(graphs.ring(3))
    )
    model = soft.Chain(
        [lower, soft.Quantizer.init(lower.probabilities(blobs), 2, 2, "exact", key=key)]
    )
    jaxvq.save(model, tmp_path / "model.npz")
    assert eqx.tree_equal(jaxvq.load(tmp_path / "model.npz"), model, typematch=True)


def test_own_modules_load_into_a_matching_template_only(blobs, tmp_path):
    def make(seed, width=8, n_events=2):
        key = jax.random.key(seed)
        encoder = soft.SoftmaxEncoder.of(eqx.nn.MLP(3, 4, width, 1, key=key), 4)
        return soft.Quantizer.init(blobs + seed, 4, n_events, encoder, key=key)

    jaxvq.save(make(0), path := tmp_path / "model.npz")
    loaded = jaxvq.load(path, like=make(1))
    chex.assert_trees_all_equal(loaded.probabilities(blobs), make(0).probabilities(blobs))
    for like, message in [
        (None, "like=model"),
        (make(1, 9), r"\(8, 3\)"),
        (make(1, 8, 3), "n_events"),
    ]:
        with pytest.raises(ValueError, match=message):
            jaxvq.load(path, like=like)


def test_damage_anywhere_is_an_error_or_harmless(blobs, key, tmp_path):
    model, path = soft.Quantizer.init(blobs, 4, key=key), tmp_path / "model.npz"
    jaxvq.save(model, path)
    whole = path.read_bytes()
    flips = [whole[:i] + bytes([whole[i] ^ 0x15]) + whole[i + 1 :] for i in range(0, len(whole), 7)]
    refused = 0
    for damaged in [b"", b"a,b\n1,2\n", whole[:-30], whole[: len(whole) // 2], *flips]:
        path.write_bytes(damaged)
        try:
            assert eqx.tree_equal(jaxvq.load(path), model)
        except ValueError as error:
            assert "damaged" in str(error)
            refused += 1
    assert refused > len(flips) / 2


def test_a_later_format_is_refused(tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(_archive, "FORMAT_VERSION", 99)
        jaxvq.save(jaxvq.StochasticVQ(), tmp_path / "model.npz")
    with pytest.raises(ValueError, match="format 99"):
        jaxvq.load(tmp_path / "model.npz")


def test_another_process_fits_and_loads_the_same(blobs, tmp_path):
    models = [KMeans(5, random_state=7), SOM((2, 3)), NeuralGas(5, method="online", random_state=7)]
    np.save(tmp_path / "x.npy", blobs)
    for number, model in enumerate(models):
        first = model.fit(blobs).codebook_
        np.testing.assert_array_equal(model.fit(blobs).codebook_, first)
        jaxvq.save(model, tmp_path / f"{number}.npz")
        (tmp_path / f"{number}.pickle").write_bytes(pickle.dumps(model))
    script = """
import pickle, jaxvq, numpy as np, sklearn
x = np.load("x.npy")
for number in range(3):
    saved, pickled = jaxvq.load(f"{number}.npz"), pickle.load(open(f"{number}.pickle", "rb"))
    again = sklearn.clone(saved).fit(x)
    for model in saved, pickled:
        assert model.get_params() == again.get_params() and vars(model).keys() == vars(again).keys()
        assert (model.codebook_ == again.codebook_).all()
        assert (model.predict(x) == again.labels_).all()
        if number == 1:
            np.testing.assert_equal(model.positions_, again.positions_)
            np.testing.assert_equal(model.umatrix(), again.umatrix())
"""
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)


@pytest.mark.parametrize("seed", [np.random.default_rng, jax.random.key, jax.random.PRNGKey])
def test_generators_and_keys_are_seeds(seed, blobs, tmp_path):
    first, again, other = (KMeans(9, n_init=1, random_state=seed(s)).fit(blobs) for s in (1, 1, 2))
    assert (first.codebook_ == again.codebook_).all() and first.inertia_ != other.inertia_
    jaxvq.save(first, tmp_path / "model.npz")
    assert jaxvq.load(tmp_path / "model.npz").fit(blobs).inertia_ == first.fit(blobs).inertia_
