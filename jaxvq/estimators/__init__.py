"""The scikit-learn face of jaxvq.

Asking this package for an estimator loads them all, and lets saved files name them.
`jaxvq.KMeans` and its like load only their own module.
"""

import importlib
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from .codec import Codec
    from .growing import GrowingCellStructures, GrowingGrid, GrowingNeuralGas, GrowingSOM
    from .kmeans import KMeans
    from .neural_gas import NeuralGas
    from .recruiting import RecruitingRegressor
    from .sequence import SequenceVQ
    from .som import SOM
    from .stochastic import StochasticVQ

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
]


def __getattr__(name: str) -> type:
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(".registry", __name__), name)
