"""A fit is not lost to a failed save, and an output is as private as the file that it replaces."""

import errno
import os
import stat
from pathlib import Path

import numpy as np
import pytest

import jaxvq
from jaxvq.io import atomic_folder, atomic_write

FIT = "fit x.npy --method kmeans --codes 5 --checkpoint saved.npz -o model.npz"


def full_disk(*_, **__):
    raise OSError(errno.ENOSPC, "No space left on device")


def test_a_checkpoint_outlives_a_failed_save(command, blobs, monkeypatch):
    def save_on_a_full_disk(model, path):
        with monkeypatch.context() as patch:
            patch.setattr(os, "fsync", full_disk)
            jaxvq.save(model, path)

    np.save("x.npy", blobs)
    with monkeypatch.context() as patch:
        patch.setattr("jaxvq.cli.fitting.save", save_on_a_full_disk)
        result = command(FIT)
    assert result.status == 2 and "model.npz: No space left" in result.err
    assert sorted(os.listdir()) == ["saved.npz", "x.npy"]
    assert command(FIT).status == 0 and sorted(os.listdir()) == ["model.npz", "x.npy"]
    expected = jaxvq.KMeans(5, random_state=0).fit(blobs).codebook_
    np.testing.assert_array_equal(jaxvq.load("model.npz").codebook_, expected)


def test_the_folder_is_tried_before_anything_is_read(command, monkeypatch):
    monkeypatch.setattr("tempfile.TemporaryFile", full_disk)
    assert "Cannot write model.npz: No space left" in command(FIT).err


def test_the_checkpoint_cannot_be_the_model(command):
    assert "cannot be model.npz" in command(FIT.replace("saved", "./model")).err


def test_a_failure_in_a_folder_names_the_users_file(tmp_path):
    with pytest.raises(OSError) as failure, atomic_folder(tmp_path / "out") as staging:
        with atomic_write(staging / "rows.csv"):
            full_disk()
    assert failure.value.filename == str(tmp_path / "out" / "rows.csv")


@pytest.mark.parametrize("mode", [0o600, 0o664])
def test_a_replaced_file_keeps_its_permissions(tmp_path, mode):
    def mode_of(path):
        return stat.S_IMODE(Path(path).stat().st_mode)

    (path := tmp_path / "rows.csv").touch()
    path.chmod(mode)
    with atomic_write(path) as file:
        assert mode_of(file.name) == 0o600
    assert mode_of(path) == mode
    with atomic_folder(tmp_path) as staging:
        (staging / "rows.csv").write_text("new")
    assert (mode_of(path), path.read_text()) == (mode, "new")
