"""Vector quantisation in JAX.

Names load on first use, so that `import jaxvq.soft` does not pay for scikit-learn and
`jaxvq --help` does not pay for JAX.
"""

import importlib.util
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
    "checkpoint": ".storage",
    "compiling_for": "._core",
    "load": ".tables",
    "nearest": "._core",
    "save": ".storage",
    "search_backend": "._core",
}


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module 'jaxvq' has no attribute {name!r}")
    if importlib.util.find_spec(f".{name}", __name__):
        return importlib.import_module(f".{name}", __name__)
    home = _HOMES.get(name, ".estimators")
    return globals().setdefault(name, getattr(importlib.import_module(home, __name__), name))


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
