import subprocess
import uuid

import numpy as np
import pandas as pd
import pytest
import scipy.io
import scipy.sparse

from jaxvq.io import errors_about, read_table, read_vectors, write_rows

FRAME = pd.DataFrame({"name": ["=a, b", None, "c"], "a": [0.1, np.nan, 1 / 3], "b": [-2, 4, 7]})


def written(tmp_path, name, text):
    (tmp_path / name).write_text(text)
    return tmp_path / name


def test_a_workbook_is_read_below_its_title_and_past_its_notes(tmp_path):
    pytest.importorskip("python_calamine")
    with pd.ExcelWriter(path := tmp_path / "t.xlsx") as book:
        pd.DataFrame(["Read me"]).to_excel(book, sheet_name="Notes", header=False, index=False)
        pd.DataFrame(["Title"]).to_excel(book, sheet_name="Data", header=False, index=False)
        FRAME.to_excel(book, sheet_name="Data", startrow=2, index=False)
    pd.testing.assert_frame_equal(read_table(path).numbers, FRAME[["a", "b"]].astype(float))

    with pd.ExcelWriter(path, mode="a") as book:
        FRAME.assign(b=[1, 2, "x"]).to_excel(book, sheet_name="More", startrow=3, index=False)
    for sheet, message in [(None, "--sheet"), ("Less", "no sheet"), ("More", r"line 7.*'x'")]:
        with pytest.raises(ValueError, match=message):
            read_table(path, sheet=sheet)


def test_parquet_keeps_every_record_and_digit(tmp_path):
    pytest.importorskip("pyarrow")
    frame = FRAME.assign(b=[-2, None, 7], tags=[[1], None, [2, 3]])
    frame.to_parquet(tmp_path / "t.parquet")
    table = read_table(tmp_path / "t.parquet", ignore=["tags"])
    np.testing.assert_array_equal(table.numbers, frame[["a", "b"]])
    write_rows(tmp_path / "out.csv", table, {"code": np.ma.masked_less([1, -1, 0], 0)})
    lines = (tmp_path / "out.csv").read_text().splitlines()
    assert lines[:3] == ["name,a,b,tags,code", '"\'=a, b",0.1,-2.0,[1],1', ",,,,"]


@pytest.mark.parametrize("name", ["t.xlsx", "t.parquet"])
def test_damaged_binary_tables(tmp_path, name):
    with pytest.raises(ValueError, match=f"{name}: (damaged|cannot be read|this needs a library)"):
        read_table(written(tmp_path, name, "a,b\n1,2\n"))


def test_som_pak_data(tmp_path):
    text = "# comment\n2\n#n u v\n1 x big cat weight=3\n\n# comment\n2.5\t3 7 \n4 5\n"
    table = read_table(written(tmp_path, "t.dat", text))
    np.testing.assert_array_equal(table.numbers[["u", "v"]], [[1, np.nan], [2.5, 3], [4, 5]])
    assert table.labels.fillna("").tolist() == ["big cat", "7", ""]
    assert table.cells.loc[0].tolist() == ["1", "x", "big cat", "weight=3"]
    with pytest.raises(ValueError, match=r"line 9\), column 'v': 'oops'"):
        read_table(written(tmp_path, "t.dat", text + "1 oops\n"))
    with pytest.raises(ValueError, match="line 9 has 1 values"):
        read_table(written(tmp_path, "t.dat", text + "1\n"))


@pytest.mark.parametrize("text, shape", [("1 2\n3 5\n", (2, 2)), ("1\n3\n4\n", (3, 1))])
def test_a_dat_file_may_be_a_plain_table(tmp_path, text, shape):
    assert read_table(written(tmp_path, "t.dat", text)).numbers.shape == shape


def test_lrn_types_choose_the_features(tmp_path):
    text = "# c\n%2\n%4\n%9 1 0 3\n%K\tmy a\tb\tc\n7 1.5 2 1\n3 2.5 4 2\n"
    table = read_table(written(tmp_path, "t.lrn", text))
    assert table.numbers.to_dict("list") == {"my a": [1.5, 2.5]}
    assert table.left_out == {"K": "row number", "b": "asked", "c": "label"}
    with pytest.raises(ValueError, match="promises 2 rows, but there are 1"):
        read_table(written(tmp_path, "t.lrn", text.removesuffix("3 2.5 4 2\n")))


