"""Timing and reporting, the same for every benchmark."""

import importlib.metadata
import os
import platform
import re
import statistics
import sys
import time
from collections.abc import Callable, Iterable
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple

import jax
import numpy as np

import jaxvq

REPEATS = 5
_PEERS = (
    "sklearn faiss superkmeans k_means_constrained torch vector_quantize_pytorch minisom "
    "fastersom minigng spams hmmlearn turbovec"
).split()


class Timing(NamedTuple):
    seconds: float  # the median of the interleaved runs
    first_call: float
    compiling: float  # the part of the first call spent tracing, lowering and compiling
    result: Any


class Row(NamedTuple):
    """One line of a table. `met` is None when there is no target, or no peer to compare with."""

    case: str
    jaxvq: str = ""
    peer: str = ""
    ratio: str = ""
    target: str = ""
    met: bool | None = None
    quality: str = ""
    floor: str = ""
    compile: str = ""
    first_call: str = ""


_compile_spans: list[tuple[float, float]] = []
jax.monitoring.register_event_time_span_listener(
    lambda event, start, end, **_: "/compile/" in event and _compile_spans.append((start, end))
)


Runner = Callable[[], Any] | None


def race(rivals: dict[str, Runner] | None = None, **runners: Runner) -> dict[str, Timing]:
    """Time the runners in turn, again and again, so that all meet the same machine.

    Of several `rivals`, those that first took twice as long as the quickest drop out.
    """

    present = {name: runner for name, runner in (runners | (rivals or {})).items() if runner}
    first = {name: first_call(runner) for name, runner in present.items()}
    opening = {name: first[name][0] for name in rivals or {} if name in present}
    for name in [name for name, seconds in opening.items() if seconds > 2 * min(opening.values())]:
        del present[name]
    times = {name: [] for name in present}
    for _ in range(REPEATS):
        for name, runner in present.items():
            time.sleep(0.05)  # lets the last runner's threads stop spinning
            times[name].append(_clock(runner)[0])
    return {name: Timing(statistics.median(times[name]), *first[name]) for name in present}


def first_call(runner: Callable[[], Any]) -> tuple[float, float, Any]:
    """The last three fields of a `Timing`."""
    _compile_spans.clear()
    seconds, result = _clock(runner)
    return seconds, _covered(_compile_spans), result


def _clock(runner: Callable[[], Any]) -> tuple[float, Any]:
    start = time.perf_counter()
    result = jax.block_until_ready(runner())
    return time.perf_counter() - start, result


def bare_product(x: np.ndarray, codes: np.ndarray) -> Callable[[], Any]:
    """The floor for one search without pruning: x times the codes, in tiles."""
    tiles, codes = jax.device_put((x[: len(x) // 512 * 512].reshape(-1, 512, x.shape[1]), codes))
    return lambda: _products(tiles, codes)


@jax.jit
def _products(tiles: jax.Array, codes: jax.Array) -> jax.Array:
    def product(tile: jax.Array) -> jax.Array:
        table = jax.numpy.matmul(tile, codes.T, precision="highest")
        return jax.lax.optimization_barrier(table)[0, 0]

    return jax.lax.map(product, tiles)


def _covered(spans: list[tuple[float, float]]) -> float:
    """The length of the union of the spans, since traces nest."""
    total = reached = 0.0
    for start, end in sorted(spans):
        total += max(0, end - max(start, reached))
        reached = max(reached, end)
    return total


def speed_row(
    case: str,
    ours: Timing,
    peer: Timing | None,
    at_least: float | None,
    per: int = 1,
    floor: Timing | None = None,
    quality: str = "",
) -> Row:
    """A row that says how many times faster than the peer jaxvq is."""
    ratio = peer and peer.seconds / ours.seconds
    return Row(
        case,
        duration(ours.seconds / per),
        duration(peer.seconds / per) if peer else "absent",
        f"{ratio:.2f}x" if ratio else "",
        f"≥ {at_least:g}x" if at_least else "",
        ratio >= at_least if ratio and at_least else None,
        quality,
        duration(floor.seconds / per) if floor else "",
        duration(ours.compiling),
        duration(ours.first_call),
    )


def duration(seconds: float) -> str:
    scale, unit = (1e6, "µs") if seconds < 1e-3 else (1e3, "ms") if seconds < 1 else (1, "s")
    return f"{seconds * scale:.3g} {unit}"


def optional(name: str) -> ModuleType | None:
    """A peer's module, or None if it is not installed."""
    try:
        return importlib.import_module(name)
    except ImportError:
        return None


def table(rows: Iterable[Row]) -> str:
    words = {True: "yes", False: "NO", None: ""}
    cells = (row._replace(met=words[row.met])._asdict() for row in rows)
    lines = [{name.replace("_", " "): cell for name, cell in line.items()} for line in cells]
    return f"{machine()}\n\n{markdown(lines)}"


def markdown(lines: list[dict[str, str]]) -> str:
    """A table of lines that have the same headings, without the columns that none fills."""
    headings = [name for name in lines[0] if any(line[name] for line in lines)] if lines else []
    rows = [headings, *([line[name] for name in headings] for line in lines)]
    first, *rest = ("| " + " | ".join(row) + " |" for row in rows)
    return "\n".join([first, "|---" * len(headings) + "|", *rest])


def machine() -> str:
    """The hardware, and the versions of jaxvq, JAX and the peers that have been imported."""
    info = Path("/proc/cpuinfo")
    model = re.search(r"model name\s*: (.*)", info.read_text()) if info.exists() else None
    where = f"{os.cpu_count()} cores of {model[1] if model else platform.machine()}"
    if (device := jax.devices()[0]).platform != "cpu":
        where = f"{device.device_kind} and {where}"
    packages = importlib.metadata.packages_distributions()
    peers = [packages[name][0] for name in _PEERS if name in sys.modules and name in packages]
    versions = [f"jaxvq {jaxvq.__version__}", f"JAX {jax.__version__}"]
    versions += [f"{name} {importlib.metadata.version(name)}" for name in peers]
    return f"{where} (search by {jaxvq.search_backend()}), with {', '.join(versions)}"
