from pathlib import Path

import numpy as np
import pytest

from jaxvq.io import read_table

DATA = Path(__file__).parents[3] / "shared" / "data"
VALUES = [[1.5, -2], [2.25, 4], [0.1, 7]]
CLEAN = "größe,b\n1.5,-2\n2.25,4\n0.1,7\n"
BODY = CLEAN.partition("\n")[2]


@pytest.fixture
def read(tmp_path):
    def read(content, **options):
        path = tmp_path / "t.csv"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_table(path, **options)

    return read


@pytest.mark.parametrize(
    "content",
    [
        *(CLEAN.encode(codec) for codec in ["utf-8", "utf-8-sig", "utf-16", "cp1252"]),
        *(CLEAN.replace(",", mark) for mark in [";", "\t", "\t\t", "|", "  ", " , "]),
        *(CLEAN.replace(",", mark).replace(".", ",") for mark in ";\t "),
        *(CLEAN.replace("\n", end) for end in ["\r\n", "\r", "\n\n", "\n,\n", ",,\n"]),
        *(
            title + CLEAN
            for title in ["My data\n", "My data,\n,\n", "Data, 2020\n\n", "# a\n# b\n"]
        ),
        "# " + CLEAN,
        ",größe,b\n0,1.5,-2\n5,2.25,4\n2,0.1,7\n",
        '"größe" "b"\n"1" 1.5 -2\n"2" 2.25 4\n"3" 0.1 7\n',
    ],
)
def test_files_as_people_save_them(read, content):
    numbers = read(content).numbers
    assert list(numbers) == ["größe", "b"]
    assert numbers.to_numpy().tolist() == VALUES


@pytest.mark.parametrize(
    "content, names, values",
    [
        (BODY, ["x0", "x1"], VALUES),
        ("Title\n" + BODY, ["x0", "x1"], VALUES),
        (
            "My data\n1 2 3 4 5\n2 3 5 7 9\n",
            [f"x{j}" for j in range(5)],
            [[1, 2, 3, 4, 5], [2, 3, 5, 7, 9]],
        ),
        ("0,1\n" + BODY, ["0", "1"], VALUES),
        ("1,2\n3,4\n5,7\n", ["x0", "x1"], [[1, 2], [3, 4], [5, 7]]),
        ("body mass\n1.5\n2\n", ["body mass"], [[1.5], [2]]),
        ("a\n1,5\n2\n", ["a"], [[1.5], [2]]),
        ("5\t1 2\n3\t4 6\n", ["x0", "x1", "x2"], [[5, 1, 2], [3, 4, 6]]),
        ("1.5,2,\n3.5,4,x\n5.5,6,\n", ["x0", "x1"], [[1.5, 2], [3.5, 4], [5.5, 6]]),
        ("id\n1\n2\n", ["id"], [[1], [2]]),
        ("x,y\n0,5\n1,3\n2,4\n", ["x", "y"], [[0, 5], [1, 3], [2, 4]]),
        ("a;a\n1.234,5;1\n2,5;2\n", ["a", "a.1"], [[1234.5, 1], [2.5, 2]]),
        ("room,a\nRoom 12,3\nRoom 14,4\n", ["a"], [[3], [4]]),
    ],
)
def test_names_and_values(read, content, names, values):
    numbers = read(content).numbers
    assert (list(numbers), numbers.to_numpy().tolist()) == (names, values)


def test_reasons_and_cells(read):
    table = read("id,t,c,e,y,a\n1,1_0,3,,8, 1.50\n2,2_0,3,NA,9,2\n", ignore=["Y"])
    assert table.left_out == dict(id="row number", t="text", c="constant", e="empty", y="asked")
    assert table.cells.loc[0].tolist() == ["1", "1_0", "3", "", "8", " 1.50"]


@pytest.mark.parametrize(
    "gap", ["", " ", "NA", "n/a", "#N/A", "#DIV/0!", "NaN", "null", "None", "?", "-", "."]
)
def test_gaps_in_their_usual_spellings(read, gap):
    table = read(f"a;b\n1,5;{gap}\nNA;{gap}\n2;3,5\n4;5\n")
    np.testing.assert_array_equal(table.numbers, [[1.5, np.nan], [np.nan] * 2, [2, 3.5], [4, 5]])
    assert table.gaps == {"a": 1, "b": 2}


def test_a_lone_column_keeps_its_quoted_gaps(read):
    np.testing.assert_array_equal(read('a\n1\n""\n3\n').numbers["a"], [1, np.nan, 3])


def test_identifiers_are_told_from_measurements(read):
    rows = [f"{i % 10 + 1},{i // 2 * 7},{i * i},{i % 3}" for i in range(20)]
    table = read("\n".join(["Sample Number,customer_id,mass number,acid", *rows]))
    assert table.left_out == {"Sample Number": "row number", "customer_id": "row number"}


def test_labels_are_kept_apart_and_rows_can_be_taken(read):
    table = read("kind,a,y\n None ,1,10\nNA,2,9\n\nb,4,x\n", label="Kind", ignore=["y"])
    assert table.left_out["kind"] == "label"
    assert table.labels.fillna("gap").tolist() == ["None", "NA", "b"]
    assert table.take(np.array([2])).to_dict("index") == {2: {"kind": "b", "a": "4", "y": "x"}}
    assert read(CLEAN, label="b", ignore=["b"]).labels is None


