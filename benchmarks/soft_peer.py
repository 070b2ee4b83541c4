"""The best soft quantiser that a PyTorch user would write, and its time to a good model.

It starts from faiss's k-means, fires by a softmax of the distances to the codes, learns the
temperature, and trains with compiled gradients and fused Adam.
"""

import functools
import itertools
import time
from collections.abc import Callable, Iterator
from typing import NamedTuple

import faiss
import numpy as np
import torch

from .unseen import Problem

BATCH = 256
_RATES, _ITERATIONS = (0.01, 0.03, 0.1, 0.3), (4, 10, 25)
_MARKS = (0, 12, 25, 50, 75, 100, 150, 200, 300, 400, 600, 800, 1000, 1500)


class Setting(NamedTuple):
    iterations: int  # of k-means
    rate: float
    steps: int


def _loss(x: torch.Tensor, codes: torch.Tensor, log_beta: torch.Tensor, n: int) -> torch.Tensor:
    scores = torch.addmm((codes**2).sum(1), x, codes.T, alpha=-2)
    p = torch.softmax(-log_beta.exp() * scores, dim=1)
    spread = (p * scores).sum() + (x**2).sum()
    return (spread + (n - 1) * ((x - p @ codes) ** 2).sum()) * (2 / n / len(x))


@functools.cache
def _compiled(*_shape: int) -> Callable:
    torch.compiler.reset()
    return torch.compile(_loss, dynamic=False)


def run(
    problem: Problem, n_events: int, setting: Setting
) -> Iterator[tuple[int, float, Callable[[], float]]]:
    """At each mark: the steps, the seconds so far, and a way to get the held-out loss."""
    torch.set_flush_denormal(True)  # or a sharp softmax would crawl
    torch.manual_seed(0)
    began, (x, test, n_codes) = time.perf_counter(), problem
    kmeans = faiss.Kmeans(x.shape[1], n_codes, niter=setting.iterations, min_points_per_centroid=1)
    kmeans.train(x)
    # In these units a cell's radius is about 1 for each feature, so one rate suits all data.
    error = kmeans.obj[-1] / min(len(x), 256 * n_codes)
    origin, scale = kmeans.centroids.mean(axis=0), float(np.sqrt(error / x.shape[1]))
    data, loss = torch.from_numpy(x), _compiled(n_codes, x.shape[1])

    def entered(rows: torch.Tensor) -> torch.Tensor:
        return (rows - torch.from_numpy(origin)) / scale

    codes = entered(torch.from_numpy(kmeans.centroids)).requires_grad_()
    log_beta = torch.tensor(float(np.log(8 / x.shape[1])), requires_grad=True)
    groups = [{"params": [codes]}, {"params": [log_beta], "lr": 0.03}]
    adam = torch.optim.Adam(groups, setting.rate, fused=True)

    def held_out() -> float:
        rows, weights = entered(torch.from_numpy(test)).double(), (codes, log_beta)
        return scale**2 * float(_loss(rows, *(a.detach().double() for a in weights), n_events))

    spent = 0.0
    for step in range(setting.steps + 1):
        if step in _MARKS:
            spent += time.perf_counter() - began
            yield step, spent, held_out
            began = time.perf_counter()
        adam.zero_grad()
        rows = entered(data.index_select(0, torch.randint(len(x), (BATCH,))))
        loss(rows, codes, log_beta, n_events).backward()
        adam.step()


def quickest(problem: Problem, n_events: int) -> tuple[Setting, float]:
    """The setting that comes soonest within 1% of the best held-out loss of any, and that goal."""
    list(run(problem, n_events, Setting(1, 0.01, 1)))  # compiles

    def marks(iterations: int, rate: float, steps: int) -> list[tuple[float, float, Setting]]:
        course = run(problem, n_events, Setting(iterations, rate, steps))
        return [(spent, loss(), Setting(iterations, rate, step)) for step, spent, loss in course]

    tried = [mark for rate in _RATES for mark in marks(_ITERATIONS[-1], rate, _MARKS[-1])]
    goal = 1.01 * min(loss for _, loss, _ in tried)
    best = min(mark for mark in tried if mark[1] <= goal)[2]
    for iterations, rate in itertools.product(_ITERATIONS[:-1], _RATES):
        tried += marks(iterations, rate, min(2 * best.steps + 50, _MARKS[-1]))
    return min(mark for mark in tried if mark[1] <= goal)[2], goal
