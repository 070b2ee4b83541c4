import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import jaxvq


@pytest.fixture
def table(blobs, command):
    frame = pd.DataFrame(blobs * [1, 1000, 0.01], columns=["a", "b", "c"]).assign(name="text")
    frame.to_csv("table.csv", index=False)
    return frame


def test_a_table_is_standardised_and_matched_by_name(command, table):
    fit = command("fit table.csv --codes 6 --events 3 -o model.npz --json")
    figures, model = json.loads(fit.out), jaxvq.load("model.npz")
    assert (fit.status, figures["rows"], figures["features"]) == (0, 400, ["a", "b", "c"])
    assert figures["error"] == pytest.approx(-model.score(table[["a", "b", "c"]]))
    assert figures["d1"] + figures["d2"] < figures["kmeans_error"]
    np.testing.assert_allclose(model[0].scale_, table[["a", "b", "c"]].std(ddof=0))

    table[["name", "c", "a", "b"]].to_csv("shuffled.csv", index=False)
    assert command("apply model.npz shuffled.csv -o out.csv").status == 0
    rows = pd.read_csv("out.csv")
    assert list(rows) == ["name", "c", "a", "b", "code", "distance", "unusual"]
    np.testing.assert_array_equal(rows["code"], model[-1].labels_)
    offsets = model[0].transform(table[["a", "b", "c"]]) - model[-1].codebook_[rows["code"]]
    np.testing.assert_allclose(rows["distance"], np.linalg.norm(offsets, axis=1))


def test_vectors_are_not_rescaled(command, blobs):
    np.save("x.npy", blobs)
    out = command("fit x.npy --codes 6 --events 3 --encoder exact -o model.npz").out
    assert all(label in out for label in ("D1", "D2", "bits", "codes in use", "k-means (n = 1)"))
    expected = jaxvq.StochasticVQ(6, 3, "exact", random_state=0).fit(blobs)
    np.testing.assert_array_equal(jaxvq.load("model.npz").codebook_, expected.codebook_)


@pytest.mark.parametrize(
    ("text", "line", "message"),
    [
        ("a,b\n1,2\n3,inf\n", "fit in.csv --codes 2", "row 2"),
        ("", "fit in.csv", "empty"),
        ("a,b\n1,2\n3,5\n", "fit in.csv", "more codes (32) than rows"),
        ("a,b\n1,2\n3,5\n", "apply in.csv digits", "not a jaxvq model"),
        ("a,b\n1,2\n3,\n4,5\n", "fit in.csv --method gas", "row 2 (line 3), column 'b'"),
        ("", "fit in.csv --method kmeans --events 2", "--events does not apply"),
        ("", "fit in.csv --method som --shape 3", "such as 8x12"),
        ("", "fit in.csv --method recruiting", "--target"),
        ("a,b\n1,2\n3,5\n", "map in.csv --label c", "no column 'c'"),
        ("a,b\n1,2\n3,5\n", "map in.csv --clusters 9", "Cannot make 9 clusters"),
        ("", "fit absent.csv", "absent.csv"),
    ],
)
def test_bad_input_exits_with_one_message_and_no_output(command, text, line, message):
    Path("in.csv").write_text(text)
    result = command(f"{line} -o out")
    assert (result.status, result.out) == (2, "") and message in result.err.splitlines()[-1]
    assert [path.name for path in Path().iterdir()] == ["in.csv"]


def test_an_input_is_never_overwritten(command, table):
    before = Path("table.csv").read_bytes()
    assert "overwrite" in command("fit table.csv -o ./table.csv").err
    assert Path("table.csv").read_bytes() == before


@pytest.mark.parametrize(
    "options",
    ["kmeans --codes 5", "som --shape 2x3", "som --codes 6"]
    + [f"{method} --codes 6 --max-iter 2" for method in ("gas", "gng", "gcs", "grid", "gsom")],
)
def test_every_hard_method_reports_the_error_that_apply_finds(command, table, options):
    figures = json.loads(command(f"fit table.csv --method {options} -o m.npz --json").out)
    assert figures["codes"] <= 6 and figures["iterations"] > 0
    assert command("apply m.npz table.csv -o out.csv").status == 0
    assert figures["error"] == pytest.approx(np.mean(pd.read_csv("out.csv")["distance"] ** 2))


