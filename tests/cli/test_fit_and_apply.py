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
    assert list(rows) == ["name", "c", "a", "b", "code", "distance"]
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
