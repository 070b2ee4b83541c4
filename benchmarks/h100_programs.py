"""What XLA makes of jaxvq's programs for an H100. It runs as `h100_card` does, and times nothing.

The training steps stand beside one in plain JAX, and a missed aim only shows in the table. It fails
if a loop makes the host wait on a common route, if memory follows rows x codes, or if a sum is of
the kind that XLA is slow to tune.
"""

import functools
import math
import os
import re
import sys
import time
from collections.abc import Iterator
from typing import NamedTuple, Self
from unittest import mock

import jax

import jaxvq
from jaxvq import soft

from . import gpu_programs
from .gpu_programs import Program
from .h100_card import compile_for_h100

_LISTING = "piecewise-linear", "softmax"
_LAUNCHES = ("fusion", "custom-call", "sort", "copy")
_INSTRUCTION = re.compile(r"^\s+(?:ROOT )?%(\S+) = (.*?) ([a-z][\w-]*)\((.*?)\)(?:,|$)")


class Route(NamedTuple):
    """What runs if every branch takes the arm that moves fewer bytes.

    A loop whose length is not known when it is compiled counts once. The host waits at each of its
    trips, and at each branch.
    """

    bytes: int = 0  # each kernel's operands and results, whole
    kernels: int = 0
    branches: int = 0
    uncounted_loops: int = 0

    @classmethod
    def through(cls, text: str) -> Self:
        found = re.findall(r"^(ENTRY )?%([\w.-]+) \(.*?\{\n(.*?)^\}", text, re.M | re.S)
        bodies = {name: body for _, name, body in found}

        def steps(body: str) -> Iterator[Self]:
            sizes = {}
            for match in filter(None, map(_INSTRUCTION.match, bodies[body].splitlines())):
                name, shape, op, operands = match.groups()
                sizes[name] = _bytes(shape)
                inner = filter(bodies.__contains__, re.findall(r"%([\w.-]+)", match.string))
                if op in _LAUNCHES:
                    read = map(sizes.__getitem__, set(re.findall(r"%([\w.-]+)", operands)))
                    yield cls(sizes[name] + sum(read), kernels=1)
                elif op == "conditional":
                    yield from (cls(branches=1), min(map(total, inner)))
                elif op in ("while", "call"):
                    trips = re.search(r'known_trip_count":\{"n":"(\d+)', match.string)
                    yield cls(uncounted_loops=op == "while" and not trips)
                    yield from list(map(total, inner)) * (int(trips[1]) if trips else 1)

        def total(body: str) -> Self:
            return cls(*map(sum, zip(*steps(body), strict=True)))

        return total(next(name for is_entry, name, _ in found if is_entry))


class Census(NamedTuple):
    route: Route
    scratch: int  # bytes
    seconds: float  # to trace, lower and compile

    @classmethod
    def of(cls, program: Program) -> Self:
        began = time.perf_counter()
        with jaxvq.compiling_for("gpu"):
            compiled = compile_for_h100(program.function, *program.shapes)
        seconds, text = time.perf_counter() - began, compiled.as_text()
        if sums := list(_plain_pairwise_sums(text)):
            raise ValueError(f"{program.name} could take minutes to compile on a card: {sums}")
        return cls(Route.through(text), compiled.memory_analysis().temp_size_in_bytes, seconds)


def _bytes(shapes: str) -> int:
    bits = (int(found or 8) for found in re.findall(r"[a-z](\d*)\[", shapes))
    return sum(size * each // 8 for size, each in zip(_sizes(shapes), bits, strict=True))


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


def report(program: Program, kernel: str = "0", aim: float | None = None) -> Census:
    """`kernel` is the value of `JAXVQ_KERNEL`, and `aim` the most bytes that it should move."""
    with mock.patch.dict(os.environ, JAXVQ_KERNEL=kernel):
        jax.clear_caches()  # or the other setting's programs would serve, and shorten the time
        route, scratch, seconds = census = Census.of(program)
    name = program.name + ", with the kernel" * (kernel == "hopper")
    verdict = "" if aim is None else f"≤ {_in_mb(aim)}: {'yes' if route.bytes <= aim else 'NO'}"
    cells = name, _in_mb(route.bytes), *route[1:], _in_mb(scratch), f"{seconds:.0f} s", verdict
    print("|", " | ".join(map(str, cells)), "|", flush=True)
    return census


def _in_mb(size: float) -> str:
    return f"{size / 1e6:,.0f} MB"


def step_faults() -> Iterator[str]:
    plain = report(gpu_programs.plain_step()).route.bytes
    for encoder in _LISTING:
        report(gpu_programs.training_step(encoder), "hopper", plain / 3)
    steps = [functools.partial(gpu_programs.training_step, encoder) for encoder in soft.ENCODERS]
    for step in *steps, gpu_programs.layer:
        # Eight times the codes would add 1,879 MB for each table of rows by codes.
        usual, larger = step(), step(n_codes=8192)
        census = report(usual, aim=plain if usual.name.startswith(_LISTING) else None)
        if census.route.uncounted_loops and "exact" not in usual.name:
            yield f"The {usual.name} has an uncounted loop."
        if report(larger).scratch > census.scratch + 4e8:
            yield f"The scratch memory of the {usual.name} follows rows times codes."


def other_faults() -> Iterator[str]:
    for kernel in "0", "hopper":
        if report(gpu_programs.search(), kernel).route.uncounted_loops:
            yield "The search has an uncounted loop on its common route."
    for program in gpu_programs.lloyd, gpu_programs.kmeans, gpu_programs.batch_map:
        report(program(), "hopper")
    for program in gpu_programs.neural_gas, gpu_programs.codec_stage:
        report(program())


def main() -> None:
    print("\n| Program (rows, features, codes) | Moved | Kernels | Branches |", end=" ")
    print("Uncounted loops | Scratch | Compiling | Aim |\n|---|---|---|---|---|---|---|---|")
    sys.exit("\n".join([*step_faults(), *other_faults()]) or None)


if __name__ == "__main__":
    main()
