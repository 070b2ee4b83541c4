"""What XLA makes of jaxvq's programs for an H100. It runs as `h100_card` does, and times nothing.

It fails if a loop makes the host wait on a common route, if memory follows rows x codes, or if a
sum is of the kind that XLA is slow to tune.
"""

import math
import os
import re
import sys
from collections.abc import Iterator
from typing import NamedTuple, Self
from unittest import mock

import jaxvq

from . import gpu_programs
from .gpu_programs import Program
from .h100_card import compile_for_h100

_LAUNCHES = ("fusion", "custom-call", "sort")
_INSTRUCTION = re.compile(r"^\s+(?:ROOT )?\S+ = .*? ([a-z][\w-]*)\(")


class Census(NamedTuple):
    """Each kernel counts once, however often a loop runs it. "Common" is outside every branch."""

    megabytes: float
    kernels: int
    branches: int
    uncounted_loops: int
    common_uncounted_loops: int

    @classmethod
    def of(cls, program: Program) -> Self:
        with jaxvq.compiling_for("gpu"):
            compiled = compile_for_h100(program.function, *program.shapes)
        steps = list(_steps(compiled.as_text()))
        if sums := list(_plain_pairwise_sums(compiled.as_text())):
            raise ValueError(f"{program.name} could take minutes to compile on a card: {sums}")
        loops = [common for op, line, common in steps if op == "while" and "known_trip" not in line]
        return cls(
            compiled.memory_analysis().temp_size_in_bytes / 1e6,
            sum(op in _LAUNCHES for op, _, _ in steps),
            sum(op == "conditional" and common for op, _, common in steps),
            len(loops),
            sum(loops),
        )


def _steps(text: str) -> Iterator[tuple[str, str, bool]]:
    """The instructions that are run: their operation, their text, and whether they are common."""
    found = re.findall(r"^(ENTRY )?%([\w.-]+) \(.*?\{\n(.*?)^\}", text, re.M | re.S)
    bodies = {name: body for _, name, body in found}

    def walk(name: str, common: bool) -> Iterator[tuple[str, str, bool]]:
        for line in bodies[name].splitlines():
            if not (match := _INSTRUCTION.match(line)):
                continue
            yield (op := match[1]), line, common
            if op in ("while", "conditional", "call"):
                for inner in filter(bodies.__contains__, re.findall(r"%([\w.-]+)", line)):
                    yield from walk(inner, common and op != "conditional")

    return walk(next(name for is_entry, name, _ in found if is_entry), True)


def _plain_pairwise_sums(text: str) -> Iterator[str]:
    """Kernels that should use `ops.sum_pairwise`: their one sum has far more terms than inputs."""
    for inputs, body in re.findall(r"^%fused\S* \((.*?)\) -> .*?\{\n(.*?)^\}", text, re.M | re.S):
        terms = max(_sizes(body))
        is_plain = re.search(r"= \w\S* reduce\(", body) and " gather(" not in body
        if is_plain and terms >= max(2**22, 16 * max(_sizes(inputs), default=1)):
            yield f"{terms:,} terms from {inputs}"


def _sizes(text: str) -> Iterator[int]:
    shapes = re.findall(r"\w\[([\d,]*)\]", text)
    return (math.prod(map(int, filter(None, shape.split(",")))) for shape in shapes)


def report(program: Program, note: str = "") -> Census:
    census = Census.of(program)
    figures = f"{census.megabytes:,.0f} MB", *map(str, census[1:])
    print(f"| {program.name}{note} |", " | ".join(figures), "|", flush=True)
    return census


def faults() -> Iterator[str]:
    with mock.patch.dict(os.environ, JAXVQ_KERNEL="hopper"):
        if report(gpu_programs.search(), ", Hopper kernel").common_uncounted_loops:
            yield "The fused search has an uncounted loop on its common route."
        report(gpu_programs.kmeans(), ", Hopper kernel")
    for program in gpu_programs.programs():
        census, (name, kind, *_) = report(program), program.name.split()
        if name == "search" and census.common_uncounted_loops:
            yield "The search has an uncounted loop on its common route."
        if kind != "step":
            continue
        if name not in ("exact", "layer") and census.uncounted_loops:
            yield f"The {name} step has an uncounted loop."
        # Eight times the codes would add 1,879 MB for each table of rows by codes.
        more = {"n_codes": 8192}
        larger = (
            gpu_programs.layer(**more)
            if name == "layer"
            else gpu_programs.training_step(name, **more)
        )
        if report(larger).megabytes > census.megabytes + 400:
            yield f"The {name} step's scratch memory follows rows times codes."


def main() -> None:
    print("\n| Program (rows, features, codes) | Scratch | Kernels | Common branches |", end=" ")
    print("Uncounted loops | Of those, common |\n|---|---|---|---|---|---|")
    sys.exit("\n".join(faults()) or None)


if __name__ == "__main__":
    main()
