"""The accelerator benchmark outlives its parts."""

import os
import time

from benchmarks import accelerator
from benchmarks.card import Card
from benchmarks.harness import Row
from benchmarks.parts import Part

JOBS = """
import os, pathlib, signal, time

def crash(row):
    yield row
    os.kill(os.getpid(), signal.SIGKILL)

def hang():
    yield time.sleep(60)

def last(row, output):
    assert "before the crash" in pathlib.Path(output).read_text(encoding="utf-8")
    yield row
"""


def test_a_part_that_crashes_or_hangs_leaves_the_other_rows(tmp_path, monkeypatch):
    (tmp_path / "jobs.py").write_text(JOBS)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)
    output = tmp_path / "table.md"
    checks = [
        Part("crashes", "jobs:crash", (Row("before the crash", met=True),), 60),
        Part("hangs", "jobs:hang", (), 1),
        Part("last", "jobs:last", (Row("after both", met=True), output), 60),
    ]
    assert not accelerator.run(Card("cpu", "cpu"), checks, [], output, time.monotonic() + 120)
    text = output.read_text(encoding="utf-8")
    assert "| before the crash | yes |" in text and "| after both | yes |" in text
    assert "| crashes | NO | failed: Killed" in text
    assert "| hangs | NO | failed: stopped at its limit of 1 s |" in text
