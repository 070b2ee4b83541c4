"""Files written by each release open whole, and give the answers that they gave then."""

import runpy
import shutil
import warnings
from pathlib import Path

import equinox as eqx
import numpy as np
import optax
import pandas as pd
import pytest

import jaxvq
from jaxvq import soft
from jaxvq.cli import app

WRITER = runpy.run_path(str(Path(__file__).with_name("write_files.py")))
FILES = {version: WRITER["folder"](version) for version in (1, 2)}
ANSWERS = {version: dict(np.load(folder / "answers.npz")) for version, folder in FILES.items()}
X = ANSWERS[1]["x"]
Y = np.sin(X[:, 0]) + X[:, 1]

each_format = pytest.mark.parametrize("version", FILES)


def each(kind, *given):
    """Every format, with the name of each thing of this kind that was written in it."""
    cases = [(version, name) for version in FILES for name in WRITER[kind](*given, version)]
    return pytest.mark.parametrize(("version", "name"), cases)


def assert_answers(found, version, name):
    np.testing.assert_allclose(found, ANSWERS[version][name], rtol=1e-4, atol=1e-5)


@each("estimators")
def test_estimators(version, name, tmp_path):
    old = jaxvq.load(FILES[version] / f"{name}.npz")
    jaxvq.save(old, tmp_path / "again.npz")
    for model in old, jaxvq.load(tmp_path / "again.npz"):
        assert model.get_params() == WRITER["estimators"](version)[name].get_params()
        assert_answers(model.score(X, Y), version, f"{name}.score")
        for method in ("predict", "transform", "encode"):
            if hasattr(model, method):
                assert_answers(getattr(model, method)(X[:20]), version, f"{name}.{method}")
        if f"{name}.partial_fit" in ANSWERS[version]:
            # Here that release also moved a centre, and so changed three, by a rule of its own.
            kept = [0, 2, 4] if (version, name) == (2, "KMeans") else np.s_[:]
            found, expected = model.partial_fit(X[:20] + 1), ANSWERS[version][f"{name}.partial_fit"]
            np.testing.assert_allclose(found.codebook_[kept], expected[kept], rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("name", ["SequenceVQ", "SequenceVQ-causal"])
def test_a_sequence_model_finds_the_states_and_the_cost_that_it_stored(name):
    model, rows = jaxvq.load(FILES[2] / f"{name}.npz"), ANSWERS[2]["x"]
    np.testing.assert_array_equal(model.predict(rows), model.labels_)
    np.testing.assert_allclose(model.cost(rows), model.cost_, rtol=1e-9)
    np.testing.assert_allclose(model.covariance_, model.sigma_**2 * np.eye(3))


@each_format
@pytest.mark.parametrize("name", ["Quantizer", "Quantizer-groups", "Chain"])
def test_soft_models(version, name):
    model = jaxvq.load(FILES[version] / f"{name}.npz")
    assert_answers(model.probabilities(X[:20]), version, f"{name}.probabilities")
    assert_answers(soft.loss(model, X), version, f"{name}.loss")


@each_format
def test_a_soft_model_loads_into_a_new_template(version, key):
    model = jaxvq.load(FILES[version] / "Quantizer.npz", like=soft.Quantizer.init(X, 6, 3, key=key))
    assert_answers(soft.loss(model, X), version, "Quantizer.loss")


@pytest.mark.parametrize("encoder", ["softmax", "network"])
def test_a_soft_model_goes_on_with_its_optimiser(encoder, tmp_path):
    like = WRITER["own_loop"](X, encoder)
    jaxvq.save(jaxvq.load(FILES[2] / f"loop-{encoder}.npz", like=like), tmp_path / "again.npz")
    model, _ = WRITER["own_step"](*jaxvq.load(tmp_path / "again.npz", like=like), X)
    assert_answers(model.probabilities(X[:20]), 2, f"loop-{encoder}.next")


@each_format
def test_rules_and_their_results(version):
    rules = jaxvq.load(FILES[version] / "rules.npz")
    assert_answers([rule.psi(X[:6], X[9]) for rule in rules], version, "rules")
    network, batch = jaxvq.load(FILES[version] / "results.npz")
    assert_answers(network.prototypes, version, "network")
    assert network.shape == (2, 3) and len(network.graph.edges) == 7
    assert batch.converged and len(batch.energies) == 9


@each("layers")
def test_layers_go_on_learning(version, name, tmp_path):
    like = WRITER["layers"](version)[name]
    jaxvq.save(jaxvq.load(FILES[version] / f"{name}.npz", like=like), tmp_path / "again.npz")
    layer, state = jaxvq.load(tmp_path / "again.npz", like=like)
    out, state = layer(X[:20], state)
    assert_answers(out.values, version, f"{name}.values")
    assert_answers(out.loss, version, f"{name}.loss")
    assert_answers(layer(X[:20], state)[0].values, version, f"{name}.next")


@each_format
def test_a_training_loops_file_goes_on_with_its_optimiser(version):
    like = WRITER["training"]()
    moments, layer, state, own = jaxvq.load(FILES[version] / "training.npz", like=like)
    gradient = eqx.filter_grad(lambda layer: layer(X, state)[0].loss)(layer)
    for adam_state in moments, like[0]:
        assert optax.adam(1e-2).update(gradient, adam_state)[0].shift.any()
    assert layer.commitment == {1: 0.04, 2: 0.002}[version] and own.codes.tolist() == [0, 1, 2]


@pytest.mark.parametrize(("version", "name"), [(1, "vectors"), (2, "vectors"), (2, "trellis")])
def test_compressed_vectors(version, name):
    codec, codes = jaxvq.Codec.read(FILES[version] / f"{name}.jvq")
    np.testing.assert_allclose(codec.decode(codes), ANSWERS[version][name], atol=1e-6)


@each_format
def test_a_tables_pipeline(version, tmp_path):
    paths = FILES[version] / "table.npz", FILES[version] / "table.csv", "-o", tmp_path / "rows.csv"
    app(["apply", *map(str, paths)], standalone_mode=False)
    expected = pd.read_csv(FILES[version] / "table.applied.csv")
    pd.testing.assert_frame_equal(pd.read_csv(tmp_path / "rows.csv")[expected.columns], expected)


def resume(version, name, fit, folder):
    """The fit's result, once it is known to have skipped the work that the file holds."""
    path, calls = shutil.copy(FILES[version] / f"{name}.checkpoint.npz", folder), []
    with warnings.catch_warnings(record=True) as caught, jaxvq.checkpoint(path):
        result = fit(progress=lambda done, *_: calls.append(done))
    assert version > 1 or any("earlier release" in str(warning.message) for warning in caught)
    whole, made = ANSWERS[version][f"{name}.calls"]
    assert not Path(path).exists()
    assert name != "KMeans" or calls[0] > 1
    # These stop when they have settled, or begin a new recipe from the saved weights.
    is_open = name.startswith(("KMeans", "StochasticVQ")) or name in ("train", "alternate")
    assert len(calls) == whole - made or is_open or name == "SequenceVQ"
    return result


@each("estimators")
def test_an_estimators_checkpoint_resumes_to_a_fit_as_good(version, name, tmp_path):
    model, rows = WRITER["estimators"](version)[name], WRITER["rows_for"](name, X)
    resume(version, name, lambda progress: model.fit(rows, Y, progress=progress), tmp_path)
    expected = ANSWERS[version][f"{name}.score"]
    assert model.score(X, Y) >= expected - 0.03 * abs(expected)


@each("trainers", X)
def test_a_trainers_checkpoint_resumes_to_a_fit_as_good(version, name, tmp_path):
    error = resume(version, name, WRITER["trainers"](X, version)[name], tmp_path)
    assert error <= 1.03 * ANSWERS[version][f"{name}.error"]


@each_format
@pytest.mark.filterwarnings("ignore:.*earlier release")
@pytest.mark.parametrize("name", ["train", "StochasticVQ", "StochasticVQ-exact"])
def test_a_checkpoint_whose_recipe_has_gone_resumes_from_its_latest_codes(version, name, tmp_path):
    path = shutil.copy(FILES[version] / f"{name}.checkpoint.npz", tmp_path)
    with np.load(path) as file:
        last = max(int(entry.split(".")[0]) for entry in file if entry[0].isdigit())
        codes = file[f"{last}.state.{0 if name.endswith('exact') else 2}"]
    expected = X.mean(axis=0) + codes * np.sqrt(X.var(axis=0).sum())
    model = soft.Quantizer.init(
        X, 6, 3, "exact" if "exact" in name else "softmax", key=WRITER["KEY"]
    )
    with jaxvq.checkpoint(path):
        if name != "train":  # its seed comes first
            WRITER["estimators"](version)[name]._key()
        still, _ = soft.train(model, X, optax.sgd(0.0), steps=1, key=WRITER["KEY"])
    np.testing.assert_allclose(still.codebook, expected, rtol=1e-5)


@each_format
@pytest.mark.filterwarnings("ignore:.*earlier release")
def test_a_checkpoint_of_other_settings_is_refused(version, tmp_path):
    path = shutil.copy(FILES[version] / "SOM.checkpoint.npz", tmp_path)
    with pytest.raises(ValueError, match="other rows, settings"), jaxvq.checkpoint(path):
        jaxvq.SOM((3, 3), lattice="rect", random_state=0).fit(X)


@pytest.mark.parametrize("name", ["SOM", "GrowingNeuralGas"])
def test_a_checkpoint_resumes_though_its_start_is_now_rounded_differently(name, tmp_path):
    path, calls = shutil.copy(FILES[2] / f"{name}.checkpoint.npz", tmp_path), []
    with pytest.warns(match="earlier release"), jaxvq.checkpoint(path):
        WRITER["estimators"](2)[name].fit(X * (1 + 1e-6), progress=lambda *a: calls.append(a))
    whole, made = ANSWERS[2][f"{name}.calls"]
    assert len(calls) == whole - made


def test_kmeans_goes_on_from_old_passes_with_a_warning_but_refuses_new_ones_of_another_fit(
    tmp_path,
):
    old = shutil.copy(FILES[2] / "KMeans-gaps.checkpoint.npz", tmp_path)
    model, rows = WRITER["estimators"](2)["KMeans-gaps"], WRITER["rows_for"]("KMeans-gaps", X)

    def stop(*_):
        raise KeyboardInterrupt

    with pytest.warns(match="earlier release"):
        with pytest.raises(KeyboardInterrupt), jaxvq.checkpoint(old):
            model.fit(rows, progress=stop)
        with jaxvq.checkpoint(old):
            model.fit(rows)
    assert not Path(old).exists()
    with pytest.raises(KeyboardInterrupt), jaxvq.checkpoint(old):
        jaxvq.hard.kmeans(X, 6, start=X[:6], progress=stop)
    with pytest.raises(ValueError, match="other rows"), jaxvq.checkpoint(old):
        jaxvq.hard.kmeans(np.tile(X, (200, 1)), 6, key=WRITER["KEY"])
