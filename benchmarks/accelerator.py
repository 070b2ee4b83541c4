"""Check results against float64 on JAX's default device, then time it beside PyTorch.

It needs no network, and ends within eight minutes. On a CPU it runs a GPU's programs at small
sizes. Exits with status 1 if a check fails or cannot run. A missed aim only shows in the table.
"""

import argparse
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
# A program takes up to 20 s to compile. So a check has about four, and the checks run side by side.
_CHECK_SECONDS = 150
_CHECK_MEMORY = 3 * 2**30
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


def _timings(card: Card) -> Iterator[Part]:
    """Each peer follows its job, so that what is done when time runs out can be compared."""
    small = card.is_cpu

    def peer(name: str, seconds: float, job: str) -> Part:
        function = f"benchmarks.gpu_peer:{job}"
        return Part(f"{name}, PyTorch", function, (small,), seconds, {"JAX_PLATFORMS": "cpu"})

    for backend in ("xla", "hopper") if card.is_hopper else ("xla",):
        yield _part(card, backend, "search and Lloyd", 75, "gpu_speed:search_and_lloyd", small)
    yield peer("search and Lloyd", 70, "search_and_lloyd")
    yield _part(card, "xla", "batch map", 45, "gpu_speed:batch_map", small)
    yield peer("batch map", 50, "batch_map")
    for encoder in "piecewise-linear", "softmax":
        yield _part(card, "xla", f"{encoder} step", 70, "gpu_speed:training_step", encoder, small)
    yield peer("training step", 70, "training_step")


def _rows(card: Card, checks: Sequence[Part], timings: Sequence[Part]) -> tuple[list[Row], bool]:
    """The table so far, and whether every check in it has passed."""
    rows, times = [], []
    for group, verdict in (checks, False), (timings, None):
        for part in group:
            rows += [each for each in part.results if isinstance(each, Row)]
            times += [each for each in part.results if isinstance(each, gpu_work.Measured)]
            if part.failure:
                rows.append(Row(part.name, met=verdict, quality=f"failed: {part.failure[:350]}"))
    passed = all(row.met is not False for row in rows)
    if not card.is_hopper:
        rows.append(Row("Hopper kernel", quality=f"skipped: {card.kind} is not a Hopper GPU"))
    rows += gpu_work.rows(times, card)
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
    workers = max(1, min(os.cpu_count() or 1, card.memory // _CHECK_MEMORY))
    for group, at_once in (checks, workers if card.platform == "gpu" else 1), (timings, 1):
        for _ in parts.run(group, deadline, at_once):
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
        passed = run(card, list(_checks(card)), list(_timings(card)), output, deadline)
    else:
        passed = run(Card("", "An unknown device"), [probe], [], output, deadline)
    print(output.read_text(encoding="utf-8"), end="")
    sys.exit(not passed)


if __name__ == "__main__":
    main()
