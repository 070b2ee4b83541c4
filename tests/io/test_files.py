import numpy as np
import pytest

from jaxvq.io import atomic_folder, atomic_write, read_table, read_vectors, write_rows

EXTRA = {"code": np.array([1, 0]), "distance": np.array([0.1, 2], dtype=np.float32)}


def test_a_failed_write_leaves_the_old_file(tmp_path):
    path = tmp_path / "out"
    path.write_bytes(b"old")
    mode = path.stat().st_mode
    with pytest.raises(KeyboardInterrupt), atomic_write(path) as file:
        file.write(b"new")
        raise KeyboardInterrupt
    assert list(tmp_path.iterdir()) == [path] and path.read_bytes() == b"old"
    with atomic_write(path) as file:
        file.write(b"new")
    assert (path.read_bytes(), path.stat().st_mode) == (b"new", mode)


@pytest.mark.parametrize("name, message", [(".", "is a folder"), ("no/out", "no folder")])
def test_impossible_targets(tmp_path, name, message):
    with pytest.raises(OSError, match=message), atomic_write(tmp_path / name):
        pass


def test_vectors_are_mapped_and_damage_is_refused(tmp_path):
    path = tmp_path / "v.npy"
    np.save(path, np.arange(3.0))
    vectors = read_vectors(path)
    assert isinstance(vectors, np.memmap) and vectors.tolist() == [[0], [1], [2]]
    for size in (0, 20, -4):
        (tmp_path / "cut.npy").write_bytes(path.read_bytes()[:size])
        with pytest.raises(ValueError, match="cut.npy: empty, damaged"):
            read_vectors(tmp_path / "cut.npy")


@pytest.mark.parametrize("array", [np.ones((2, 2, 2)), np.ones((0, 2)), [1j], ["a"], [None]])
def test_unusable_vectors(tmp_path, array):
    np.save(tmp_path / "v.npy", array)
    with pytest.raises(ValueError, match="v.npy: "):
        read_vectors(tmp_path / "v.npy")


def test_rows_keep_their_cells_and_convention_but_no_formula(tmp_path):
    (tmp_path / "in.csv").write_text("@x;code\n-1,50;=1+1\n2;-2+3\n")
    write_rows(tmp_path / "out.csv", read_table(tmp_path / "in.csv"), EXTRA)
    expected = "'@x;code_input;code;distance\n-1,50;'=1+1;1;0,1\n2;'-2+3;0;2,0\n"
    assert (tmp_path / "out.csv").read_text() == expected


def test_an_array_is_written_in_chunks(tmp_path, monkeypatch):
    monkeypatch.setattr("jaxvq.io._typed.CELLS_PER_CHUNK", 1)
    write_rows(tmp_path / "out.csv", np.array([[0.1, -2], [3, 4]], dtype=np.float32), EXTRA)
    expected = "x0,x1,code,distance\n0.1,-2.0,1,0.1\n3.0,4.0,0,2.0\n"
    assert (tmp_path / "out.csv").read_text() == expected


def test_a_folder_fills_whole_or_not_at_all(tmp_path):
    with pytest.raises(KeyboardInterrupt), atomic_folder(tmp_path / "a" / "b") as staging:
        (staging / "one").write_text("1")
        raise KeyboardInterrupt
    assert not list(tmp_path.iterdir())
    for name in ("one", "two"):
        with atomic_folder(tmp_path / "a" / "b") as staging:
            (staging / name).write_text(name)
    assert sorted(path.name for path in tmp_path.rglob("*")) == ["a", "b", "one", "two"]


@pytest.mark.parametrize("suffix, dtype", [(".fvecs", "<f4"), (".ivecs", "<i4"), (".bvecs", "u1")])
def test_record_files_are_mapped_and_checked(tmp_path, suffix, dtype):
    x, path = np.arange(15, dtype=dtype).reshape(3, 5), tmp_path / f"v{suffix}"
    records = [b"\5\0\0\0" + row.tobytes() for row in x]
    path.write_bytes(b"".join(records))
    vectors = read_vectors(path)
    assert isinstance(vectors, np.memmap) and vectors.tolist() == x.tolist()
    changed = records[0] + b"\6" + records[1][1:]
    for content, message in [(b"", "empty"), (records[0][:-1], "whole"), (changed, "vector 2")]:
        path.with_stem("bad").write_bytes(content)
        with pytest.raises(ValueError, match=f"bad{suffix}: .*{message}"):
            read_vectors(path.with_stem("bad"))


@pytest.mark.parametrize("quote", ["", '"'])
@pytest.mark.parametrize("ending", ["", "\n", "\n\n,,\n"])
def test_lines_are_the_same_whether_copied_or_rewritten(tmp_path, quote, ending):
    (tmp_path / "in.csv").write_text(f"a,b,c\n 01.50,{quote}TRUE{quote},-1e3\n2,,@x{ending}")
    write_rows(tmp_path / "out.csv", read_table(tmp_path / "in.csv", ignore=["c"]), EXTRA)
    expected = "a,b,c,code,distance\n 01.50,TRUE,-1e3,1,0.1\n2,,'@x,0,2.0\n"
    assert (tmp_path / "out.csv").read_text() == expected


def test_awkward_cells_are_quoted(tmp_path):
    text = 'a,"b,c"\n1,"say ""hi"""\n2,"two\nlines"\n'
    (tmp_path / "in.csv").write_text(text)
    write_rows(tmp_path / "out.csv", read_table(tmp_path / "in.csv"), {})
    assert (tmp_path / "out.csv").read_text() == text