def test_a_gap_and_a_bad_target_are_placed(read):
    table = read("a,b,y\n,,\n1,2,10\nNA,NA,9\n2,NA,9\n4,7,x\n5,9,3\n", label="y")
    assert table.first_gap(["b", "a"]) == "row 2 (line 4), column 'b'"
    assert table.first_gap(["a", "b"], empty_rows=False) == "row 3 (line 5), column 'b'"
    assert table.first_gap(["a"], empty_rows=False) is None
    with pytest.raises(ValueError, match=r"row 4 \(line 6\), column 'y': 'x'"):
        table.numeric_labels()
    with pytest.raises(ValueError, match="both used and left out"):
        read(CLEAN, label="b", columns=["b"])


def test_stored_columns_are_matched_by_name(read):
    numbers = read(" B ,z,a\n1,2,3\n", columns=["a", "b"]).numbers
    assert numbers.to_dict("list") == {"a": [3], "b": [1]}
    with pytest.raises(ValueError, match="no column 'q'"):
        read(CLEAN, columns=["b", "q"])


def test_rounding_is_correct_across_chunks(read, monkeypatch):
    monkeypatch.setattr("jaxvq.io._delimited.CELLS_PER_CHUNK", 1)
    x = np.random.default_rng(0).normal(size=(2500, 2)).tolist()
    lines = [f"{a!r},{b!r}" for a, b in x]
    assert read("\n".join(lines)).numbers.to_numpy().tolist() == x
    lines[1000] += ",1"
    with pytest.raises(ValueError, match="line 1001 has 3 cells"):
        read("\n".join(lines))


@pytest.mark.parametrize(
    "content, message",
    [
        ("", "empty"),
        ("a,b\n", "no data"),
        ("body mass age\n1 2\n3 4\n", "header has 3 names"),
        (
            "a,b\n$1,2\n$2,3\n4 EUR,5\n",
            r"row 3 .*'4 EUR' is unlike the other cells, which are in \$",
        ),
        ("a,b\n12%,2\n0.5,3\n4%,5\n", "row 2 .*same unit"),
        (CLEAN + "3,yes\n", "'yes' is not a number"),
        ("n,a,b\nu,1,5\nv,2,3\nw,4,1\nTotal,9,70\n", "--skip-row 4.*--keep-row 4"),
        ("s,412,437,499\nu,0.2,0.3,0.7\nv,0.1,0.5,0.6\n", "--header or --no-header"),
        ("1,2,5\n0.2,3.3,4.7\n1.1,1.5,5.6\n", "--header or --no-header"),
        ("a,b\nu,v\nw,z\n", "no numeric column"),
        (bytes(range(256)) * 4, "not a text table"),
        (CLEAN + "\n3,oops\n", r"row 4 \(line 6\), column 'b': 'oops' is not a number"),
        (CLEAN + "3,NA\n4,1O\n", r"row 5 \(line 6\), column 'b': '1O'.*--ignore b"),
        (CLEAN + "3,1e200\n", "too large"),
        (CLEAN + "3,-inf\n", "infinite"),
        (CLEAN + "3\n", r"line 5\) has 1 of"),
        (CLEAN + "3,4,5\n", "line 5 has 3 cells"),
        (CLEAN + '3,"4\n', "never closed"),
        ("a\tb\n1,234\t1\n2,500\t2\n", "line 2.*--decimal"),
        ("0,1\n1,0\n1,1\n", "--header or --no-header"),
        ("1.5,oops\n" + BODY, "--header or --no-header"),
    ],
)
def test_refusals_name_the_file_and_the_cause(read, content, message):
    with pytest.raises(ValueError, match=rf"t\.csv: .*{message}"):
        read(content)


def test_options_settle_doubt(read):
    assert read("a\tb\n1,234\t1\n2,500\t2\n", decimal=".").numbers["a"].tolist() == [1234, 2500]
    assert len(read("0,1\n1,0\n1,1\n", header=False).numbers) == 3
    table = read("я:b\n1:2\n3:4\n".encode("cp1251"), encoding="cp1251", separator=":")
    assert table.names == ["я", "b"]


@pytest.mark.skipif(not DATA.is_dir(), reason="needs ../shared/data")
@pytest.mark.parametrize(
    "name, options",
    [
        ("seeds_dataset.txt", {}),
        ("Chainlink.data", {}),
        ("winequality-red.csv", {"delimiter": ";", "skiprows": 1}),
    ],
)
def test_real_tables_agree_with_numpy(name, options):
    expected = np.loadtxt(DATA / name, **options)
    np.testing.assert_array_equal(read_table(DATA / name).numbers, expected)


@pytest.mark.skipif(not DATA.is_dir(), reason="needs ../shared/data")
@pytest.mark.parametrize(
    "name, shape, n_gaps",
    [
        ("penguins.csv", (344, 4), 8),
        ("penguins_raw.csv", (344, 6), 35),
        ("Hepta.lrn", (212, 3), 0),
        ("Hepta.cls", (212, 1), 0),
        ("Hepta.bm", (212, 2), 0),
        ("Hepta.umx", (50, 82), 0),
        ("rgbs.lrn", (28, 3), 0),
        ("animal.dat", (16, 13), 0),
    ],
)
def test_real_tables_need_no_options(name, shape, n_gaps):
    table = read_table(DATA / name)
    assert (table.numbers.shape, sum(table.gaps.values())) == (shape, n_gaps)
