import os
import subprocess
import sys

import numpy as np
import pytest
from jax._src.lru_cache import LRUCache

from jaxvq.cli.cache import keep_compiled_programs, mend_cache

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="XDG_CACHE_HOME is Linux's")


@pytest.fixture
def environment(monkeypatch, tmp_path):
    own = {name: value for name, value in os.environ.items() if not name.startswith("JAX_")}
    monkeypatch.setattr(os, "environ", own | {"XDG_CACHE_HOME": str(tmp_path)})
    return os.environ


@pytest.mark.slow
def test_a_second_run_compiles_only_what_was_damaged(environment, tmp_path, blobs):
    np.save(tmp_path / "x.npy", blobs)

    def programs_after_a_run():
        command = [sys.executable, "-m", "jaxvq", "fit", tmp_path / "x.npy", "--method", "som"]
        said = subprocess.run(command, env=environment, check=True, capture_output=True).stderr
        assert b"cache" not in said.replace(bytes(tmp_path), b"")
        return {path: path.stat().st_mtime_ns for path in tmp_path.glob("jaxvq/*-cache")}

    first = programs_after_a_run()
    damaged = max(first, key=lambda path: path.stat().st_size)
    damaged.write_bytes(b"cut short")
    second = programs_after_a_run()
    assert second.keys() == first.keys() and damaged.stat().st_size > 1000
    program = damaged.name.split("-")[0]
    others = [path for path in first if path.name.split("-")[0] != program]
    assert others and all(second[path] == first[path] for path in others)
    assert (tmp_path / "jaxvq").stat().st_mode & 0o077 == 0


def test_a_folder_that_others_can_write_to_is_not_used(environment, tmp_path):
    (tmp_path / "jaxvq").mkdir()
    (tmp_path / "jaxvq").chmod(0o777)
    keep_compiled_programs()
    assert "JAX_COMPILATION_CACHE_DIR" not in environment


def test_an_entry_without_its_time_no_longer_stops_every_write(environment, tmp_path):
    environment["JAX_COMPILATION_CACHE_DIR"] = str(tmp_path)
    cache = LRUCache(str(tmp_path), max_size=1000)
    (tmp_path / "jit_f-1-cache").write_bytes(b"cut short")
    with pytest.raises(FileNotFoundError) as failure:
        cache.put("jit_g-2", b"program")
    assert mend_cache(f"Error writing persistent compilation cache entry for 'g': {failure.value}")
    cache.put("jit_g-2", b"program")
