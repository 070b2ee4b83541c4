"""What the commands print: results to standard output, notes and progress to standard error."""

import contextlib
import json
import math
import sys
import warnings
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from rich import progress as rich
from rich.console import Console

from .cache import mend_cache


def note(message: str) -> None:
    print(message, file=sys.stderr)


@contextlib.contextmanager
def warnings_as_notes() -> Iterator[None]:
    """Print each warning once. One about the cache is acted on at once, before JAX writes again."""
    said: set[str] = set()

    def handle(warning: Warning | str, *_: Any, **__: Any) -> None:
        if not mend_cache(message := str(warning)) and message not in said:
            said.add(message)
            note(f"Note: {message}")

    with warnings.catch_warnings():
        warnings.showwarning = handle
        yield


def show(figures: Iterable[tuple[str, str, Any]], about: dict[str, Any], as_json: bool) -> None:
    """Print (key, label, value) figures as aligned lines, or with `about` as one JSON object."""
    if as_json:
        print(json.dumps(about | {key: _finite(value) for key, _, value in figures}))
        return
    for _, label, value in figures:
        form = "" if isinstance(value, int) else ".6g"
        text = " x ".join(map(str, value)) if isinstance(value, list) else format(value, form)
        print(f"{label:<24}{text}")


@contextlib.contextmanager
def working(activity: str) -> Iterator[Callable[[int, int, float], None]]:
    """Show a bar if standard error is a terminal."""
    columns = rich.SpinnerColumn(), "{task.description}", rich.BarColumn(), rich.TimeElapsedColumn()
    bar = rich.Progress(
        *columns, console=Console(stderr=True), transient=True, disable=not sys.stderr.isatty()
    )
    with bar:
        task = bar.add_task(activity, total=None)

        def advance(done: int, total: int, error: float) -> None:
            detail = f", error {error:.5g}" if math.isfinite(error) else ""
            description = f"{activity}: step {done:,}{detail}"
            bar.update(task, completed=done, total=total, description=description)

        yield advance


def _finite(value: Any) -> Any:
    return None if isinstance(value, float) and not math.isfinite(value) else value
