"""The layer beside vector-quantize-pytorch, in the bottleneck of the same small autoencoder.

For one seed, both libraries get the same starting weights and the same batches.
"""

import functools
import itertools
import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import equinox as eqx
import jax
import numpy as np
import optax

from jaxvq import nn

from . import datasets
from .harness import Row, optional, race, speed_row, table

SEEDS = range(3)
LEARNING_RATE = 1e-3
ADAM = optax.adam(LEARNING_RATE)
PEER_TUNED = {"kmeans_init": True, "rotation_trick": False}
PEER_COMMITMENTS = (1.0, 0.3, 0.1, 0.03, 0.01)
PEER_REVIVALS = (None, 2)  # its own rule, or a threshold that suits some shapes better


class Task(NamedTuple):
    """An MLP from the data through `hidden` to `tokens` vectors of `dim` features, and back."""

    name: str
    load: Callable[[], np.ndarray]
    hidden: int
    tokens: int
    dim: int
    n_codes: int
    batch_size: int = 128
    sigmoid: bool = False  # on the output
    steps: int = 2000

    def __str__(self) -> str:
        shape = f"{self.tokens} tokens of {self.dim}, {self.n_codes} codes"
        return f"{self.name}, {shape}, batches of {self.batch_size}" + self.sigmoid * ", sigmoid"

    @functools.cache  # noqa: B019
    def split(self) -> list[np.ndarray]:
        """Four fifths to train on, and the rest to test."""
        x = self.load()
        return np.split(x, [len(x) * 4 // 5])

    def weights(self, seed: int) -> list[tuple[np.ndarray, np.ndarray]]:
        """Drawn as both Equinox and PyTorch draw them."""
        rng, features = np.random.default_rng(seed), self.split()[0].shape[1]
        sizes = features, self.hidden, self.tokens * self.dim, self.hidden, features

        def uniform(fan_in: int, *shape: int) -> np.ndarray:
            return np.float32(rng.uniform(-1, 1, shape) / math.sqrt(fan_in))

        return [(uniform(a, a, b), uniform(a, b)) for a, b in itertools.pairwise(sizes)]

    def batches(self, seed: int) -> Iterator[np.ndarray]:
        rng, x = np.random.default_rng([seed, 1]), self.split()[0]
        while True:
            yield x[rng.integers(len(x), size=self.batch_size)]


def _digits() -> np.ndarray:
    return np.random.default_rng(0).permutation(datasets.digits() / 16)


def _patches() -> np.ndarray:
    return datasets.patches(20_000)


MNIST = Task("MNIST", datasets.mnist, hidden=256, tokens=8, dim=8, n_codes=64)
OTHER_SHAPES = [
    Task("digits", _digits, hidden=128, tokens=4, dim=4, n_codes=16, sigmoid=True),
    Task("digits", _digits, hidden=128, tokens=2, dim=32, n_codes=256, batch_size=32),
    Task("patches", _patches, hidden=128, tokens=4, dim=16, n_codes=512),
]


class Ours:
    def __init__(self, task: Task, seed: int, make: Callable[..., Any] = nn.VectorQuantizer):
        self.task, key = task, jax.random.key(seed)
        layer, state = eqx.nn.make_with_state(make)(task.dim, task.n_codes, key=key)
        model = jax.device_put(task.weights(seed)), layer
        self.carry = model, state, ADAM.init(eqx.filter(model, eqx.is_array)), key

    def step(self, x: np.ndarray) -> Any:
        self.carry = _step(x, *self.carry, self.task.sigmoid)
        return self.carry

    def test(self, x: np.ndarray) -> tuple[float, np.ndarray]:
        model, state, *_ = self.carry
        error, out, _ = eqx.filter_jit(_forward)(
            eqx.nn.inference_mode(model), state, x, None, self.task.sigmoid
        )
        return float(error), np.asarray(out.codes)


def _forward(model: Any, state: eqx.nn.State, x: jax.Array, key: Any, sigmoid: bool) -> Any:
    ((w1, b1), (w2, b2), (w3, b3), (w4, b4)), layer = model
    z = jax.nn.relu(x @ w1 + b1) @ w2 + b2
    out, state = layer(z.reshape(len(x), -1, layer.dim), state, key=key)
    y = jax.nn.relu(out.values.reshape(z.shape) @ w3 + b3) @ w4 + b4
    y = jax.nn.sigmoid(y) if sigmoid else y
    return ((y - x) ** 2).mean(), out, state


@eqx.filter_jit(donate="all-except-first")
def _step(
    x: jax.Array, model: Any, state: eqx.nn.State, moments: Any, key: Any, sigmoid: bool
) -> Any:
    key, event_key = jax.random.split(key)

    def loss(model: Any) -> Any:
        error, out, new_state = _forward(model, state, x, event_key, sigmoid)
        return error + out.loss, new_state

    gradients, state = eqx.filter_grad(loss, has_aux=True)(model)
    updates, moments = ADAM.update(gradients, moments)
    return eqx.apply_updates(model, updates), state, moments, key


class Peer:
    def __init__(self, task: Task, seed: int, **settings: Any):
        import torch
        from vector_quantize_pytorch import VectorQuantize

        torch.manual_seed(seed)
        self.torch, self.task = torch, task
        self.layer = VectorQuantize(dim=task.dim, codebook_size=task.n_codes, **settings)
        arrays = itertools.chain.from_iterable(task.weights(seed))
        self.weights = [torch.tensor(a, requires_grad=True) for a in arrays]
        trained = [*self.weights, *self.layer.parameters()]
        self.adam = torch.optim.Adam(trained, LEARNING_RATE, fused=True)

    def step(self, x: np.ndarray) -> None:
        error, _, loss = self._forward(x)
        self.adam.zero_grad()
        (error + loss.sum()).backward()
        self.adam.step()

    def test(self, x: np.ndarray) -> tuple[float, np.ndarray]:
        self.layer.eval()
        error, codes, _ = self._forward(x)
        return error.item(), codes.numpy()

    def _forward(self, rows: np.ndarray) -> Any:
        (w1, b1, w2, b2, w3, b3, w4, b4), x = self.weights, self.torch.from_numpy(rows)
        z = b2.addmm(b1.addmm(x, w1).relu(), w2)
        values, codes, loss = self.layer(z.reshape(len(x), -1, self.task.dim))
        y = b4.addmm(b3.addmm(values.reshape(z.shape), w3).relu(), w4)
        y = y.sigmoid() if self.task.sigmoid else y
        return self.torch.nn.functional.mse_loss(y, x), codes, loss


class Score(NamedTuple):
    error: float  # mean squared error on the test rows
    in_use: float  # the share of the codes that fire on the training rows

    def __str__(self) -> str:
        return f"{self.error:.4g} ({self.in_use:.0%} in use)"


def trained(kind: type[Ours | Peer], task: Task, seed: int, **settings: Any) -> Score:
    model, (train, test) = kind(task, seed, **settings), task.split()
    for x in itertools.islice(task.batches(seed), task.steps):
        model.step(x)
    return Score(model.test(test)[0], len(np.unique(model.test(train)[1])) / task.n_codes)


def score(kind: type[Ours | Peer], task: Task, **settings: Any) -> Score:
    return Score(*np.mean([trained(kind, task, seed, **settings) for seed in SEEDS], axis=0))


def quality_row(task: Task) -> Row:
    """jaxvq's defaults against the best of the peer's settings, picked on the test rows."""
    ours, case = score(Ours, task), f"Autoencoder error, {task}"
    if not optional("vector_quantize_pytorch"):
        return Row(case, str(ours), "absent")
    peers = {"default": score(Peer, task)}
    for weight, threshold in itertools.product(PEER_COMMITMENTS, PEER_REVIVALS):
        settings = {"commitment_weight": weight, "threshold_ema_dead_code": threshold}
        name = f"commitment {weight:g}, threshold {threshold}"
        peers[name] = score(Peer, task, **PEER_TUNED, **settings)
    best = min(peers.values())
    return Row(
        case,
        str(ours),
        str(best),
        f"{ours.error / best.error:.3f}",
        "≤ 1, and ≥ 95% in use",
        bool(ours.error <= best.error and ours.in_use >= 0.95),
        "peer: " + "; ".join(f"{name} {result}" for name, result in peers.items()),
    )


def step_row(steps: int = 100) -> Row:
    """A whole training step, called from Python: forward, backward, Adam and the codebook."""
    batches = list(itertools.islice(MNIST.batches(0), steps))

    def runner(model: Ours | Peer) -> Callable[[], Any]:
        return lambda: [model.step(x) for x in batches][-1]

    rivals = {}
    if optional("vector_quantize_pytorch"):
        rivals = {"default": Peer(MNIST, 0), "tuned": Peer(MNIST, 0, **PEER_TUNED)}
    timings = race(
        {name: runner(peer) for name, peer in rivals.items()}, jaxvq=runner(Ours(MNIST, 0))
    )
    ours = timings.pop("jaxvq")
    peer = min(timings.values(), key=lambda timing: timing.seconds, default=None)
    return speed_row(f"Autoencoder step, {MNIST}", ours, peer, at_least=1, per=steps)


def _composite(kind: type[nn.Residual | nn.Grouped], dim: int, n_codes: int, key: Any) -> Any:
    dim = dim // 2 if kind is nn.Grouped else dim
    return kind(nn.VectorQuantizer(dim, n_codes, key=k) for k in jax.random.split(key))


def equal_bits(bits: int) -> dict[str, tuple[int, Callable[..., Any]]]:
    """Ways to spend at most this many bits on a token, each with the size of its codebooks."""

    def events(n: int, **settings: Any) -> tuple[int, Callable[..., Any]]:
        fits = (m for m in range(2**bits, 0, -1) if math.comb(m + n - 1, n) <= 2**bits)
        return next(fits), functools.partial(nn.VectorQuantizer, n_events=n, **settings)

    return {
        "one event": events(1),
        "2 chosen events": events(2),
        "3 chosen events": events(3),
        "2 sampled events": events(2, events=nn.SampledEvents()),
        "2 residual stages": (2 ** (bits // 2), functools.partial(_composite, nn.Residual)),
        "2 groups": (2 ** (bits // 2), functools.partial(_composite, nn.Grouped)),
    }


def equal_bits_rows(task: Task, bits: int) -> Iterator[Row]:
    for name, (n_codes, make) in equal_bits(bits).items():
        sized = task._replace(n_codes=n_codes)
        yield Row(f"{bits} bits a token as {name}, {sized}", str(score(Ours, sized, make=make)))


def rows() -> Iterator[Row]:
    yield step_row()
    yield from map(quality_row, [MNIST, *OTHER_SHAPES])
    by_gradient = functools.partial(nn.VectorQuantizer, update=nn.GradientUpdate())
    for task in [MNIST, *OTHER_SHAPES]:
        yield Row(f"Gradient updates, {task}", str(score(Ours, task, make=by_gradient)))
    yield from equal_bits_rows(OTHER_SHAPES[-1], 10)


if __name__ == "__main__":
    print(table(rows()))
