"""jaxvq's times for `gpu_work`. Each job is one program, on rows that are on the device already."""

import math
from collections.abc import Iterator

import equinox as eqx
import jax
import numpy as np
import optax

from jaxvq import hard, soft

from . import gpu_programs
from .accuracy import error_row
from .gpu_work import LLOYD, MAP, SEARCH, STEP, Measured, Sample, measured
from .harness import Row, race
from .soft_speed import KEY, LEARNING_RATE, N_EVENTS


def search_and_lloyd(small: bool) -> Iterator[Measured | Row]:
    work = SEARCH.sized(small)
    x, codes = work.data()
    given, search = jax.device_put((x, codes)), jax.jit(gpu_programs.search().function)
    timing = race(ours=lambda: [search(*given) for _ in range(work.repeats)])["ours"]
    sample, winners = Sample(x, codes), np.asarray(timing.result[-1][0])
    case = f"wrong winners in {len(sample.rows):,} rows of the timed search"
    yield error_row(case, sample.count_wrong(winners), 0)
    yield measured(work.name, work, timing, sample.describe(winners))

    @jax.jit
    def fit(x: jax.Array, codes: jax.Array) -> tuple:
        return hard.train_batch(hard.KMeansRule(), codes, x, max_iter=LLOYD.repeats)

    timing = race(ours=lambda: fit(*given))["ours"]
    fitted, energies, _ = jax.device_get(timing.result)
    passes = int(np.isfinite(energies).sum())
    yield measured(LLOYD.name, LLOYD.sized(small), timing, Sample(x, fitted).error, passes)


def batch_map(small: bool) -> Iterator[Measured]:
    work = MAP.sized(small)
    x, codes = work.data()
    fit = jax.jit(gpu_programs.batch_map(side=math.isqrt(len(codes))).function)
    given = jax.device_put((x, codes))
    timing = race(ours=lambda: fit(*given))["ours"]
    yield measured(work.name, work, timing, Sample(x, np.asarray(timing.result[0])).error)


def start(x: np.ndarray, codes: np.ndarray, encoder: str) -> soft.Quantizer:
    return soft.Quantizer.init(x[:4096], len(codes), N_EVENTS, encoder, key=KEY, codebook=codes)


def training_step(encoder: str, small: bool) -> Iterator[Measured]:
    work = STEP.sized(small)
    x, codes = work.data()

    @eqx.filter_jit
    def train(model: soft.Quantizer, x: jax.Array) -> tuple:
        adam = optax.adam(LEARNING_RATE)
        return soft.train(model, x, adam, steps=work.repeats, key=KEY, reseed=False)

    given = start(x, codes, encoder), jax.device_put(x)
    timing = race(ours=lambda: train(*given))["ours"]
    loss = np.asarray(timing.result[1].loss)[-1]
    yield measured(f"{encoder} {work.name}", work, timing, f"D {loss:.5g}")
