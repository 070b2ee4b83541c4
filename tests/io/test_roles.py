"""What each column and row of a table is taken to be."""

import numpy as np
import pandas as pd
import pytest

from jaxvq.io import read_table, write_rows

N = 30


@pytest.fixture
def read(tmp_path):
    def read(content, **options):
        path = tmp_path / "t.csv"
        path.write_text(content if isinstance(content, str) else content.to_csv(index=False))
        return read_table(path, **options)

    return read


@pytest.fixture
def frame(rng):
    return pd.DataFrame(rng.uniform(5, 90, (N, 3)).round(2), columns=["a", "b", "c"])


@pytest.mark.parametrize(
    "name, cells, reason",
    [
        ("where", ["94105", "10001", "60601"] * 9 + ["02134"] * 3, "code"),
        *(
            (name, [7, 93, 41], "code")
            for name in ["ZIP", "account_no", "postCode", "Phone Number"]
        ),
        *((name, [7, 93, 41], None) for name in ["phone calls", "mass number", "sales per year"]),
        ("lines_of_code", [7, 93, 41], None),
        ("as_of_date", [45000, 45100, 45230], "date"),
        ("add_on_id", [7, 93, 41], "row number"),
        ("add_on_code", [7, 93, 41], "code"),
        ("cost per account", [7, 93, 41], None),
        ("change", ["+7", "-93", "+41"], None),
        ("bytes_stored", range(1_000_000_001, 1_100_000_000, 3_000_007), None),
        ("bytes_stored", range(1_234_567_891, 9 * 10**9, 250_000_007), None),
        ("joined", [20260105, 20241231, 19990228], "date"),
        ("period", [202601, 202412, 199902], "date"),
        ("revenue", [20260105, 20241331, 19990228], None),
        ("year", [2007, 2008, 2009], "date"),
        ("order date", [45000.5, 45100, 45230], "date"),
        ("sales to date", [45000.5, 45100, 45230], None),
        *(
            ("member", pair, "two values")
            for pair in [[0, 1], ["yes", "No"], [True, False], [1, 2]]
        ),
    ],
)
def test_columns_that_hold_no_amounts(read, frame, name, cells, reason):
    table = read(frame.assign(**{name: np.resize(cells, N)}))
    assert table.left_out.get(name) == reason


def test_two_values_are_read_alike_when_asked_for_or_when_they_are_most_columns(read, frame):
    flags = frame.assign(p=[0, 1] * 15, q=["no", "Yes"] * 15)
    for table in read(flags, columns=["p", "q"]), read(flags, ignore=["a", "b"]):
        assert table.numbers["p"].tolist() == table.numbers["q"].tolist() == [0, 1] * 15


@pytest.mark.parametrize(
    "cells",
    [
        ["$75.65", "-$3,750.00", "$0"],
        ["$ 75.65", "($3,750.00)", "0"],
        ["75.65 EUR", "-3750 EUR", "0 EUR"],
        ["75,65 €", "-3.750,00 €", "0 €"],
        ["75.65%", "-3750%", "0%"],
        ["75.65", "\N{MINUS SIGN}3750", "0"],
        ["75.65 kg", "-3750kg", "0 kg"],
    ],
)
def test_amounts_as_people_type_them(read, tmp_path, cells):
    table = read(pd.DataFrame({"a": cells, "b": [1, 5, 3]}))
    assert table.numbers["a"].tolist() == [75.65, -3750, 0]
    assert write_rows(tmp_path / "out.csv", table, {}) == 0


@pytest.mark.parametrize("corner, label", [("sample,", "s,"), (",", "s,"), ("", ""), ("", "s,")])
@pytest.mark.parametrize("names", ["400,410,420", "400.5,400,399.5", "1m,3m,6m"])
def test_numbers_as_names(read, corner, label, names):
    rows = ["0.21,0.30,0.79", "0.25,0.1,0.7", "0.3,0.35,0.72"]
    lines = [label.replace("s", f"s{i}") + row for i, row in enumerate(rows)]
    numbers = read("\n".join([corner + names, *lines])).numbers
    assert list(numbers) == names.split(",") and numbers.iloc[0].tolist() == [0.21, 0.3, 0.79]


def summarised(frame, place, word, values):
    row = pd.DataFrame([[word, *values]], columns=["name", *frame])
    named = frame.assign(name=[f"n{i}" for i in range(len(frame))])
    return pd.concat([named[:place], row, named[place:]])[row.columns]


