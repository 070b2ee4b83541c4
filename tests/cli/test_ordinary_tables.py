"""Tables as businesses keep them, with no flag but `--label`."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import load_wine
from sklearn.metrics import adjusted_rand_score

import jaxvq
from benchmarks.table_map import shoppers
from jaxvq.report.table import map_rows

DATA = Path(__file__).parents[3] / "shared" / "data"
needs_data = pytest.mark.skipif(not DATA.is_dir(), reason="needs ../shared/data")
AMOUNTS = ["basket", "visits", "salary", "idle_days"]


@pytest.fixture(scope="module")
def table():
    return shoppers(600, seed=71)


@pytest.fixture(scope="module")
def model(table, tmp_path_factory):
    folder = tmp_path_factory.mktemp("shoppers")
    table.to_csv(folder / "t.csv", index=False)
    jaxvq.save(map_rows(jaxvq.io.read_table(folder / "t.csv")).model, folder / "model.npz")
    return folder / "model.npz"


def mapped(frame, tmp_path, **options):
    pd.DataFrame(frame).rename(columns=str).add_prefix("c").to_csv(tmp_path / "t.csv", index=False)
    return map_rows(jaxvq.io.read_table(tmp_path / "t.csv"), **options)


def holds_any(path, cells):
    content = Path(path).read_bytes()
    codecs = "utf-8", "utf-32-le"  # NumPy stores text as the second.
    return any(cell.encode(codec) in content for cell in cells[::20] for codec in codecs)


def test_four_segments_are_found_and_nobody_is_named(command, table):
    table.to_csv("t.csv", index=False)
    result = command("map t.csv --label kind -o out --json")
    figures, rows = json.loads(result.out), pd.read_csv("out/rows.csv")
    assert (figures["features"], figures["clusters"]) == (AMOUNTS, 4)
    assert adjusted_rand_score(table["kind"], rows["cluster"]) > 0.9
    wild = np.flatnonzero(table["basket"] > 1e5) + 1
    assert figures["unusual_rows"] == wild.tolist()
    assert f"basket in rows {', '.join(map(str, wild))}" in result.err
    assert set(rows["unusual"][wild - 1]) == {"basket too high"}
    for name in ("report.html", "model.npz"):
        assert not holds_any(f"out/{name}", [*table["full_name"], *table["contact"]])
    assert "No other column's cells stand beside a row" in result.err

    result = command("map out/rows.csv --label kind --show Full_Name -o again")
    assert pd.read_csv("again/rows.csv")["code"].equals(rows["code"])
    assert "also shows full_name" in result.err and holds_any(
        "again/report.html", table["full_name"]
    )
    assert not holds_any("again/report.html", table["contact"])


@pytest.mark.parametrize(
    "flags, message",
    [("--show nobody", "no column 'nobody'"), ("--plain-scale --no-scale", "contradict")],
)
def test_bad_flags_are_refused_before_the_fit(command, table, flags, message):
    table.to_csv("t.csv", index=False)
    assert message in command(f"map t.csv {flags} -o out").err and not Path("out").exists()


@needs_data
@pytest.mark.parametrize(
    "name, label, least",
    [
        ("customers.csv", "segment", 0.95),
        ("penguins.csv", "species", 0.625),
        ("seeds_dataset.txt", "x7", 0.446),
        ("winequality-red.csv", "quality", 0.025),
    ],
)
def test_real_tables_agree_with_their_labels(name, label, least):
    found = map_rows(jaxvq.io.read_table(DATA / name, label=label))
    assert found.quality.adjusted_rand_index >= least


def test_wines_fall_into_their_cultivars(tmp_path):
    x, cultivar = load_wine(return_X_y=True)
    assert adjusted_rand_score(cultivar, mapped(x, tmp_path).of_row) >= 0.835


@pytest.mark.parametrize("cells, value", [(slice(None), -999), (2, 300)])
@pytest.mark.parametrize("as_table", [True, False])
def test_a_wild_row_captures_no_cluster(rng, tmp_path, cells, value, as_table):
    group = np.arange(600) % 4
    x = 10 * np.eye(4)[group] + rng.normal(size=(600, 4))
    x[17, cells] = value
    found = mapped(x, tmp_path) if as_table else map_rows(x)
    assert found.n_clusters == 4 and np.flatnonzero(found.unusual.marked(600)).tolist() == [17]
    assert adjusted_rand_score(np.delete(group, 17), np.delete(found.of_row, 17)) == 1


def test_fifteen_groups_are_fifteen_clusters(rng, tmp_path):
    group = np.arange(600) % 15
    x = rng.uniform(5, 100, (15, 4))[group] + rng.normal(size=(600, 4))
    assert adjusted_rand_score(group, mapped(x, tmp_path).of_row) == 1


def test_noise_has_no_clusters(command, rng, tmp_path):
    assert mapped(rng.integers(1, 6, (600, 4)), tmp_path).n_clusters == 1
    pd.DataFrame(rng.normal(size=(600, 4)), columns=AMOUNTS).to_csv("t.csv", index=False)
    result = command("map t.csv -o out")
    assert "No clusters were found" in result.err
    assert "No clusters were found" in Path("out/report.html").read_text()
    assert set(pd.read_csv("out/rows.csv")["cluster"]) == {0}


def applied(command, model, frame):
    frame.to_csv("new.csv", index=False)
    result = command(f"apply {model} new.csv -o out.csv")
    assert result.status == 0, result.err
    return result.err, pd.read_csv("out.csv", dtype={"unusual": "string"}).fillna({"unusual": ""})


def test_next_months_rows_are_marked_only_if_they_are_unlike(command, model):
    fresh = shoppers(600, seed=72).query("basket < 1e5")
    said, rows = applied(command, model, fresh)
    assert "typically" not in said and (rows["unusual"] != "").mean() < 0.01

    said, rows = applied(command, model, fresh.assign(salary=100 * fresh["salary"]))
    assert "salary is typically" in said and "salary too high in 597 rows" in said
    assert rows["unusual"].str.contains("salary too high").all() and rows["distance"].min() > 3

    odd = pd.DataFrame([[5000, 0, 15_000, 2]], columns=AMOUNTS)  # Each value alone is ordinary.
    assert applied(command, model, odd)[1]["unusual"][0] == "far from every code"


def test_a_row_with_few_values_is_no_close_fit(command, model, table):
    said, rows = applied(command, model, table.assign(**dict.fromkeys(AMOUNTS[:3], np.nan)))
    assert "few values in 600 rows" in said and set(rows["unusual"]) == {"few values"}
    assert rows["distance"].isna().all() and rows["code"].notna().all()


@pytest.mark.parametrize("name", ["m.cod", "m.wts"])
def test_an_exported_map_places_every_row_alike(command, model, table, name):
    command(f"export {model} -o {name}")
    pd.testing.assert_frame_equal(
        applied(command, name, table)[1], applied(command, model, table)[1]
    )


def test_a_total_is_named_and_gets_no_code_from_a_method_without_gaps(command, table):
    totals = table[AMOUNTS].sum().to_frame().T.assign(full_name="Total")
    (both := pd.concat([table, totals])).to_csv("t.csv", index=False)
    result = command("fit t.csv --method gas --codes 4 --max-iter 2 -o m.npz")
    assert "Rows left out: 601 (total)" in result.err
    assert np.flatnonzero(applied(command, "m.npz", both)[1]["code"].isna()).tolist() == [600]


def test_plain_scaling_only_standardises(command, table):
    table.to_csv("t.csv", index=False)
    command("fit t.csv --method kmeans --plain-scale -o m.npz")
    x = table[AMOUNTS]
    np.testing.assert_allclose(jaxvq.load("m.npz")[0].transform(x), (x - x.mean()) / x.std(ddof=0))


def test_groups_that_other_columns_drown_are_pointed_out(command, rng):
    table = pd.DataFrame(rng.normal(size=(900, 3)), columns=list("abc"))
    table["c"] += 20 * rng.integers(3, size=900)
    table.round(2).to_csv("one.csv", index=False)
    assert "clear gap in c." in " ".join(command("map one.csv -o out").err.split())


def test_identifiers_are_left_out_and_another_unit_is_refused(command, rng):
    table = pd.DataFrame({"Patient": rng.permutation(9000)[:60], "pulse": rng.normal(70, 9, 60)})
    table["Contact"] = [f"+44{number}" for number in rng.integers(7 * 10**9, 8 * 10**9, 60)]
    for unit in "kg", "lb":
        table["weight"] = [f"{50 + row} {unit}" for row in range(60)]
        table.to_csv(f"{unit}.csv", index=False)
    assert command("fit kg.csv --method kmeans --codes 2 -o m.npz").status == 0
    assert list(jaxvq.load("m.npz").feature_names_in_) == ["pulse", "weight"]
    assert command("apply m.npz kg.csv -o out.csv").status == 0
    refused = command("apply m.npz lb.csv -o out.csv")
    assert refused.status and "is in lb, but the model was trained on kg" in " ".join(
        refused.err.split()
    )


@pytest.mark.parametrize("far", [150, 10**6])
def test_a_small_tight_segment_is_a_cluster_however_far_out(rng, tmp_path, far):
    group = np.arange(600) % 3
    x = np.array([[3, 5, 10], [9, 20, 4], [15, 40, 20]])[group] + rng.normal(size=(600, 3))
    group[1:72:3], x[1:72:3, 0] = 3, rng.normal(far, far / 15, 24)
    found = mapped(x, tmp_path)
    assert adjusted_rand_score(group, found.of_row) == 1 and not found.unusual.marked(600).any()


def test_fit_sets_a_lone_vector_aside_but_not_a_far_group(command, rng):
    group = np.where(np.arange(600) < 12, 3, np.arange(600) % 3)
    x = np.diag([10, 10, 10, 500])[group] + rng.normal(size=(600, 4))
    means = np.array([x[group == g].mean(axis=0) for g in range(4)])
    np.save("x.npy", np.vstack([x, np.full(4, 1e6)]))
    assert "not trained on: row 601." in command("fit x.npy --method kmeans --codes 4 -o m.npz").err
    codebook = jaxvq.load("m.npz").codebook_
    np.testing.assert_allclose(codebook[codebook.argmax(axis=0)], means, atol=1e-3)
    command("fit x.npy --method kmeans --codes 4 --no-scale -o m.npz")
    assert jaxvq.load("m.npz").codebook_.max() > 1e5


def test_a_column_of_embeddings_is_fitted_as_its_vectors_are(command, blobs):
    pytest.importorskip("pyarrow")
    (frame := pd.DataFrame({"id": range(len(blobs)), "e": list(blobs)})).to_parquet("t.parquet")
    assert "Using: e\n" in command("fit t.parquet --method kmeans --codes 4 -o m.npz").err
    command("apply m.npz t.parquet -o out.csv")
    expected = jaxvq.KMeans(4, random_state=0).fit(blobs).labels_
    for found in (
        pd.read_csv("out.csv")["code"],
        jaxvq.load("m.npz").predict(frame[["e"]]),
        jaxvq.KMeans(4, random_state=0).fit(frame["e"]).labels_,
    ):
        assert adjusted_rand_score(expected, found) == 1
    with pytest.raises(ValueError, match="lists in column 'e' are not all"):
        jaxvq.KMeans(2).fit(pd.DataFrame({"e": [[1.0, 2.0], [3.0]]}))


def test_one_column_is_kept_without_naming_the_others(command, rng):
    table = pd.DataFrame(rng.integers(99, size=(60, 4)), columns=["a", "zip", "phone", "b"])
    table.to_csv("t.csv", index=False)
    result = command("fit t.csv --method kmeans --codes 2 --keep-column ZIP --json")
    assert json.loads(result.out)["features"] == ["a", "zip", "b"]


def test_the_version_is_printed(command):
    assert command("--version")[:2] == (0, f"{jaxvq.__version__}\n")


@pytest.mark.parametrize("n_far, far", [(6, 1e6), (6, 300), (30, 1e6)])
def test_a_few_far_rows_do_not_merge_the_other_clusters(rng, tmp_path, n_far, far):
    group = np.arange(3000) % 4
    x = np.array([[0, 0], [10, 0], [0, 10], [10, 10]])[group] + rng.normal(size=(3000, 2))
    group[:n_far], x[:n_far, 0] = 4, far
    assert adjusted_rand_score(group, mapped(x, tmp_path).of_row) == 1


def test_a_wild_embedding_is_named_and_a_null_one_passed_over(command, blobs):
    pytest.importorskip("pyarrow")
    lists = [None, np.full_like(blobs[0], 1e6), *blobs]
    pd.DataFrame({"id": range(len(lists)), "e": lists}).to_parquet("t.parquet")
    for line in "map t.parquet --show e -o out", "fit t.parquet --method gas --codes 4 -o m.npz":
        result = command(f"{line} --max-iter 2")
        assert result.status == 0 and "not trained on: row 2." in result.err
    result = command("apply m.npz t.parquet -o out.csv")
    assert "id (row number)" in result.err and "--keep-column" not in result.err
    assert np.flatnonzero(pd.read_csv("out.csv")["code"].isna()).tolist() == [0]
    assert "t.parquet: row 1, column 1" in command("compress t.parquet -o t.jvq").err


def test_the_pages_advice_keeps_the_label_out_of_it(command, table):
    table.to_csv("t.csv", index=False)
    assert command("map t.csv --label kind --ignore kind --max-iter 2 -o out").status == 0
    assert "lavish" not in Path("out/report.html").read_text()


@pytest.mark.parametrize(
    "cells, message",
    [
        (["yes", "no", "no"], "Saved the model"),
        (["1", "2", "x"], "row 3 (line 4), column 'y': 'x' is not a number"),
        (["1", "", "3"], "row 2 (line 3), column 'y': '' is not a number"),
    ],
)
def test_a_target_is_checked_as_a_feature_is(command, table, cells, message):
    table[AMOUNTS].assign(y=np.resize(cells, len(table))).to_csv("t.csv", index=False)
    line = "fit t.csv --method recruiting --target y --codes 2 --max-iter 2 -o m.npz"
    assert message in command(line).err


@pytest.mark.parametrize("rows", ["1,2\n", "1,2\n4,x\n6,7\n7,8\n"])
def test_apply_advises_no_flag_that_it_lacks(command, rng, rows):
    jaxvq.save(jaxvq.KMeans(2).fit(rng.normal(size=(20, 2))), "m.npz")
    Path("t.csv").write_text(f"a,b\n{rows}")
    result = command("apply m.npz t.csv -o out.csv")
    assert result.status == 2 and "--ignore" not in result.err and "--keep-column" not in result.err