def test_recruiting_predicts_its_target(command, table):
    table.assign(y=100 + 2 * table["a"]).to_csv("in.csv", index=False)
    fit = command("fit in.csv --method recruiting --target y --codes 4 -o m.npz --json")
    assert json.loads(fit.out)["features"] == ["a", "b", "c"]
    assert command("apply m.npz table.csv -o out.csv").status == 0
    np.testing.assert_allclose(pd.read_csv("out.csv")["prediction"], 100 + 2 * table["a"], atol=1)


def test_a_two_valued_column_helps_to_predict(command, table):
    member = np.arange(len(table)) % 2
    table.assign(member=np.where(member, "yes", "no"), y=50 * member).to_csv("in.csv", index=False)
    fit = command("fit in.csv --method recruiting --target y --codes 4 --json")
    assert json.loads(fit.out)["r2"] > 0.95


def test_gaps_are_filled_in_the_users_units(command):
    Path("in.csv").write_text("a,b\n0,100\n1,100\n10,900\n11,900\n10.5,\nNA,NA\n")
    assert command("fit in.csv --method kmeans --codes 2 -o m.npz").status == 0
    assert command("apply m.npz in.csv --fill -o out.csv").status == 0
    assert pd.read_csv("out.csv")["b_filled"][4] == pytest.approx(900)
    assert Path("out.csv").read_text().splitlines()[-1] == "NA,NA,,,,,"


def test_a_vector_file_is_never_copied_whole(command, rng, monkeypatch):
    monkeypatch.setattr("jaxvq.tables.pipelines._ELEMENTS_PER_BLOCK", 1000)
    x = rng.integers(256, size=(1200, 4), dtype=np.uint8)
    np.column_stack([np.tile(np.uint8([4, 0, 0, 0]), (len(x), 1)), x]).tofile("x.bvecs")
    seen, validate = [], jaxvq.estimators.base.validated

    def watch(self, *arguments, **options):
        seen.append(validate(self, *arguments, **options))
        return seen[-1]

    monkeypatch.setattr("jaxvq.estimators.base.validated", watch)
    assert command("fit x.bvecs --method kmeans --codes 3 -o m.npz").status == 0
    assert command("apply m.npz x.bvecs -o out.csv").status == 0
    assert seen and not any(rows.flags.writeable for rows in seen)  # Only the file is read-only.
    np.testing.assert_array_equal(pd.read_csv("out.csv")["code"], jaxvq.load("m.npz").labels_)


def test_exports_are_in_the_users_units(command, table):
    command("fit table.csv --method kmeans --codes 5 -o m.npz")
    means = table[["a", "b", "c"]].groupby(jaxvq.load("m.npz")[-1].labels_).mean()
    assert command("export m.npz -o c.csv").status == command("export m.npz -o c.npy").status == 0
    np.testing.assert_allclose(np.load("c.npy"), means, rtol=0.02)
    np.testing.assert_allclose(pd.read_csv("c.csv")[["a", "b", "c"]], np.load("c.npy"))
    assert "--method som" in command("export m.npz -o c.cod").err and not Path("c.cod").exists()


@pytest.mark.parametrize("name", ["", "map", "fit", "apply", "export"])
def test_help_has_examples(command, name):
    assert f"  jaxvq {name}" in command(f"{name} --help").out.partition("Examples:")[2]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("fit table.csv -o centres.csv", "would hold a model"),
        ("apply model.npz table.csv -o rows.xlsx", "would hold CSV"),
        ("fit table.csv --method recruiting --target a --ignore a", "both the target"),
    ],
)
def test_contradictions_are_refused(command, table, line, message):
    assert message in command(line).err and [path.name for path in Path().iterdir()] == [
        "table.csv"
    ]


def test_a_finished_fit_leaves_no_checkpoint(command, table):
    assert command("fit table.csv --method kmeans --checkpoint saved.npz").status == 0
    assert not Path("saved.npz").exists()
    Path("saved.npz").write_text("notes")
    assert "damaged" in command("fit table.csv --method kmeans --checkpoint saved.npz").err
