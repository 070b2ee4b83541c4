"""The layer beside vector-quantize-pytorch, in the bottleneck of the same small autoencoder.

For one seed, both libraries get the same starting weights and the same batches.
"""

import functools
import hashlib
import itertools
import json
import math
from collections.abc import Callable, Iterator
from importlib.metadata import version
from typing import Any, NamedTuple

import equinox as eqx
import jax
import numpy as np
import optax
import platformdirs

from jaxvq import nn

from . import datasets
from .harness import Row, optional, race, speed_row, table

SEEDS = range(3)
LEARNING_RATE = 1e-3
ADAM = optax.adam(LEARNING_RATE)
PEER_TUNED = {"kmeans_init": True, "rotation_trick": False}
PEER_COMMITMENTS = (1.0, 0.3, 0.1, 0.03, 0.01)
PEER_REVIVALS = (None, 2)  # its own rule, or a threshold that suits some shapes better
PEER_DIVEQ = {"directional_reparam": True, "threshold_ema_dead_code": 2}  # it insists on revival
PEER_CACHE = platformdirs.user_cache_path("jaxvq-benchmarks") / "layer"


class Task(NamedTuple):
    """An MLP from the data through `hidden` to `tokens` vectors of `dim` features, and back.

    A convolutional network halves the image twice, and doubles it twice by shuffling pixels.
    """

    name: str
    load: Callable[[], np.ndarray]
    hidden: int
    tokens: int
    dim: int
    n_codes: int
    batch_size: int = 128
    sigmoid: bool = False  # on the output
    steps: int = 2000
    convolutional: bool = False  # then rows are images, and each token is 4 x 4 pixels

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

        if self.convolutional:
            h, d = self.hidden, self.dim
            shapes = (h, features, 4), (d, h, 4), (4 * h, d, 3), (4 * features, h, 3)
            return [(uniform(a * k * k, b, a, k, k), uniform(a * k * k, b)) for b, a, k in shapes]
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


def _autoencode(weights: list, x: Any, quantize: Callable, affine: Callable, relu: Callable) -> Any:
    """The network in either library. `quantize` takes tokens, and gives values and anything."""
    z = affine(relu(affine(x, *weights[0])), *weights[1]).swapaxes(1, -1)
    values, *rest = quantize(z)
    y = values.reshape(z.shape).swapaxes(1, -1)
    return _doubled(affine(relu(_doubled(affine(y, *weights[2]))), *weights[3])), *rest


def _doubled(y: Any) -> Any:
    """Each four channels of an image as the 2 x 2 pixels of one."""
    if y.ndim == 2:
        return y
    rows, _, side, _ = y.shape
    y = y.reshape(rows, -1, 2, 2, side, side).swapaxes(2, 4).swapaxes(3, 4).swapaxes(4, 5)
    return y.reshape(rows, -1, 2 * side, 2 * side)


def _affine(x: jax.Array, w: jax.Array, b: jax.Array) -> jax.Array:
    if w.ndim == 2:
        return x @ w + b
    strides = (w.shape[2] - 2,) * 2
    return jax.lax.conv_general_dilated(x, w, strides, [(1, 1)] * 2) + b[:, None, None]


def _forward(model: Any, state: eqx.nn.State, x: jax.Array, key: Any, sigmoid: bool) -> Any:
    weights, layer = model

    def quantize(z: jax.Array) -> Any:
        out, new_state = layer(z.reshape(len(x), -1, layer.dim), state, key=key)
        return out.values, out, new_state

    y, out, state = _autoencode(weights, x, quantize, _affine, jax.nn.relu)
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
    def __init__(self, task: Task, seed: int, bridge: int = 0, **settings: Any):
        """`bridge` is the width of a transformer layer that the codebook passes through."""
        import torch
        from vector_quantize_pytorch import VectorQuantize

        torch.manual_seed(seed)
        self.torch, self.task = torch, task
        if bridge:
            settings["vq_bridge"] = torch.nn.Sequential(
                torch.nn.Linear(task.dim, bridge),
                torch.nn.TransformerEncoderLayer(bridge, 4, 4 * bridge, 0, batch_first=True),
                torch.nn.Linear(bridge, task.dim),
            )
        self.layer = VectorQuantize(dim=task.dim, codebook_size=task.n_codes, **settings)
        self.weights = [
            [torch.tensor(a, requires_grad=True) for a in pair] for pair in task.weights(seed)
        ]
        trained = [*itertools.chain.from_iterable(self.weights), *self.layer.parameters()]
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
        def affine(x: Any, w: Any, b: Any) -> Any:
            return b.addmm(x, w) if w.ndim == 2 else self.torch.conv2d(x, w, b, w.shape[2] - 2, 1)

        def quantize(z: Any) -> Any:
            return self.layer(z.reshape(len(z), -1, self.task.dim))

        x = self.torch.from_numpy(rows)
        y, codes, loss = _autoencode(self.weights, x, quantize, affine, self.torch.relu)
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


def peer_settings() -> dict[str, dict[str, Any]]:
    settings = {"default": {}}
    for weight, threshold in itertools.product(PEER_COMMITMENTS, PEER_REVIVALS):
        chosen = {"commitment_weight": weight, "threshold_ema_dead_code": threshold}
        settings[f"commitment {weight:g}, threshold {threshold}"] = PEER_TUNED | chosen
    return settings | {
        "DiVeQ": PEER_DIVEQ,
        "DiVeQ, k-means start": PEER_DIVEQ | PEER_TUNED,
        "DiVeQ, bridge": PEER_DIVEQ | {"bridge": 32},
        "bridge": {"bridge": 32, "rotation_trick": False},
        "bridge, commitment 0.1": {"bridge": 32, "rotation_trick": False, "commitment_weight": 0.1},
    }


def peer_trained(task: Task, seed: int, settings: dict[str, Any]) -> Score:
    """The peer's runs take most of the time and do not change with jaxvq, so they are kept."""
    about = version("vector-quantize-pytorch"), str(task), task[2:], seed, settings
    path = PEER_CACHE / f"{hashlib.sha256(repr(about).encode()).hexdigest()[:16]}.json"
    if not path.exists():
        PEER_CACHE.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps(trained(Peer, task, seed, **settings)))
    return Score(*json.loads(path.read_text()))


def quality_row(task: Task) -> Row:
    """jaxvq's defaults against the best of the peer's settings, picked on the test rows."""
    ours, case = score(Ours, task), f"Autoencoder error, {task}"
    if not optional("vector_quantize_pytorch"):
        return Row(case, str(ours), "absent")
    peers = {
        name: Score(*np.mean([peer_trained(task, seed, settings) for seed in SEEDS], axis=0))
        for name, settings in peer_settings().items()
    }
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
