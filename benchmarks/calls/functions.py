"""The functions of `hard`, `soft` and `metrics`, and the layers of `nn`."""

from collections.abc import Callable
from functools import partial
from typing import Any

import equinox as eqx
import jax
import numpy as np
import optax
from sklearn import cluster

from jaxvq import graphs, hard, metrics, nn, soft

from .. import layer, soft_speed
from ..harness import bare_product
from . import peers
from .case import INERTIA, Case, Model, Run, Setup, case, on_rows
from .data import DIGITS, PATCHES
from .estimators import kmeans

KEY, CODES, EVENTS = jax.random.key(0), 64, 4
LATTICE, ADAM = graphs.rectangular(8, 8), optax.adam(soft_speed.LEARNING_RATE)
PRODUCT = {"the bare product": lambda x: bare_product(x, x[:CODES])}
TASK = layer.Task("digits", partial(DIGITS.load, False), hidden=128, tokens=4, dim=16, n_codes=64)


def floored(call: str, setup: Setup) -> Case:
    return case(f"{call}, {CODES} codes", PATCHES, setup, floor=PRODUCT, repeats=3)


def trainer(call: str, setup: Setup) -> Case:
    return case(f"{call}, {CODES} codes", PATCHES, setup, floor=kmeans(CODES), repeats=3)


def metric(name: str, k: int, finish: Callable[..., Any], *arguments: Any) -> Case:
    """Beside faiss's search for k codes, with NumPy to `finish` from its indices and distances."""

    def theirs(x: np.ndarray) -> Run:
        search = peers.flat_search(x, x[:CODES], k)
        return lambda: finish(*search())

    def ours(x: np.ndarray) -> Run:
        return partial(getattr(metrics, name), x, x[:CODES], *arguments)

    return case(f"metrics.{name}, {CODES} codes", PATCHES, ours, {"faiss and NumPy": theirs})


def quantizer(x: np.ndarray, encoder: str = "piecewise-linear") -> soft.Quantizer:
    return soft.Quantizer.init(x, CODES, EVENTS, encoder, key=KEY, codebook=x[:CODES])


def probabilities(x: np.ndarray) -> jax.Array:
    return jax.nn.softmax(-((x[:, :1] - x[:CODES, 0]) ** 2) * 1000)


def inference(make: Callable[[int], Any]) -> Setup:
    def setup(x: np.ndarray) -> Run:
        model, state = eqx.nn.make_with_state(make)(x.shape[1])
        call = eqx.filter_jit(lambda model, z, state: model(z, state, key=KEY)[0])
        return partial(call, eqx.nn.inference_mode(model), jax.device_put(x), state)

    return setup


def plain(dim: int) -> nn.VectorQuantizer:
    return nn.VectorQuantizer(dim, CODES, key=KEY)


def training(kind: type, **settings: Any) -> Setup:
    def setup(x: np.ndarray) -> Run:
        model, batches = kind(TASK, 0, **settings), np.split(x[: 10 * TASK.batch_size] / 16, 10)
        return lambda: [model.step(batch) for batch in batches][-1]

    return setup


