"""The layer alone, beside vector-quantize-pytorch: a forward pass, a backward pass and an update.

Each call is made from Python on a new batch, and gives the values and the gradient for z. The peer
runs with its defaults and with the cheaper gradient of its best settings; the quicker one counts.
"""

import functools
from collections.abc import Callable, Iterator
from typing import Any

import jax
import numpy as np

from jaxvq import nn

from . import datasets
from .harness import Row, optional, race, speed_row, table
from .layer import PEER_TUNED

# Vectors in a batch, features, codes, and calls in a timed run.
SHAPES = [(1024, 8, 64, 100), (4096, 32, 512, 20), (8192, 256, 1024, 2)]
_BATCHES = 4


def ours(batches: np.ndarray, n_codes: int, calls: int) -> Callable[[], Any]:
    step, params, state = nn.pure(
        nn.VectorQuantizer(batches.shape[2], n_codes, key=jax.random.key(0))
    )
    inputs = [jax.device_put(z) for z in batches]

    @functools.partial(jax.jit, donate_argnums=0)
    def call(state: Any, z: jax.Array, upstream: jax.Array) -> Any:
        def forward(z: jax.Array) -> Any:
            out, new_state = step(params, state, z)
            return (out.values, out.loss), (new_state, out.codes)

        results, backward, (state, codes) = jax.vjp(forward, z, has_aux=True)
        return state, (results, codes, backward((upstream, 1.0)))

    def run() -> Any:
        nonlocal state
        for i in range(calls):
            state, results = call(state, inputs[i % _BATCHES], inputs[0])
        return results

    return run


def peer(batches: np.ndarray, n_codes: int, calls: int, **settings: Any) -> Callable[[], Any]:
    import torch
    from vector_quantize_pytorch import VectorQuantize

    layer = VectorQuantize(dim=batches.shape[2], codebook_size=n_codes, **settings)
    inputs = [torch.tensor(z[None], requires_grad=True) for z in batches]

    def run() -> None:
        for i in range(calls):
            values, _, loss = layer(z := inputs[i % _BATCHES])
            torch.autograd.grad((values, loss), z, (inputs[0].detach(), torch.ones_like(loss)))

    return run


def rows() -> Iterator[Row]:
    for size, dim, n_codes, calls in SHAPES:
        case = datasets.noise(_BATCHES * size, dim).reshape(_BATCHES, size, dim), n_codes, calls
        runners = {"jaxvq": ours(*case)}
        if optional("vector_quantize_pytorch"):
            runners |= {"default": peer(*case), "tuned": peer(*case, **PEER_TUNED)}
        timings = race(**runners)
        own = timings.pop("jaxvq")
        best = min(timings.values(), key=lambda timing: timing.seconds, default=None)
        name = f"Forward, backward and update, {size} x {dim}, {n_codes} codes"
        yield speed_row(name, own, best, at_least=2, per=calls)


if __name__ == "__main__":
    print(table(rows()))