def test_som_pak_data_under_any_name(tmp_path):
    table = read_table(written(tmp_path, "t.data", "3\n1 2 x a\n4 5 6 b\n2 7 8\n"))
    np.testing.assert_array_equal(table.numbers, [[1, 2, np.nan], [4, 5, 6], [2, 7, 8]])


ARFF = """% A comment
@RELATION r
@ATTRIBUTE 'größe a' NUMERIC
@ATTRIBUTE site {7,8,9}
@ATTRIBUTE b REAL
@ATTRIBUTE class {1,2,ü}
@DATA
1.5,7,2,1
?,8,3,ü
2.5,9,5,?
"""


def test_arff_declares_its_classes(tmp_path):
    table = read_table(written(tmp_path, "t.txt", ARFF))
    assert list(table.numbers) == ["größe a", "b"]
    np.testing.assert_array_equal(table.numbers, [[1.5, 2], [np.nan, 3], [2.5, 5]])
    assert table.left_out == {"site": "text", "class": "label"}
    assert table.labels.fillna("gap").tolist() == ["1", "ü", "gap"]


@pytest.mark.parametrize("first", [0, 1])
def test_svmlight_has_a_label_and_zeros(tmp_path, first):
    text = f"1 {first}:0.5 {first + 1}:0.7 # note\n-1 {first + 1}:2\n2 {first}:3\n"
    table = read_table(written(tmp_path, "t.txt", text))
    assert table.numbers.to_dict("list") == {f"x{first}": [0.5, 0, 3], f"x{first + 1}": [0.7, 2, 0]}
    assert table.labels.tolist() == [1, -1, 2]


@pytest.mark.parametrize(
    "name, text, message",
    [
        ("t.arff", ARFF + "1,7\n", r"line 11: 1,7.*Correct it"),
        ("t.arff", ARFF + "1,6,2,1\n", "value 6 not found in nominal declaration, at line 11"),
        ("t.arff", ARFF + "1,7,2,1,{3}\n", "line 11.*Row weights"),
        ("t.arff", ARFF.replace("REAL", "relational"), "line 5.*relational"),
        ("t.arff", "a,b\n1,2\n", "cannot be read as ARFF"),
        ("t.svm", "1 2:1 1:3\n", "svmlight.*sorted"),
        ("t.svm", "1 1:1\n2 900000000:3\n", "too many"),
    ],
)
def test_refusals_give_the_true_cause(tmp_path, name, text, message):
    with pytest.raises(ValueError, match=f"{name}: .*{message}"):
        read_table(written(tmp_path, name, text))


def test_parquet_types_say_what_is_an_amount(tmp_path):
    pa, parquet = pytest.importorskip("pyarrow"), pytest.importorskip("pyarrow.parquet")
    frame = pd.DataFrame(
        {
            "a": [0.5, 2, 1],
            "month": pd.period_range("2026-01", periods=3, freq="M"),
            "wait": pd.to_timedelta([90, None, 1.5], unit="s"),
            "grade": pd.Categorical([3, 1, 2]),
        },
        index=pd.Index(["Ann", "Bo", "Cy"], name="person"),
    )
    keys = pa.array([uuid.UUID(int=7**i).bytes for i in (30, 31, 32)], pa.binary(16))
    keys = pa.ExtensionArray.from_storage(pa.uuid(), keys) if hasattr(pa, "uuid") else keys
    parquet.write_table(pa.table(frame).append_column("u", keys), tmp_path / "t.parquet")
    table = read_table(tmp_path / "t.parquet")
    assert table.left_out == {"person": "index", "month": "date", "grade": "text", "u": "text"}
    np.testing.assert_array_equal(table.numbers, [[0.5, 90], [2, np.nan], [1, 1.5]])
    assert table.cells["month"][0] == "2026-01"


