"""jaxvq's times for `gpu_work`. But for the fit, each is one program, on rows that are in place."""

import contextlib
import math
from collections.abc import Iterator
from unittest import mock

import equinox as eqx
import jax
import numpy as np
import optax

import jaxvq
from jaxvq import soft

from . import gpu_programs
from .accuracy import error_row
from .gpu_work import FIT, LLOYD, MAP, PRECISIONS, SEARCH, STEPS, Sample, in_turn, measured
from .soft_speed import KEY, LEARNING_RATE, N_EVENTS


def search(small: bool) -> Iterator:
    work = SEARCH.sized(small)
    x, codes = work.data()
    given, find = jax.device_put((x, codes)), jax.jit(gpu_programs.search().function)
    timing = yield from in_turn(lambda: [find(*given) for _ in range(work.repeats)])
    sample, winners = Sample(x, codes), np.asarray(timing.result[-1][0])
    case = f"wrong winners in {len(sample.rows):,} rows of the timed search"
    yield error_row(case, sample.count_wrong(winners), 0)
    yield measured(work.name, work, timing, sample.describe(winners))


def lloyd(small: bool) -> Iterator:
    work = LLOYD.sized(small)
    x, codes = work.data()
    given, fit = jax.device_put((x, codes)), jax.jit(gpu_programs.lloyd().function)
    timing = yield from in_turn(lambda: fit(*given))
    fitted, energies, _ = jax.device_get(timing.result)
    yield measured(
        work.name, work, timing, Sample(x, fitted).error, int(np.isfinite(energies).sum())
    )


def kmeans(small: bool) -> Iterator:
    work = FIT.sized(small)
    x, unseen = work.split_data()
    timing = yield from in_turn(lambda: jaxvq.KMeans(work.shape[2], random_state=0).fit(x))
    yield measured(
        work.name, work, timing, f"held-out {Sample(unseen, timing.result.codebook_).error}"
    )


def batch_map(small: bool) -> Iterator:
    work = MAP.sized(small)
    x, codes = work.data()
    fit = jax.jit(gpu_programs.batch_map(side=math.isqrt(len(codes))).function)
    given = jax.device_put((x, codes))
    timing = yield from in_turn(lambda: fit(*given))
    yield measured(work.name, work, timing, Sample(x, np.asarray(timing.result[0])).error)


def start(x: np.ndarray, codes: np.ndarray, encoder: str) -> soft.Quantizer:
    return soft.Quantizer.init(x[:4096], len(codes), N_EVENTS, encoder, key=KEY, codebook=codes)


def training_step(encoder: str, route: str, precision: str, small: bool) -> Iterator:
    work = STEPS[precision].sized(small)
    x, codes = work.data()

    @eqx.filter_jit
    def train(model: soft.Quantizer, x: jax.Array) -> tuple:
        adam = optax.adam(LEARNING_RATE)
        return soft.train(model, x, adam, steps=work.repeats, key=KEY, reseed=False)

    given = start(x, codes, encoder), jax.device_put(x)
    with forced(route), jax.default_matmul_precision(PRECISIONS[precision]):
        timing = yield from in_turn(lambda: train(*given))
    case = f"{encoder} {work.name}" + ("" if route == "default" else f", by {route}")
    time = measured(case, work, timing, f"D {np.asarray(timing.result[1].loss)[-1]:.5g}")
    yield time._replace(route=(encoder, route))


@contextlib.contextmanager
def forced(route: str) -> Iterator[None]:
    """Steps go by the "table", or by "lists" or "fused lists", whatever those seem to cost."""
    if route == "default":
        yield
        return
    with (
        mock.patch.object(
            soft.encoders, "list_width", lambda _, __, least: None if route == "table" else least
        ),
        mock.patch.object(soft.routes, "list_cost", lambda *_: -1),
    ):
        yield
