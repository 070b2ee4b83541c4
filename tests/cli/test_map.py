import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import adjusted_rand_score

import jaxvq

PENGUINS = Path(__file__).parents[3] / "shared" / "data" / "penguins.csv"


@pytest.fixture
def table(rng, command):
    """Three groups, which a column of large noise hides unless the columns are scaled."""
    kind = np.arange(150) % 3
    x = np.eye(3)[kind] + rng.normal(0, 0.05, (150, 3))
    frame = pd.DataFrame(x, columns=["a", "b", "c"]).assign(noise=rng.normal(0, 1e3, 150))
    frame.assign(kind=np.array(["=1+1", "v", "w"])[kind]).to_csv("table.csv")


@pytest.mark.skipif(not PENGUINS.exists(), reason="needs ../shared/data")
def test_penguins_fall_into_their_species(command):
    Path("p.csv").write_bytes(PENGUINS.read_bytes())
    result = command("map p.csv --label species --ignore year --clusters 3 -o out")
    assert "species (label), island (text), sex (text), year (asked)" in result.err
    lines = Path("out/rows.csv").read_text().splitlines()
    assert [line.rsplit(",", 4)[0] for line in lines] == PENGUINS.read_text().splitlines()
    rows = pd.read_csv("out/rows.csv")
    assert np.flatnonzero(rows["code"].isna()).tolist() == [3, 271]
    assert adjusted_rand_score(rows["species"], rows["cluster"].fillna(-1)) >= 0.79


def test_a_sample_trains_a_map_that_apply_and_export_agree_with(command, table):
    result = command("map table.csv --label kind --sample 100 --ignore noise -o out --json")
    figures = json.loads(result.out)
    assert (figures["rows"], figures["clusters"], figures["adjusted_rand_index"]) == (150, 3, 1)
    assert figures["left_out"] == {"Unnamed: 0": "row number", "noise": "asked", "kind": "label"}
    assert "Trained on 100 rows" in result.err and "\x1b" not in result.err
    assert pd.read_csv("out/rows.csv")["kind"][0] == "'=1+1"
    assert "50 cells in out/rows.csv gained a leading apostrophe" in result.err

    command("apply out/model.npz table.csv -o again.csv")
    assert Path("again.csv").read_bytes() == Path("out/rows.csv").read_bytes()
    command("export out/model.npz -o map.cod")
    scaler, som = jaxvq.load("out/model.npz")
    assert list(jaxvq.load("map.cod").feature_names_in_) == figures["features"]
    np.testing.assert_allclose(
        np.loadtxt("map.cod", skiprows=1), scaler.inverse_transform(som.codebook_)
    )


@pytest.mark.parametrize("flag, index", [("", 1), ("--no-scale", 0)])
def test_scaling_lets_small_columns_count(command, table, flag, index):
    result = command(f"map table.csv --label kind {flag} --clusters 3 -o out --json")
    assert json.loads(result.out)["adjusted_rand_index"] == pytest.approx(index, abs=0.1)


def test_a_late_failure_leaves_the_earlier_output(command, table, monkeypatch):
    def fail(*_, **__):
        raise OSError("No space left")

    monkeypatch.setattr("jaxvq.cli.mapping.write_report", fail)
    Path("out").mkdir()
    Path("out/rows.csv").write_text("earlier")
    assert command("map table.csv -o out").status == 2
    assert {path.name: path.read_text() for path in Path("out").iterdir()} == {
        "rows.csv": "earlier"
    }


def test_the_input_is_not_overwritten(command, table):
    before = Path("table.csv").rename("rows.csv").read_bytes()
    assert "would overwrite an input" in command("map rows.csv -o .").err
    assert Path("rows.csv").read_bytes() == before
