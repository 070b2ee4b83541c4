import numpy as np
import pandas as pd
import pytest

from jaxvq.io import read_table, write_rows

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
    table = read_table(tmp_path / "t.parquet")
    np.testing.assert_array_equal(table.numbers, frame[["a", "b"]])
    write_rows(tmp_path / "out.csv", table, {"code": np.ma.masked_less([1, -1, 0], 0)})
    lines = (tmp_path / "out.csv").read_text().splitlines()
    assert lines[:3] == ["name,a,b,tags,code", '"\'=a, b",0.1,-2,[1],1', ",,,,"]


@pytest.mark.parametrize("name", ["t.xlsx", "t.parquet"])
def test_damaged_binary_tables(tmp_path, name):
    with pytest.raises(ValueError, match=f"{name}: (damaged|reading this format needs)"):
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
