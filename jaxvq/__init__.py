"""Vector quantisation in JAX.

Names load on first use, so that a program imports only what it needs.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from . import codec, graphs, hard, io, metrics, nn, plot, soft, theory
    from ._core import compiling_for, nearest, search_backend
    from .estimators import (
        SOM,
        Codec,
        GrowingCellStructures,
        GrowingGrid,
        GrowingNeuralGas,
        GrowingSOM,
        KMeans,
        NeuralGas,
        RecruitingRegressor,
        SequenceVQ,
        StochasticVQ,
    )
    from .storage import checkpoint, save
    from .tables import load

__version__ = "0.3.0"
"""The release, as the changelog names it."""

__all__ = [
    "Codec",
    "GrowingCellStructures",
    "GrowingGrid",
    "GrowingNeuralGas",
    "GrowingSOM",
    "KMeans",
    "NeuralGas",
    "RecruitingRegressor",
    "SOM",
    "SequenceVQ",
    "StochasticVQ",
    "checkpoint",
    "codec",
    "compiling_for",
    "graphs",
    "hard",
    "io",
    "load",
    "metrics",
    "nearest",
    "nn",
    "plot",
    "save",
    "search_backend",
    "soft",
    "theory",
]
_HOMES = {
    "Codec": ".estimators.codec",
    "GrowingCellStructures": ".estimators.growing",
    "GrowingGrid": ".estimators.growing",
    "GrowingNeuralGas": ".estimators.growing",
    "GrowingSOM": ".estimators.growing",
    "KMeans": ".estimators.kmeans",
    "NeuralGas": ".estimators.neural_gas",
    "RecruitingRegressor": ".estimators.recruiting",
    "SOM": ".estimators.som",
    "SequenceVQ": ".estimators.sequence",
    "StochasticVQ": ".estimators.stochastic",
    "checkpoint": ".storage",
    "compiling_for": "._core",
    "load": ".tables",
    "nearest": "._core",
    "save": ".estimators.registry",
    "search_backend": "._core",
}


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module 'jaxvq' has no attribute {name!r}")
    if name not in _HOMES:
        return importlib.import_module(f".{name}", __name__)
    home = importlib.import_module(_HOMES[name], __name__)
    return globals().setdefault(name, getattr(home, name))


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
