"""Time JAX's default device beside PyTorch and e-means, and check its results against float64.

It needs no network, and ends within eight minutes. On a CPU it runs a GPU's programs at small
sizes. Exits with status 1 if a check fails or cannot run. A missed aim only shows in the table.
"""

import argparse
import importlib.util
import itertools
import os
import sys
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import jax

from . import gpu_work, parts
from .card import Card
from .harness import Row, table
from .parts import Part

SECONDS = 460
# Of each part. A program takes up to half a minute to compile, and the parts do that side by side.
_CHECK_SECONDS, _TIMING_SECONDS = 150, 120
_PART_MEMORY = 4 * 2**30
_FEATURES = (1, 2), (3, 16), (27, 128), (200, 300)  # every size of the Hopper kernel's tiles
_SHARING = {"XLA_PYTHON_CLIENT_PREALLOCATE": "false"}


def _part(card: Card, backend: str, name: str, seconds: float, job: str, *arguments: Any) -> Part:
    given = card, backend, f"benchmarks.{job}", *arguments
    return Part(f"{name}, {backend}", "benchmarks.card:on_backend", given, seconds, _SHARING)


def _checks(card: Card) -> Iterator[Part]:
    small = card.is_cpu
    jobs = [(f"winners with {d} features", "exact_search:rows", d, small) for d in _FEATURES]
    jobs += [
        ("rounding bound", "rounding:bound_rows"),
        ("repeatable sums", "rounding:sum_rows", small),
        ("k-means step", "accuracy:kmeans_rows"),
        ("loss and exact encoder", "accuracy:soft_rows"),
    ]
    for backend in ("xla", "hopper") if card.is_hopper else ("xla",):
        for name, *job in jobs:
            yield _part(card, backend, name, _CHECK_SECONDS, *job)


def _timed(card: Card, backend: str, job: str, *settings: str) -> Part:
    name = " ".join([job, *settings])
    return _part(card, backend, name, _TIMING_SECONDS, f"gpu_speed:{job}", *settings, card.is_cpu)


def _peer(card: Card, job: str, *settings: str) -> Part:
    name, function = " ".join([job, *settings, "by the peer"]), f"benchmarks.gpu_peer:{job}"
    return Part(name, function, (*settings, card.is_cpu), _TIMING_SECONDS, {"JAX_PLATFORMS": "cpu"})


def _main_job(card: Card) -> Iterator[Part]:
    routes = {"default": "default", "table": "xla", "lists": "xla"}
    routes |= {"fused lists": "hopper"} if card.is_hopper else {}
    for precision in gpu_work.PRECISIONS:
        yield _peer(card, "training_step", precision)
        for route, encoder in itertools.product(routes, ("piecewise-linear", "softmax")):
            yield _timed(card, routes[route], "training_step", encoder, route, precision)


def _other_jobs(card: Card) -> Iterator[Part]:
    yield _timed(card, "default", "kmeans")
    if importlib.util.find_spec("faiss"):
        yield _peer(card, "kmeans")
    for job in "lloyd", "search", "batch_map":
        for backend in ("default", "xla", "hopper") if card.is_hopper else ("default",):
            yield _timed(card, backend, job)
        yield from (_peer(card, job, mode) for mode in ("eager", "compiled"))


def _rows(card: Card, checks: Sequence[Part], timings: Sequence[Part]) -> tuple[list[Row], bool]:
    """The table so far, and whether every check in it has passed."""
    rows, times = [], []
    for group, verdict in (timings, None), (checks, False):
        for part in group:
            rows += [each for each in part.results if isinstance(each, Row)]
            times += [each for each in part.results if isinstance(each, gpu_work.Measured)]
            if part.failure:
                rows.append(Row(part.name, met=verdict, quality=f"failed: {part.failure[:350]}"))
    passed = all(row.met is not False for row in rows)
    if not card.is_hopper:
        rows.append(Row("Hopper kernel", quality=f"skipped: {card.kind} is not a Hopper GPU"))
    rows = [*gpu_work.route_rows(times, card), *gpu_work.rows(times, card), *rows]
    return [row._replace(quality=row.quality.replace("|", "/")) for row in rows], passed


def _heading(card: Card) -> str:
    text = f"{card.kind}, {os.cpu_count()} cores, JAX {jax.__version__}."
    text += " Shapes are (rows, features, codes)."
    if card.is_cpu:
        text += " These are a GPU's programs at small sizes, so the times say nothing of the aims."
    if card.peak:
        text += f" The peak is {card.peak / 1e12:g} TFLOP/s in 16 bits; a product counts once."
    return text


def run(
    card: Card, checks: Sequence[Part], timings: Sequence[Part], output: Path, deadline: float
) -> bool:
    """Write the table afresh at each result, and say whether every check ran and passed."""

    def write() -> bool:
        rows, passed = _rows(card, checks, timings)
        # The table's own heading is of this process, which leaves the card to the others.
        body = table(rows or [Row("no result yet")]).split("\n\n", 1)[1]
        output.write_text(f"{_heading(card)}\n\n{body}\n", encoding="utf-8")
        return passed

    write()
    workers = max(1, min(os.cpu_count() or 1, card.memory // _PART_MEMORY))
    for group in timings, checks:
        for _ in parts.run(group, deadline, workers if card.platform == "gpu" else 1):
            write()
    return write()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("-o", "--output", type=Path, default=Path("accelerator.md"))
    output, deadline = parser.parse_args().output, time.monotonic() + SECONDS
    jax.config.update("jax_platforms", "cpu")
    probe = Part("finding the device", "benchmarks.card:find", (), 60, _SHARING)
    list(parts.run([probe], deadline))
    if probe.results:
        card = probe.results[0]
        passed = run(
            card, list(_checks(card)), [*_main_job(card), *_other_jobs(card)], output, deadline
        )
    else:
        passed = run(Card("", "An unknown device"), [probe], [], output, deadline)
    print(output.read_text(encoding="utf-8"), end="")
    sys.exit(not passed)


if __name__ == "__main__":
    main()
