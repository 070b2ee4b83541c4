"""Files written by the first release open whole, and give the answers that they gave then."""

import runpy
import shutil
from pathlib import Path

import equinox as eqx
import numpy as np
import optax
import pandas as pd
import pytest

import jaxvq
from jaxvq import soft
from jaxvq.cli import app

WRITER = runpy.run_path(str(Path(__file__).with_name("write_format1.py")))
FILES = WRITER["HERE"]
ANSWERS = dict(np.load(FILES / "answers.npz"))
X = ANSWERS["x"]
Y = np.sin(X[:, 0]) + X[:, 1]


def assert_answers(found, name):
    np.testing.assert_allclose(found, ANSWERS[name], rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("name", WRITER["estimators"]())
def test_estimators(name, tmp_path):
    old = jaxvq.load(FILES / f"{name}.npz")
    jaxvq.save(old, tmp_path / "again.npz")
    for model in old, jaxvq.load(tmp_path / "again.npz"):
        assert model.get_params() == WRITER["estimators"]()[name].get_params()
        assert_answers(model.score(X, Y), f"{name}.score")
        for method in ("predict", "transform", "encode"):
            if hasattr(model, method):
                assert_answers(getattr(model, method)(X[:20]), f"{name}.{method}")
        if hasattr(model, "partial_fit"):
            assert_answers(model.partial_fit(X[:20] + 1).codebook_, f"{name}.partial_fit")


@pytest.mark.parametrize("name", ["Quantizer", "Quantizer-groups", "Chain"])
def test_soft_models(name):
    model = jaxvq.load(FILES / f"{name}.npz")
    assert_answers(model.probabilities(X[:20]), f"{name}.probabilities")
    assert_answers(soft.loss(model, X), f"{name}.loss")


def test_a_soft_model_loads_into_a_new_template(key):
    model = jaxvq.load(FILES / "Quantizer.npz", like=soft.Quantizer.init(X, 6, 3, key=key))
    assert_answers(soft.loss(model, X), "Quantizer.loss")


def test_rules_and_their_results():
    assert_answers([rule.psi(X[:6], X[9]) for rule in jaxvq.load(FILES / "rules.npz")], "rules")
    network, batch = jaxvq.load(FILES / "results.npz")
    assert_answers(network.prototypes, "network")
    assert network.shape == (2, 3) and len(network.graph.edges) == 7
    assert batch.converged and len(batch.energies) == 9


@pytest.mark.parametrize("name", ["layer", "residual"])
def test_layers_go_on_learning(name, tmp_path):
    like = WRITER["layers"]()[name]
    jaxvq.save(jaxvq.load(FILES / f"{name}.npz", like=like), tmp_path / "again.npz")
    layer, state = jaxvq.load(tmp_path / "again.npz", like=like)
    out, state = layer(X[:20], state)
    assert_answers(out.values, f"{name}.values")
    assert_answers(out.loss, f"{name}.loss")
    assert_answers(layer(X[:20], state)[0].values, f"{name}.next")


def test_a_training_loops_file_goes_on_with_its_optimiser():
    like = WRITER["training"]()
    moments, layer, state, own = jaxvq.load(FILES / "training.npz", like=like)
    gradient = eqx.filter_grad(lambda layer: layer(X, state)[0].loss)(layer)
    for adam_state in moments, like[0]:
        assert optax.adam(1e-2).update(gradient, adam_state)[0].shift.any()
    assert layer.commitment == 0.04 and own.codes.tolist() == [0, 1, 2]


def test_compressed_vectors():
    codec, codes = jaxvq.Codec.read(FILES / "vectors.jvq")
    np.testing.assert_array_equal(codec.decode(codes), ANSWERS["vectors"])


def test_a_tables_pipeline(tmp_path):
    paths = FILES / "table.npz", FILES / "table.csv", "-o", tmp_path / "rows.csv"
    app(["apply", *map(str, paths)], standalone_mode=False)
    expected = pd.read_csv(FILES / "table.applied.csv")
    pd.testing.assert_frame_equal(pd.read_csv(tmp_path / "rows.csv")[expected.columns], expected)


def resume(name, fit, folder):
    """The fit's result, once it is known to have skipped the work that the file holds."""
    path, calls = shutil.copy(FILES / f"{name}.checkpoint.npz", folder), []
    with pytest.warns(match="earlier release"), jaxvq.checkpoint(path):
        result = fit(progress=lambda done, *_: calls.append(done))
    whole, made = ANSWERS[f"{name}.calls"]
    assert not Path(path).exists()
    assert name != "KMeans" or calls[0] > 1
    # These stop when they have settled.
    assert len(calls) == whole - made or name in ("KMeans", "StochasticVQ", "StochasticVQ-exact")
    return result


@pytest.mark.parametrize("name", WRITER["estimators"]())
def test_an_estimators_checkpoint_resumes_to_a_fit_as_good(name, tmp_path):
    model = WRITER["estimators"]()[name]
    resume(name, lambda progress: model.fit(X, Y, progress=progress), tmp_path)
    expected = ANSWERS[f"{name}.score"]
    assert model.score(X, Y) >= expected - 0.03 * abs(expected)


@pytest.mark.parametrize("name", ["train", "train_batch"])
def test_a_trainers_checkpoint_resumes_to_a_fit_as_good(name, tmp_path):
    assert resume(name, WRITER["trainers"](X)[name], tmp_path) <= 1.03 * ANSWERS[f"{name}.error"]


@pytest.mark.filterwarnings("ignore:.*earlier release")
def test_a_checkpoint_of_other_settings_is_refused(tmp_path):
    path = shutil.copy(FILES / "SOM.checkpoint.npz", tmp_path)
    with pytest.raises(ValueError, match="other rows, settings"), jaxvq.checkpoint(path):
        jaxvq.SOM((3, 3), lattice="rect", random_state=0).fit(X)
