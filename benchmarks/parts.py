"""Running generators in processes of their own, so that a crash or a hang ends only one."""

import contextlib
import dataclasses
import math
import os
import pickle
import pkgutil
import signal
import subprocess
import sys
import tempfile
import time
import traceback
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any


class Turn:
    """A part yields this once it has compiled, and goes on when no other part is at work."""


@dataclasses.dataclass
class Part:
    """A generator, named as "module:function". It keeps what it yielded before any failure.

    Its `seconds` leave out the wait for its turn.
    """

    name: str
    function: str
    arguments: tuple
    seconds: float
    environment: dict[str, str] = dataclasses.field(default_factory=dict)
    results: list[Any] = dataclasses.field(default_factory=list)
    failure: str | None = None


def run(parts: Sequence[Part], deadline: float, workers: int = 1) -> Iterator[None]:
    """Fill in the parts, and yield whenever one changes. All stop at this `time.monotonic()`."""
    waiting, running = [part for part in parts if not part.failure], []
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        try:
            while waiting or running:
                may_start = not any(child.is_ready for child in running)
                while waiting and may_start and len(running) < workers:
                    part = waiting.pop(0)
                    if time.monotonic() < deadline:
                        running.append(_Child(part, Path(folder, str(len(waiting))), deadline))
                    else:
                        part.failure = "not started, since the whole run's time was up"
                        yield
                time.sleep(0.05)
                changed = [child.poll() for child in running]
                running = [child for child in running if not child.is_over]
                if running and all(child.paused_at for child in running):
                    running[0].resume()
                if any(changed):
                    yield
        finally:
            for child in running:
                child.stop()


class _Child:
    """It writes to files: a pipe could fill up, or be held open by a compiler's workers."""

    def __init__(self, part: Part, stem: Path, deadline: float):
        self.part, self.deadline, self.limit = part, deadline, time.monotonic() + part.seconds
        self.is_over, self.is_ready, self.paused_at, self.n_read = False, False, None, 0
        self.results, self.log = stem.with_suffix(".results"), stem.with_suffix(".log")
        self.results.touch()
        job = pickle.dumps(
            (part.function, part.arguments, self.results, deadline - time.monotonic())
        )
        with self.log.open("wb") as log:
            self.process = subprocess.Popen(
                [sys.executable, "-u", "-c", f"import {__name__} as m; m._main()", job.hex()],
                stdin=subprocess.PIPE,
                stdout=log,
                stderr=log,
                cwd=Path(__file__).parents[1],
                env=os.environ | part.environment,
                process_group=0,
            )

    def poll(self) -> bool:
        """Bring the part up to date, and say whether it changed."""
        status, now = self.process.poll(), time.monotonic()
        if status is not None or now > self.deadline or (now > self.limit and not self.paused_at):
            self.stop()
            if status != 0:
                self._fail(status)
        lines = self.results.read_text().split("\n")[self.n_read : -1]
        self.n_read += len(lines)
        for result in (pickle.loads(bytes.fromhex(line)) for line in lines):
            if result is None:
                self.is_ready, self.paused_at = True, now
            else:
                self.part.results.append(result)
        return self.is_over or bool(lines)

    def resume(self) -> None:
        self.limit, self.paused_at = self.limit + time.monotonic() - self.paused_at, None
        self.process.stdin.close()

    def stop(self) -> None:
        self.is_over = True
        with contextlib.suppress(ProcessLookupError, subprocess.TimeoutExpired):
            os.killpg(self.process.pid, signal.SIGKILL)
            self.process.wait(2)  # one that is stuck in a driver may never end

    def _fail(self, status: int | None) -> None:
        log = self.log.read_text(errors="replace").strip().splitlines()
        if status is None and time.monotonic() > self.deadline:
            why = "stopped, since the whole run's time was up"
        elif status is None:
            why = f"stopped at its limit of {self.part.seconds:.0f} s"
        else:
            how = signal.strsignal(-status) if status < 0 else f"exit status {status}"
            why = ": ".join([str(how), *log[-1:]])
        self.part.failure = why
        print(f"{self.part.name}: {why}", *log[-40:], sep="\n", file=sys.stderr)


def in_one_line(error: Exception) -> str:
    return " ".join(f"{type(error).__name__}: {error}".split())[:300]


def _serve(function: str, arguments: tuple, results: Path, seconds: float) -> int:
    signal.alarm(math.ceil(seconds) + 10)  # in case the parent is killed first
    try:
        with results.open("w") as file:
            for result in pkgutil.resolve_name(function)(*arguments):
                is_turn = isinstance(result, Turn)
                print(pickle.dumps(None if is_turn else result).hex(), file=file, flush=True)
                if is_turn:
                    sys.stdin.read()
    except Exception as error:
        traceback.print_exc()
        print(in_one_line(error))
        return 1
    return 0


def _main() -> None:
    # A GPU's libraries can hang or crash as they shut down, when the results are already in.
    os._exit(_serve(*pickle.loads(bytes.fromhex(sys.argv[1]))))
