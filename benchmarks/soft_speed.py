"""Training speed beside the same matrix-form loss in PyTorch with fused Adam."""

import functools
from collections.abc import Callable, Iterator

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax

from jaxvq import soft

from . import datasets
from .harness import Row, optional, race, speed_row, table

N_EVENTS = 4
LEARNING_RATE = 3e-3
KEY = jax.random.key(0)


def torch_trainer(
    model: soft.Quantizer, x: np.ndarray, steps: int, batch: int, compiles: bool = False
) -> Callable | None:
    """Train the same softmax model from the same start; returns its weights."""
    torch, backend = optional("torch"), jax.default_backend()
    if torch is None or not (backend == "cpu" or (backend == "gpu" and torch.cuda.is_available())):
        return None
    tensor = functools.partial(torch.tensor, device="cpu" if backend == "cpu" else "cuda")
    data, n = tensor(np.asarray(model.enter(x))), model.n_events

    def loss(index, w, b, codes):
        rows = data.index_select(0, index)
        p = torch.softmax(torch.addmm(b, rows, w.T), dim=1)
        mean = p @ codes
        spread = (rows * (rows - 2 * mean)).sum() + p.sum(0) @ (codes**2).sum(1)
        return (spread + (n - 1) * ((rows - mean) ** 2).sum()) * (2 / n / batch)

    loss = torch.compile(loss, dynamic=False) if compiles else loss

    def train() -> list[np.ndarray]:
        weights = [tensor(np.asarray(a), requires_grad=True) for a in _weights(model)]
        optimizer = torch.optim.Adam(weights, LEARNING_RATE, fused=True)
        for index in torch.randint(len(data), (steps, batch), device=data.device):
            optimizer.zero_grad()
            loss(index, *weights).backward()
            optimizer.step()
        return [a.detach().cpu().numpy() for a in weights]

    return train


def _weights(model: soft.Quantizer) -> list[jax.Array]:
    return [model.encoder.network.weight, model.encoder.bias, model.codes]


def _loss_of(model: soft.Quantizer, weights: list[np.ndarray], x: np.ndarray) -> float:
    return soft.evaluate(eqx.tree_at(_weights, model, [jnp.asarray(a) for a in weights]), x).loss


@functools.partial(jax.jit, static_argnums=2)
def _bare_products(x: jax.Array, codes: jax.Array, steps: int) -> jax.Array:
    """The five products of a step, chained so that none can be skipped."""
    dot = functools.partial(jnp.matmul, precision="highest")

    def step(c: jax.Array, _: None) -> tuple[jax.Array, None]:
        p = dot(x, c.T)
        mean = dot(p, c)
        return c + 1e-30 * (dot(p.T, mean) + dot(dot(mean, c.T).T, x)), None

    return jax.lax.scan(step, codes, length=steps)[0]


def step_rows(x: np.ndarray, batch: int, n_codes: int, steps: int, target: float) -> Iterator[Row]:
    adam = optax.adam(LEARNING_RATE)
    smooth, sparse = (
        soft.Quantizer.init(x, n_codes, N_EVENTS, encoder, key=KEY)
        for encoder in ("softmax", "piecewise-linear")
    )
    train = functools.partial(
        soft.train, x=x, optimizer=adam, steps=steps, batch_size=batch, key=KEY
    )
    rows = smooth.enter(x[:batch])
    times = race(
        softmax=lambda: train(smooth)[0],
        torch=torch_trainer(smooth, x, steps, batch),
        sparse=lambda: train(sparse)[0],
        floor=lambda: _bare_products(rows, smooth.codes, steps),
    )
    peer, shape = times.get("torch"), (batch, x.shape[1], n_codes)
    ours, theirs = (soft.evaluate(times[name].result, x).loss for name in ("softmax", "sparse"))
    quality = f"D {ours:.4g}" + (f", peer {_loss_of(smooth, peer.result, x):.4g}" if peer else "")
    yield speed_row(
        f"softmax step {shape}, PyTorch",
        times["softmax"],
        peer,
        target,
        steps,
        times["floor"],
        quality,
    )
    yield speed_row(
        f"piecewise-linear step {shape}, own softmax",
        *(times["sparse"], times["softmax"], 0.5, steps, times["floor"], f"D {theirs:.4g}"),
    )


def alternation_row() -> Row:
    """Time to the loss that 2,000 PyTorch softmax steps reach from the same codes."""
    x = datasets.digits()
    smooth, exact = (soft.Quantizer.init(x, 32, N_EVENTS, e, key=KEY) for e in ("softmax", "exact"))
    peer = torch_trainer(smooth, x, 2000, 256)
    if peer is None:
        adam = optax.adam(LEARNING_RATE)
        goal = soft.evaluate(
            soft.train(smooth, x, adam, steps=2000, batch_size=256, key=KEY)[0], x
        ).loss
    else:
        goal = _loss_of(smooth, peer(), x)
    # The history holds the loss before each round, so this many rounds reach the goal.
    rounds = int(np.flatnonzero(soft.alternate(exact, x)[1].loss <= goal)[0])
    jax.clear_caches()
    times = race(ours=lambda: soft.alternate(exact, x, max_iter=rounds)[0], torch=peer)
    reached = soft.evaluate(times["ours"].result, x).loss
    quality = f"D {reached:.4g} in {rounds} rounds, goal {goal:.4g}"
    case = "alternation on digits, 2,000 PyTorch steps"
    return speed_row(case, times["ours"], times.get("torch"), 5, quality=quality)


def rows() -> Iterator[Row]:
    yield from step_rows(datasets.patches(20_000, side=2), 256, 16, steps=2000, target=10)
    yield from step_rows(datasets.patches(20_000), 4096, 256, steps=200, target=1.2)
    yield alternation_row()


if __name__ == "__main__":
    print(table(rows()))
