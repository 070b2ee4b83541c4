"""The accelerator benchmark outlives its parts."""

import os
import time

from benchmarks import accelerator, parts
from benchmarks.card import Card
from benchmarks.harness import Row
from benchmarks.parts import Part

JOBS = """
import os, pathlib, signal, time
from benchmarks.parts import Turn

def timed(compiling):
    time.sleep(compiling)
    ready = time.time()
    yield Turn()
    began = time.time()
    time.sleep(0.2)
    yield ready, began, time.time()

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


def test_parts_compile_together_and_are_timed_alone(tmp_path, monkeypatch):
    (tmp_path / "jobs.py").write_text(JOBS)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)
    quick, slow = Part("quick", "jobs:timed", (0,), 3), Part("slow", "jobs:timed", (4,), 60)
    list(parts.run([quick, slow], time.monotonic() + 120, workers=2))
    assert quick.failure is slow.failure is None  # the wait is not held against the first
    (_, began, ended), (ready, next_began, _) = quick.results + slow.results
    assert ready <= began < ended <= next_began
