"""PyTorch's times for `gpu_work`. Its searches use TF32 products, whose winners go unchecked.

JAX only prepares the starts here, and should be kept to the CPU.
"""

import functools
import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor

from jaxvq import graphs, hard

from . import gpu_speed
from .gpu_work import FIT, LLOYD, MAP, SEARCH, STEPS, Sample, Work, in_turn, measured
from .soft_speed import LEARNING_RATE, N_EVENTS

Prepare = Callable[[Callable], Callable]
"""`torch.compile`, or what stands in for it."""

_TABLE = 2**28  # the most scores at a time: enough to fill any card


def search(mode: str, small: bool) -> Iterator:
    data = SEARCH.sized(small).data()
    x, start = (_tensor(a, small) for a in data)

    def find(prepare: Prepare) -> Tensor:
        for _ in range(SEARCH.repeats):
            _winners(prepare, x, start)
        return start

    yield from _time(SEARCH.sized(small), mode, find, functools.partial(_judge, data[0], x))


def lloyd(mode: str, small: bool) -> Iterator:
    data = LLOYD.sized(small).data()
    x, start = (_tensor(a, small) for a in data)

    def fit(prepare: Prepare) -> Tensor:
        codes = start
        for _ in range(LLOYD.repeats):
            codes = prepare(_means)(x, _winners(prepare, x, codes), codes, None)
        return codes

    yield from _time(LLOYD.sized(small), mode, fit, functools.partial(_judge, data[0], x))


def kmeans(small: bool) -> Iterator:
    """e-means with its defaults, which on a card round the rows to bfloat16."""
    from faiss.contrib.e_means import Emeans

    work = FIT.sized(small)
    x, unseen = work.split_data()

    def fit() -> np.ndarray:
        rows = torch.from_numpy(x).to("cpu" if small else "cuda")
        return Emeans(*work.shape[1:]).train(rows)[0].cpu().numpy()

    timing = yield from in_turn(fit)
    quality = f"held-out {Sample(unseen, timing.result).error}"
    yield measured("e-means", work, timing, quality)._replace(is_peer=True)


def batch_map(mode: str, small: bool) -> Iterator:
    data = MAP.sized(small).data()
    x, start = (_tensor(a, small) for a in data)
    hops = _tensor(graphs.grid((math.isqrt(len(start)),) * 2).hops, small)
    widths = hard.decay(8, 0.5, 10)(np.arange(10)).tolist()

    def fit(prepare: Prepare) -> Tensor:
        codes = start
        for width in widths:
            reach = torch.exp(hops / -width)
            codes = prepare(_means)(x, _winners(prepare, x, codes), codes, reach)
        return codes

    yield from _time(MAP.sized(small), mode, fit, functools.partial(_judge, data[0], x))


def training_step(precision: str, small: bool) -> Iterator:
    """A softmax is the peer of both encoders: to sort for the other would only slow PyTorch."""
    work = STEPS[precision].sized(small)
    data, codes = work.data()
    model = gpu_speed.start(data, codes, "softmax")
    arrays = model.enter(data), model.encoder.network.weight, model.encoder.bias, model.codes
    x, *start = (_tensor(a, small) for a in arrays)

    def train(prepare: Prepare) -> Tensor:
        weights = [a.clone().requires_grad_() for a in start]
        optimizer = torch.optim.Adam(weights, LEARNING_RATE, fused=True)
        for _ in range(work.repeats):
            optimizer.zero_grad()
            (loss := prepare(_loss)(x, *weights)).backward()
            optimizer.step()
        return loss.detach()

    def judge(_: Prepare, loss: Tensor) -> str:
        return f"softmax D {float(model.frame.scale.value) ** 2 * loss.item():.5g}"

    yield from _time(work, "compiled", train, judge, precision)


def _winners(prepare: Prepare, x: Tensor, codes: Tensor) -> Tensor:
    tiles = x.chunk(math.ceil(len(x) * len(codes) / _TABLE))
    return torch.cat([prepare(_lowest)(tile, codes) for tile in tiles])


def _lowest(x: Tensor, codes: Tensor) -> Tensor:
    return ((codes**2).sum(1) / 2 - x @ codes.T).argmin(1)


def _means(x: Tensor, winners: Tensor, codes: Tensor, reach: Tensor | None) -> Tensor:
    sums = torch.zeros_like(codes).index_add(0, winners, x)
    mass = x.new_zeros(len(codes)).index_add(0, winners, x.new_ones(len(x)))[:, None]
    if reach is not None:
        sums, mass = reach @ sums, reach @ mass
    return torch.where(mass > 0, sums / mass, codes)


def _loss(x: Tensor, weight: Tensor, bias: Tensor, codes: Tensor) -> Tensor:
    p = torch.softmax(torch.addmm(bias, x, weight.T), dim=1)
    mean = p @ codes
    spread = (x * (x - 2 * mean)).sum() + p.sum(0) @ (codes**2).sum(1)
    return (spread + (N_EVENTS - 1) * ((x - mean) ** 2).sum()) * (2 / N_EVENTS / len(x))


def _judge(rows: np.ndarray, x: Tensor, prepare: Prepare, codes: Tensor) -> str:
    return Sample(rows, codes.cpu().numpy()).describe(_winners(prepare, x, codes).cpu().numpy())


def _tensor(array: Any, small: bool) -> Tensor:
    return torch.tensor(np.asarray(array, np.float32), device="cpu" if small else "cuda")


@functools.cache
def _compiled(function: Callable) -> Callable:
    # Without a card, tracing shows that the function compiles, and needs no C++ compiler.
    backend = "inductor" if torch.cuda.is_initialized() else "aot_eager"
    return torch.compile(function, dynamic=False, fullgraph=True, backend=backend)


def _time(
    work: Work,
    mode: str,
    job: Callable[[Prepare], Tensor],
    judge: Callable[[Prepare, Tensor], str],
    precision: str = "TF32",
) -> Iterator:
    torch.set_float32_matmul_precision({"float32": "highest", "TF32": "high"}[precision])
    prepare = _compiled if mode == "compiled" else lambda function: function

    def run() -> Tensor:
        result = job(prepare)
        if result.is_cuda:
            torch.cuda.synchronize()
        return result

    timing = yield from in_turn(run)
    time = measured(f"{mode} PyTorch in {precision}", work, timing, judge(prepare, timing.result))
    yield time._replace(is_peer=True)
