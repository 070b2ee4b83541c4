"""The maps, the gases, the regressor and the stochastic quantiser."""

import functools
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

import jaxvq

from .. import som
from ..harness import bare_product
from . import peers
from .case import INERTIA, Case, Model, Result, Run, Setup, case, over_and_over, repeating
from .data import DIGITS, FEW_PATCHES, IRIS, PATCHES
from .kmeans import models

APPLYING = "predict", "transform", "score", "quantization_error"
SOM, SMALL_SOM = Model(jaxvq.SOM, (20, 20)), Model(jaxvq.SOM)
GAS, STOCHASTIC = Model(jaxvq.NeuralGas, 128), Model(jaxvq.StochasticVQ)


def kmeans(k: int, *methods: str) -> dict[str, Setup]:
    """jaxvq's own k-means as a floor: its fit, or these methods."""
    model = models(k)[0]
    return {f"jaxvq's KMeans({k})": model.method(*methods) if methods else model.fit}


def product(model: Model) -> dict[str, Setup]:
    return {"the bare product": lambda x: bare_product(x, np.float32(model.fitted(x).codebook_))}


def holed(x: np.ndarray) -> np.ndarray:
    return np.where(np.random.default_rng(0).random(x.shape) < 0.02, np.float32("nan"), x)


def gaps(name: str, whole: Model) -> Iterator[Case]:
    model = Model(whole.new, allow_missing=True)
    for call, ours, floor, quality in [
        ("fit", model.fit, whole.fit, INERTIA),
        ("fill", model.method("fill"), whole.method("predict"), None),
    ]:
        yield case(
            f"{name}.{call} with 2% gaps",
            PATCHES,
            lambda x, ours=ours: ours(holed(x)),
            floor={f"{'fit' if quality else 'predict'} without gaps": floor},
            quality=quality,
            at_least=0.5 if quality else None,
            repeats=3,
        )


def online_map(smoke: bool) -> Result:
    with repeating(1 if smoke else 3):
        row = som.online_row(steps=500 if smoke else 20_000)
    return Result(row, float(row.ratio[:-1]) if row.ratio else None)


def growing(kind: type) -> Iterator[Case]:
    model, name = Model(kind), kind.__name__
    yield case(f"{name}().fit", PATCHES, model.fit, None, INERTIA, floor=kmeans(100), repeats=1)
    yield applying(f"{name}()", model, 100)


def applying(name: str, model: Model, k: int) -> Case:
    call, floor = f"{name}.{', '.join(APPLYING)}", kmeans(k, *APPLYING)
    return case(call, PATCHES, model.method(*APPLYING), floor=floor, repeats=3)


def recruiting(x: np.ndarray) -> Run:
    return functools.partial(Model(jaxvq.RecruitingRegressor).new().fit, x, x.std(axis=1))


def chained(model: Model, first: str, second: str) -> Setup:
    """The second method, on what the first returned beforehand."""

    def setup(x: np.ndarray) -> Run:
        fitted = model.fitted(x)
        return functools.partial(getattr(fitted, second), getattr(fitted, first)(x))

    return setup


def through_file(model: Model, trip: Callable[[Any, np.ndarray, Path], Any]) -> Setup:
    def run(fitted: Any, x: np.ndarray) -> None:
        with tempfile.TemporaryDirectory() as folder:
            trip(fitted, x, Path(folder))

    return lambda x: functools.partial(run, model.fitted(x), x)


def _save_and_load(model: Any, _: np.ndarray, folder: Path) -> None:
    jaxvq.save(model, path := folder / "model.npz")
    jaxvq.load(path)


def _savez_and_load(model: Any, _: np.ndarray, folder: Path) -> None:
    np.savez(path := folder / "model.npz", model.codebook_, model.labels_)
    with np.load(path) as arrays:
        dict(arrays)


CASES = [
    case("SOM().fit", IRIS, SMALL_SOM.fit, {"MiniSom": peers.minisom(4, 15, 30)}, INERTIA),
    case(
        "SOM((20, 20)).fit",
        PATCHES._replace(size="large"),
        SOM.fit,
        {"one pass of MiniSom": peers.minisom(20, 20, 1)},
        INERTIA,
        repeats=1,
    ),
    Case("SOM online step, 20 x 20, digits, MiniSom", "large", online_map),
    *gaps("SOM((20, 20))", SOM),
    *gaps("KMeans(128)", models(128)[0]),
    case("SOM((20, 20)).partial_fit, 100 calls", PATCHES, SOM.partial_fits, floor={"fit": SOM.fit}),
    *(
        case(f"SOM((20, 20)).{name}", PATCHES, SOM.method(name), floor=product(SOM), repeats=3)
        for name in (*APPLYING, "hits", "topographic_error")
    ),
    case(
        "SOM().umatrix, 100 calls",
        IRIS,
        over_and_over(lambda x: SMALL_SOM.fitted(x).umatrix),
        floor={"predict": over_and_over(SMALL_SOM.method("predict"))},
    ),
    case(
        "save and load of a SOM",
        PATCHES,
        through_file(SOM, _save_and_load),
        floor={"NumPy's savez and load": through_file(SOM, _savez_and_load)},
    ),
    case("NeuralGas().fit", DIGITS, Model(jaxvq.NeuralGas).fit, None, INERTIA, floor=kmeans(32)),
    case("NeuralGas(128).fit", PATCHES, GAS.fit, None, INERTIA, floor=kmeans(128), within=0.83),
    applying("NeuralGas(128)", GAS, 128),
    *growing(jaxvq.GrowingNeuralGas),
    *growing(jaxvq.GrowingCellStructures),
    *growing(jaxvq.GrowingGrid),
    *growing(jaxvq.GrowingSOM),
    case("RecruitingRegressor().fit", FEW_PATCHES, recruiting, floor=kmeans(32), repeats=3),
    case(
        "RecruitingRegressor().predict",
        FEW_PATCHES,
        lambda x: functools.partial(recruiting(x)().predict, x),
        floor=kmeans(32, "predict"),
    ),
    case("StochasticVQ().fit", PATCHES, STOCHASTIC.fit, floor=kmeans(32), repeats=1),
    *(
        case(f"StochasticVQ().{name}", PATCHES, setup, floor=product(STOCHASTIC), repeats=3)
        for name, setup in {
            **{name: STOCHASTIC.method(name) for name in ("predict", "transform", "score")},
            **{name: STOCHASTIC.method(name) for name in ("sample_events", "choose_events")},
            "inverse_transform": chained(STOCHASTIC, "sample_events", "inverse_transform"),
        }.items()
    ),
]