def test_a_parquet_folder_is_one_table(tmp_path):
    pytest.importorskip("pyarrow")
    frame = pd.DataFrame({"a": [0.5, 2, 1], "part": [1, 2, 3]})
    frame.to_parquet(tmp_path / "t", partition_cols=["part"])
    assert read_table(tmp_path / "t").numbers.to_dict("list") == {"a": [0.5, 2, 1]}
    (tmp_path / "empty").mkdir()
    with pytest.raises(ValueError, match="folder without Parquet"):
        read_table(tmp_path / "empty")


def test_a_workbooks_true_numbers_do_not_depend_on_its_typed_ones(tmp_path):
    pytest.importorskip("python_calamine")
    frame = pd.DataFrame({"a": [1.234, 2.5, 7], "b": ["1,5", "2,25", 0.125]})
    frame.to_excel(tmp_path / "t.xlsx", index=False)
    numbers = read_table(tmp_path / "t.xlsx").numbers
    assert numbers.to_dict("list") == {"a": [1.234, 2.5, 7], "b": [1.5, 2.25, 0.125]}


def test_parquet_lists_are_features_and_its_strings_are_text(tmp_path, rng):
    pytest.importorskip("pyarrow")
    vectors = rng.normal(size=(30, 3)).astype(np.float32)
    vectors[:, 1] = 1  # No rule takes an entry out of a vector.
    frame = pd.DataFrame({"id": rng.permutation(30), "n": rng.integers(99, size=30).astype(str)})
    frame.assign(e=[*vectors[:-1], None]).to_parquet(path := tmp_path / "t.parquet")
    vectors[-1] = np.nan
    np.testing.assert_array_equal((table := read_table(path)).numbers, vectors)
    assert table.left_out == {"id": "row number", "n": "text"}
    assert read_table(path, keep_columns=["n"]).numbers["n"].equals(frame["n"].astype(float))

    frame.assign(e=[*vectors[:-1], vectors[0, :2]]).to_parquet(path)
    for reader in read_table, read_vectors:
        with pytest.raises(ValueError, match="'e': row 30 has a list of 2, not 3, numbers"):
            reader(path)
    assert list(read_table(path, columns=["id"]).numbers) == ["id"]


@pytest.mark.parametrize("first", [[True, False], [1, 0], [1.0, 0.0]])
def test_lists_may_hold_booleans_and_gaps_or_be_empty(tmp_path, first):
    pytest.importorskip("pyarrow")
    lists = [first, [], [None, first[0]], None]
    pd.DataFrame({"e": lists, "tags": [["a"], [], ["b", "c"], None]}).to_parquet(tmp_path / "t.pq")
    table, gap = read_table(tmp_path / "t.pq"), np.nan
    np.testing.assert_array_equal(table.numbers, [[1, 0], [gap, gap], [gap, 1], [gap, gap]])
    assert table.left_out == {"tags": "text"}


@pytest.mark.parametrize(
    "options, message",
    [
        ({"separator": ";"}, "--separator does not apply to Parquet"),
        ({"header": False}, "--header does not apply to Parquet"),
        ({"label": "E"}, "'E' holds lists"),
        ({"ignore": ["f"]}, r"columns are 'e', .*Correct the names\.$"),
    ],
)
def test_parquet_is_given_only_the_cures_that_fit_it(tmp_path, options, message):
    pytest.importorskip("pyarrow")
    pd.DataFrame({"e": list(np.eye(3))}).to_parquet(tmp_path / "t.parquet")
    with pytest.raises(ValueError, match=message):
        read_table(tmp_path / "t.parquet", **options)


def test_text_may_start_as_parquet_does(tmp_path):
    assert list(read_table(written(tmp_path, "t.csv", "PAR1,b\n1,2\n3,5\n")).numbers)[0] == "PAR1"


def test_a_workbooks_numbers_may_be_typed_as_text(tmp_path):
    pytest.importorskip("python_calamine")
    frame = pd.DataFrame({"branch": ["17", None, "230"], "a": [1.5, 2, 7], "b": [4, 2, 9]})
    frame.to_excel(path := tmp_path / "t.xlsx", index=False, startrow=2)
    np.testing.assert_array_equal(read_table(path).numbers["branch"], [17, np.nan, 230])


