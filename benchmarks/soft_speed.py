"""Training speed beside the same loss in PyTorch, eager or compiled, with fused Adam."""

import functools
import subprocess
import sys
from collections.abc import Callable, Iterator

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax

from jaxvq import soft

from . import datasets
from .harness import Row, duration, optional, race, speed_row, table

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
    return soft.evaluate(
        eqx.tree_at(_weights, model.plain(), [jnp.asarray(a) for a in weights]), x
    ).loss


def step_rows(
    name: str, x: np.ndarray, batch: int, n_codes: int, steps: int, targets: dict[str, float]
) -> Iterator[Row]:
    """Each encoder's step through `soft.train`, from a model that has trained already."""
    adam = optax.adam(LEARNING_RATE)
    train = functools.partial(
        soft.train, x=x, optimizer=adam, steps=steps, batch_size=batch, key=KEY
    )
    models = {
        encoder: train(soft.Quantizer.init(x, n_codes, N_EVENTS, encoder, key=KEY), steps=400)[0]
        for encoder in {"softmax", *targets}
    }
    smooth = models["softmax"]
    jax.clear_caches()
    times = race(
        **{encoder: lambda e=encoder: train(models[e])[0] for encoder in targets},
        eager=torch_trainer(smooth, x, steps, batch),
        compiled=torch_trainer(smooth, x, steps, batch, compiles=True),
    )
    peers = {name: times[name] for name in ("eager", "compiled") if name in times}
    best = min(peers, key=lambda name: peers[name].seconds, default=None)
    for encoder, target in targets.items():
        model = times[encoder].result
        p = np.asarray(model.probabilities(x[:2000]))
        firing = np.mean(np.sum(p > 2.0**-24 * p.max(axis=1, keepdims=True), axis=1))
        quality = f"{firing:.1f} fire; D {soft.evaluate(model, x).loss:.4g}"
        if best:
            quality += f", {best} PyTorch {_loss_of(smooth, peers[best].result, x):.4g}"
        case = f"{encoder} step, {name} {(batch, x.shape[1], n_codes)}"
        yield speed_row(case, times[encoder], peers.get(best), target, steps, quality=quality)


def in_new_process(program: str, setup: str = "", result: str = "result") -> list[float]:
    """The seconds that a program takes after its setup, its peak in GB, and its result."""
    script = (
        "import re, time, jax, optax\n"
        "from jaxvq import StochasticVQ, soft\n"
        "from benchmarks import datasets\n"
        f"{setup}\n"
        "key, start = jax.random.key(0), time.perf_counter()\n"
        f"{program}\n"
        # The peak that `getrusage` gives would include this parent's.
        "peak = int(re.search(r'VmHWM:\\s*(\\d+)', open('/proc/self/status').read())[1])\n"
        f"print(time.perf_counter() - start, peak * 1024 / 1e9, {result})"
    )
    output = subprocess.run([sys.executable, "-c", script], capture_output=True, check=True)
    return list(map(float, output.stdout.split()))


def large_rows() -> Iterator[Row]:
    """Whole jobs, each once in a process of its own, compiling included."""
    fit = "result = StochasticVQ({}, random_state=0).fit(datasets.noise({})).evaluation_.loss"
    for encoder in "piecewise-linear", "exact":
        seconds, _, loss = in_new_process(fit.format(f"1000, 64, {encoder!r}", "4500, 16"))
        case = f"StochasticVQ(1000, 64), {encoder}, on 4,500 x 16"
        yield Row(
            case, duration(seconds), target="< 10 s", met=seconds < 10, quality=f"D {loss:.4g}"
        )
    step = (
        "x = datasets.noise(65_536, 64)\n"
        "model = soft.Quantizer.init(x, 16_384, 4, key=key, codebook=x[::4] / 2)\n"
        "result = soft.train(model, x, optax.adam(1e-4), steps=4, key=key)[1].loss[-1]"
    )
    for case, program, limit in [
        ("four steps of (65536, 64, 16384)", step, 1),
        ("StochasticVQ(16000) on 16,300 x 4", fit.format("16_000", "16_300, 4"), 2),
    ]:
        seconds, peak, loss = in_new_process(program)
        figures = f"{duration(seconds)}, {peak:.2f} GB"
        yield Row(case, figures, target=f"< {limit} GB", met=peak < limit, quality=f"D {loss:.4g}")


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
    tiny, large = {"piecewise-linear": 15, "softmax": 15}, {"piecewise-linear": 5, "softmax": 2}
    yield from step_rows("patches", datasets.patches(20_000, side=2), 256, 16, 2000, tiny)
    yield from step_rows("patches", datasets.patches(20_000), 4096, 256, 200, large)
    wide = np.ascontiguousarray(datasets.patches(20_000, side=12)[:, :128])
    yield from step_rows("patches", wide, 4096, 1024, 48, large)
    # On noise a softmax stays diffuse, and so goes through the whole table.
    diffuse = {"piecewise-linear": 5, "softmax": 1}
    yield from step_rows("noise", datasets.noise(20_000, 64), 4096, 256, 200, diffuse)
    yield from step_rows("sentences", datasets.sentence_embeddings(29_000), 4096, 256, 100, large)
    yield alternation_row()


if __name__ == "__main__":
    print(table([*rows(), *large_rows()]))
