from pathlib import Path

import numpy as np
import pytest
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import jaxvq
from jaxvq.tables.exchange import export

DATA = Path(__file__).parents[3] / "shared" / "data"


@pytest.mark.parametrize(
    "name, lattice, toroidal, header",
    [
        ("m.cod", "hex", False, ["4 hexa 3 2 gaussian"]),
        ("m.cod", "rect", False, ["4 rect 3 2 gaussian"]),
        ("m.wts", "rect", False, ["%2 3", "%4"]),
        ("m.wts", "rect", True, ["%2 3 1", "%4"]),
    ],
)
def test_maps_survive_a_round_trip(rng, tmp_path, name, lattice, toroidal, header):
    som = jaxvq.SOM.from_codebook(rng.normal(size=(6, 4)), (2, 3), lattice, toroidal)
    export(som, tmp_path / name)
    assert (tmp_path / name).read_text().splitlines()[: len(header)] == header
    loaded = jaxvq.load(tmp_path / name)
    np.testing.assert_array_equal(loaded.codebook_, som.codebook_)
    np.testing.assert_array_equal(loaded.umatrix(), som.umatrix())


@pytest.mark.parametrize("name", ["m.cod", "m.wts"])
def test_comments_keep_what_a_format_has_no_place_for(tmp_path, name):
    names = ["a b", "c\nd", "é", "#"]
    export(jaxvq.SOM.from_codebook(np.eye(4), (2, 2), "hex", True, names), tmp_path / name)
    loaded = jaxvq.load(tmp_path / name)
    assert (loaded.lattice, loaded.toroidal, list(loaded.feature_names_in_)) == ("hex", True, names)


@pytest.mark.parametrize("scaler", [StandardScaler(), StandardScaler(with_mean=False)])
def test_a_standard_scaler_is_exported_with_its_map(rng, tmp_path, scaler):
    x = rng.normal(5, [1, 1000], (50, 2))
    som = jaxvq.SOM.from_codebook(scaler.fit_transform(x)[:6], (2, 3))
    export(model := make_pipeline(scaler, som), tmp_path / "m.cod")
    np.testing.assert_allclose(np.loadtxt(tmp_path / "m.cod", skiprows=1), x[:6])
    np.testing.assert_array_equal(jaxvq.load(tmp_path / "m.cod").predict(x), model.predict(x))


@pytest.mark.parametrize(
    "name, text, message",
    [
        ("m.cod", "1 rect 2 2 bubble\n1\n2\n3\n", "2 x 2 units, but there are 3"),
        ("m.cod", "2 rect 2 1 bubble\n1 2\n3 x\n", r"line 3\), column 'x1'"),
        ("m.cod", "2\n1 2\n3 4\n", "starts with a line"),
        ("m.wts", "%1 2\n%3\n1 2\n3 4\n", "line 3 has 2 values"),
        ("m.wts", "1 2\n3 4\n", "starts with"),
        ("m.cod", "1 rect 2 1 bubble\n# jaxvq scaler {\n1\n2\n", "comment is damaged"),
        ("m.cod", "1 rect 2 1 bubble\n# jaxvq clusters [0]\n1\n2\n", "do not fit"),
    ],
)
def test_broken_maps_are_refused(tmp_path, name, text, message):
    (tmp_path / name).write_text(text)
    with pytest.raises(ValueError, match=f"{name}: .*{message}"):
        jaxvq.load(tmp_path / name)


@pytest.mark.skipif(not DATA.is_dir(), reason="needs ../shared/data")
def test_a_map_trained_by_som_pak_places_its_animals():
    som = jaxvq.load(DATA / "animal.fin_map")
    x = jaxvq.io.read_table(DATA / "animal.dat").numbers.to_numpy()
    assert (som.shape_, som.lattice) == ((3, 4), "rect")
    assert som.predict(x).tolist() == [7, 11, 11, 11, 3, 3, 3, 8, 8, 8, 9, 4, 0, 0, 0, 1]
    assert som.quantization_error(x) == pytest.approx(0.81788, abs=1e-5)


def test_an_exported_map_keeps_its_metric(blobs, tmp_path):
    som = jaxvq.SOM((2, 3), metric="cosine").fit(blobs)
    export(som, tmp_path / "map.cod")
    assert jaxvq.load(tmp_path / "map.cod").score(blobs) == pytest.approx(
        som.score(blobs), rel=1e-3
    )
