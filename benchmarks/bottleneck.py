"""The soft bottleneck beside the straight-through layer, in the autoencoder of `layer`.

The soft layer's defaults were chosen on digits and patches. MNIST played no part.
"""

import functools
import itertools
from collections.abc import Iterator

import equinox as eqx
import jax
import numpy as np

from jaxvq import nn, soft
from jaxvq.nn.bottleneck import _SHARPNESS

from .harness import Row, table
from .layer import MNIST, OTHER_SHAPES, SEEDS, Ours, Score, Task, _forward, score

CASES = [(MNIST, 1), (MNIST._replace(n_codes=16), 3), *((task, 1) for task in OTHER_SHAPES)]


class MeanCode(eqx.Module):
    """A trained soft layer of one event that passes on m = p C, which no finite code can hold."""

    layer: nn.SoftQuantizer
    dim: int

    def __call__(self, z: jax.Array, state: eqx.nn.State, key: None) -> tuple:
        out, _ = self.layer(z, state)
        memory = state.get(self.layer.memory)
        u = (z.reshape(-1, self.dim) - memory.origin) / memory.spread
        codes = (self.layer.codebook(state) - memory.origin) / memory.spread
        p = soft.SoftmaxEncoder.near(codes, _SHARPNESS / memory.level)(u, codes)
        return out._replace(values=p @ self.layer.codebook(state)), state


def soft_figures(task: Task, n_events: int, seed: int) -> list[float]:
    """Discrete error, share of codes in use, and errors with noisy values and the mean code."""
    ours = Ours(task, seed, functools.partial(nn.SoftQuantizer, n_events=n_events))
    for x in itertools.islice(task.batches(seed), task.steps):
        ours.step(x)
    (train, test), ((weights, layer), state, *_) = task.split(), ours.carry

    def error(layer: eqx.Module) -> float:
        x = jax.device_put(test)
        return float(eqx.filter_jit(_forward)((weights, layer), state, x, None, task.sigmoid)[0])

    in_use = len(np.unique(ours.test(train)[1])) / task.n_codes
    mean = error(MeanCode(eqx.nn.inference_mode(layer), task.dim)) if n_events == 1 else np.nan
    return [ours.test(test)[0], in_use, error(layer), mean]


def rows() -> Iterator[Row]:
    for task, n_events in CASES:
        figures = np.array([soft_figures(task, n_events, seed) for seed in SEEDS])
        error, in_use, noisy, mean = figures.mean(axis=0)
        hard = score(Ours, task, make=functools.partial(nn.VectorQuantizer, n_events=n_events))
        notes = f"seeds {figures[:, 0].min():.4g} to {figures[:, 0].max():.4g}"
        notes += f"; training values {noisy:.4g}" + (n_events == 1) * f"; mean code {mean:.4g}"
        yield Row(
            f"Soft against straight-through, {task}, n = {n_events}",
            str(Score(error, in_use)),
            str(hard),
            f"{error / hard.error:.3f}",
            quality=notes,
        )


if __name__ == "__main__":
    print(table(rows()))
