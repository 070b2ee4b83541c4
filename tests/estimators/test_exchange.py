from pathlib import Path

import numpy as np
import pytest

import jaxvq
from jaxvq.estimators.exchange import export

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


@pytest.mark.parametrize("name, lost", [("m.cod", "planar"), ("m.wts", "rectangular")])
def test_what_a_format_loses_is_said(tmp_path, name, lost):
    with pytest.warns(UserWarning, match=lost):
        export(jaxvq.SOM.from_codebook(np.eye(4), (2, 2), "hex", True), tmp_path / name)


@pytest.mark.parametrize(
    "name, text, message",
    [
        ("m.cod", "1 rect 2 2 bubble\n1\n2\n3\n", "2 x 2 units, but there are 3"),
        ("m.cod", "2 rect 2 1 bubble\n1 2\n3 x\n", r"line 3\), column 'x1'"),
        ("m.cod", "2\n1 2\n3 4\n", "starts with a line"),
        ("m.wts", "%1 2\n%3\n1 2\n3 4\n", "line 3 has 2 values"),
        ("m.wts", "1 2\n3 4\n", "starts with"),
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
