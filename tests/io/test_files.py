import numpy as np
import pytest

from jaxvq.io import atomic_write, read_table, read_vectors, write_rows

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
    monkeypatch.setattr("jaxvq.io._rows.CELLS_PER_CHUNK", 1)
    write_rows(tmp_path / "out.csv", np.array([[0.1, -2], [3, 4]], dtype=np.float32), EXTRA)
    expected = "x0,x1,code,distance\n0.1,-2.0,1,0.1\n3.0,4.0,0,2.0\n"
    assert (tmp_path / "out.csv").read_text() == expected