@pytest.mark.parametrize(
    "place, word, values, reason",
    [
        (10, "North total", lambda f: f[:10].sum().round(2), "total"),
        (10, "", lambda f: f[:10].sum().round(2), "total"),
        (1, "Sum", lambda f: f[:1].sum(), "total"),
        (10, "Subtotal", lambda f: [1, 2, 3], "total"),
        (N, "", lambda f: f.sum().round(2), "total"),
        (0, "Total", lambda f: f.sum().round(2), "total"),
        (N, "Average", lambda f: f.mean().round(), "average"),
        (N, "", lambda f: f.mean().round(2), "average"),
        (12, "North average", lambda f: f[:12].mean(), "average"),
        (N, "Max", lambda f: f.max(), "statistic"),
        (0, "", lambda f: ["N", "m/s", "%"], "words"),
        (7, "name", lambda f: list(f), "words"),
    ],
)
def test_rows_that_are_not_data(read, frame, place, word, values, reason):
    table = read(summarised(frame, place, word, values(frame)))
    assert (table.skipped, table.gaps) == ({place: reason}, {})
    np.testing.assert_array_equal(table.numbers[table.is_data], frame)
    assert table.numbers.iloc[place].isna().all()


def test_every_subtotal_and_the_grand_total(read, frame):
    pieces = [frame[start : start + 10] for start in (0, 10, 20)]
    rows = [part for piece in pieces for part in (piece, piece.sum().to_frame().T)]
    table = read(pd.concat([*rows, frame.sum().to_frame().T, frame.mean().to_frame().T]))
    assert table.skipped == {10: "total", 21: "total", 32: "total", 33: "total", 34: "average"}


@pytest.mark.parametrize("word, place", [("Max", N), ("Total", 9), ("Total Energies", N)])
def test_a_name_alone_does_not_make_a_summary(read, frame, word, place):
    assert read(summarised(frame, place, word, [20.5, 70.1, 33])).skipped == {}


def test_the_user_has_the_last_word(read, frame):
    content = summarised(frame, N, "Total", frame.sum())
    assert read(content, keep_rows=[N + 1], skip_rows=[2]).skipped == {1: "asked"}
    with pytest.raises(ValueError, match="no row 99"):
        read(content, skip_rows=[99])


def test_plain_data_keeps_every_row(read):
    for seed in range(60):
        rng = np.random.default_rng(seed)
        size = rng.integers(15, 60), rng.integers(2, 6)
        draws = rng.integers(1, 6, size), rng.poisson(0.7, size), rng.normal(size=size).round(1)
        content = pd.DataFrame(draws[seed % 3]).add_prefix("c")
        rating = rng.choice(["poor", "average", "good"], size[0])
        assert read(content.assign(rating=rating)).skipped == {}, seed


def test_our_own_output_reads_as_the_original(read, frame, tmp_path):
    original = frame.assign(code=np.arange(N) % 7, distance=frame["a"] * 2)
    added = {"code": np.arange(N) % 5, "cluster": np.arange(N) % 3, "distance": frame["b"] / 9}
    table = read(original)
    for added_too in [{"a_filled": frame["a"], "unusual": np.full(N, "")}, {}]:
        write_rows(tmp_path / "out.csv", table, added | added_too)
        table = read_table(tmp_path / "out.csv")
        np.testing.assert_array_equal(table.numbers, original.drop(columns="code"))
    write_rows(tmp_path / "out.csv", read(original), added)
    stored = read_table(tmp_path / "out.csv", columns=["distance"]).numbers
    np.testing.assert_array_equal(stored["distance"], original["distance"])


@pytest.mark.parametrize(
    "others, gap, expected",
    [(["EU", "APAC"], "NA", "NA"), (["Europe", "Asia"], "", "NA"), (["male", "female"], "NA", "?")],
)
def test_na_may_be_north_america(read, others, gap, expected):
    content = f"region,a,b\nNA,1,4\n{others[0]},2,{gap}\n{others[1]},5,3\n"
    assert read(content, label="region").labels.fillna("?").tolist() == [expected, *others]


def test_a_chance_sum_in_one_of_two_columns_is_no_total(tmp_path):
    (path := tmp_path / "t.csv").write_text(
        "visits,spend\n1,20.5\n1,31.2\n1,18\n3,44.1\n2,7.5\n5,61\n"
    )
    assert read_table(path).is_data.all()


def test_a_counter_is_known_though_its_large_numbers_are_rounded(read):
    rows = (f"{i if i < 100_000 else format(i, '.4g')},{i % 7},{i % 11}" for i in range(1, 100_500))
    assert read("\n".join(["n,a,b", *rows])).left_out == {"n": "row number"}