def test_only_an_optional_library_is_a_matter_for_pip():
    for name, raised in ("pyarrow", ValueError), ("other", ModuleNotFoundError):
        with pytest.raises(raised), errors_about("t"):
            raise ModuleNotFoundError(name=name)


def test_parquet_parts_keep_their_order_and_every_column(tmp_path):
    pytest.importorskip("pyarrow")
    parts = [pd.DataFrame({"a": [i + 0.5]} | ({"late": [i]} if i > 8 else {})) for i in range(12)]
    for i, part in enumerate(parts):
        part.to_parquet(tmp_path / f"part.{i}")
    written(tmp_path, "README.md", "About these files")
    pd.testing.assert_frame_equal(read_table(tmp_path).numbers, pd.concat(parts, ignore_index=True))
    (tmp_path / "part.3").write_bytes((tmp_path / "part.3").read_bytes()[:-9])
    with pytest.raises(ValueError, match="cannot be read as Parquet"):
        read_table(tmp_path)


WEKA = r"""@relation 'my data'
@attribute 'it\'s 5\%' numeric % in cm
@attribute update integer [0,10]
@attribute size{x,'small one'}
@attribute day date 'yyyy-MM-dd'
@attribute note string
@attribute class {01,1,1.0}
@data
1.5,2.5,x,2026-01-05,'50% off, or so',01 % checked
2.5, 3, 'small one', ?, '7', 1,
{0 4,5 1.0}
"""


@pytest.mark.parametrize("text", [WEKA, WEKA.replace("@attribute ", "@ATTRIBUTE\t")])
def test_arff_as_weka_writes_it(tmp_path, text):
    table = read_table(written(tmp_path, "t.arff", text))
    assert table.numbers.to_dict("list") == {"it's 5%": [1.5, 2.5, 4], "update": [2.5, 3, 0]}
    assert table.labels.tolist() == ["01", "1", "1.0"]
    assert table.cells["size"].tolist() == ["x", "small one", "x"]
    assert table.cells["note"][0] == "50% off, or so"


def test_svmlight_rows_may_have_several_labels(tmp_path):
    table = read_table(written(tmp_path, "t.txt", "1,3 1:0.5 2:1\n2 1:2\n4 2:7\n"))
    assert table.numbers.to_numpy().tolist() == [[0.5, 1], [2, 0], [0, 7]]
    assert table.labels.tolist() == ["1,3", "2", "4"]


def word_vectors(x):
    words = ["1990", ",", '"', "NA", "it's", "#"]
    return "".join(f"{w} {' '.join(map(str, row))}\n" for w, row in zip(words, x, strict=True))


@pytest.mark.parametrize(
    "name, result",
    [
        ("Matrix Market", "vectors.npy"),
        ("GloVe", "table.csv"),
        ("word2vec", "table.csv"),
        ("JSON lines", "table.parquet"),
        ("gzip", "my data"),
    ],
)
def test_other_formats_are_named_with_a_line_that_converts_them(
    tmp_path, monkeypatch, name, result
):
    pytest.importorskip("pyarrow")
    monkeypatch.chdir(tmp_path)
    x, path = np.random.default_rng(0).normal(size=(6, 4)).round(4), tmp_path / "t.mtx"
    if name == "Matrix Market":
        scipy.io.mmwrite(path, scipy.sparse.coo_array(x))
    elif name == "JSON lines":
        pd.DataFrame({"e": list(x)}).to_json(path := "t.jsonl", orient="records", lines=True)
    elif name == "gzip":
        pd.DataFrame(x, columns=list("abcd")).to_csv(path := "my data.gz", index=False)
    else:
        path = written(tmp_path, "t.txt", "6 4\n" * (name == "word2vec") + word_vectors(x))
    with pytest.raises(ValueError, match=f"this is .*{name}") as refusal:
        read_table(path)

    line = str(refusal.value).split(": ", 2)[2]
    if name == "gzip":
        subprocess.run(line, shell=True, check=True)
    else:
        exec(line, {"pandas": pd, "numpy": np, "scipy": scipy})
    back = read_vectors(result) if result.endswith(".npy") else read_table(result).numbers
    np.testing.assert_array_equal(back, x)
