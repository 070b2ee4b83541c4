import os
import subprocess
import sys

import numpy as np
import pytest

from jaxvq.cli.cache import keep_compiled_programs

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="XDG_CACHE_HOME is Linux's")


@pytest.fixture
def environment(monkeypatch, tmp_path):
    own = {name: value for name, value in os.environ.items() if not name.startswith("JAX_")}
    monkeypatch.setattr(os, "environ", own | {"XDG_CACHE_HOME": str(tmp_path)})
    return os.environ


def test_a_second_run_compiles_nothing_new(environment, tmp_path, blobs):
    np.save(tmp_path / "x.npy", blobs)

    def programs_after_a_run():
        command = [sys.executable, "-m", "jaxvq", "fit", tmp_path / "x.npy", "--method", "som"]
        subprocess.run(command, env=environment, check=True, capture_output=True)
        return {path.name: path.stat().st_mtime_ns for path in tmp_path.glob("jaxvq/*-cache")}

    assert (first := programs_after_a_run()) and programs_after_a_run() == first
    assert (tmp_path / "jaxvq").stat().st_mode & 0o077 == 0


def test_a_folder_that_others_can_write_to_is_not_used(environment, tmp_path):
    (tmp_path / "jaxvq").mkdir()
    (tmp_path / "jaxvq").chmod(0o777)
    keep_compiled_programs()
    assert "JAX_COMPILATION_CACHE_DIR" not in environment