CASES = [
    case(
        f"hard.kmeans, {CODES} codes",
        PATCHES,
        lambda x: lambda: hard.kmeans(x, CODES, key=KEY).codebook,
        {"scikit-learn": Model(cluster.KMeans, CODES, max_iter=100, tol=0).fit},
        INERTIA,
    ),
    case(
        "hard.kmeans_plus_plus, 256 codes",
        PATCHES,
        on_rows(hard.kmeans_plus_plus, 256, key=KEY),
        {"scikit-learn": lambda x: lambda: cluster.kmeans_plusplus(x, 256, random_state=0)[0]},
        INERTIA,
    ),
    trainer(
        "hard.train_batch, Heskes' rule",
        lambda x: partial(hard.train_batch, hard.HeskesRule(LATTICE), x[:CODES], x),
    ),
    trainer(
        "hard.train_online, 20,000 steps of Neural Gas",
        lambda x: partial(
            hard.train_online, hard.NeuralGasRule(), x[:CODES], x, 0.1, steps=len(x), key=KEY
        ),
    ),
    trainer(
        "hard.grow, 20,000 steps of gas",
        lambda x: partial(hard.grow, hard.GasGrowth(), x, CODES, steps=len(x), key=KEY),
    ),
    floored("hard.energy", lambda x: partial(hard.energy, hard.KohonenRule(LATTICE), x[:CODES], x)),
    floored("hard.principal_plane", on_rows(hard.principal_plane, LATTICE)),
    trainer("soft.Quantizer.init", on_rows(soft.Quantizer.init, CODES, EVENTS, key=KEY)),
    case(
        f"soft.train, 200 steps of 256 rows, softmax, {CODES} codes",
        PATCHES,
        lambda x: partial(
            soft.train, quantizer(x, "softmax"), x, ADAM, steps=200, batch_size=256, key=KEY
        ),
        # Not counted as a peer: compiled PyTorch can be faster, and `soft_speed` races that.
        floor={
            "eager PyTorch": lambda x: soft_speed.torch_trainer(
                quantizer(x, "softmax"), x, 200, 256
            )
        },
    ),
    trainer(
        "soft.alternate, 10 rounds",
        lambda x: partial(soft.alternate, quantizer(x, "exact"), x, max_iter=10),
    ),
    floored("soft.evaluate", lambda x: partial(soft.evaluate, quantizer(x), x)),
    floored("soft.Quantizer.probabilities", lambda x: partial(quantizer(x).probabilities, x)),
    floored("soft.choose_events", lambda x: partial(soft.choose_events, x, x[:CODES], EVENTS)),
    floored(
        "soft.optimal_probabilities",
        lambda x: partial(soft.optimal_probabilities, x, x[:CODES], EVENTS),
    ),
    floored(
        "soft.optimal_codebook",
        lambda x: partial(soft.optimal_codebook, x, probabilities(x), EVENTS),
    ),
    floored(
        "soft.distortion",
        lambda x: partial(soft.distortion, x, probabilities(x), x[:CODES], EVENTS),
    ),
    floored(
        "soft.sample_events",
        lambda x: partial(soft.sample_events, probabilities(x), EVENTS, key=KEY),
    ),
    metric("quantization_error", 1, lambda _, squared: np.sqrt(squared).mean()),
    metric("hits", 1, lambda index, _: np.bincount(index[:, 0], minlength=CODES)),
    metric("topographic_error", 2, lambda index, _: LATTICE.adjacency[*index.T].mean(), LATTICE),
    case(
        "nn.VectorQuantizer, 10 steps of an autoencoder",
        DIGITS,
        training(layer.Ours),
        {
            "vector-quantize-pytorch": training(layer.Peer),
            "vector-quantize-pytorch, tuned": training(layer.Peer, **layer.PEER_TUNED),
        },
    ),
    case(
        "nn.SoftQuantizer, 10 steps of an autoencoder",
        DIGITS,
        training(layer.Ours, make=nn.SoftQuantizer),
        floor={"nn.VectorQuantizer": training(layer.Ours)},
    ),
    *(
        case(
            f"nn.{name} in inference, {CODES} codes",
            PATCHES,
            inference(make),
            {"vector-quantize-pytorch": peers.torch_layer(kind, codebook_size=CODES, **settings)},
        )
        for name, make, kind, settings in [
            ("VectorQuantizer", plain, "VectorQuantize", {}),
            (
                "Residual of 2",
                lambda dim: nn.Residual([plain(dim), plain(dim)]),
                "ResidualVQ",
                {"num_quantizers": 2},
            ),
            (
                "Grouped of 2",
                lambda dim: nn.Grouped([plain(dim // 2), plain(dim // 2)]),
                "GroupedResidualVQ",
                {"groups": 2, "num_quantizers": 1},
            ),
        ]
    ),
]
