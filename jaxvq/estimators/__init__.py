"""The scikit-learn face of jaxvq."""

from .checkpoints import checkpoint
from .codec import Codec
from .growing import GrowingCellStructures, GrowingGrid, GrowingNeuralGas, GrowingSOM
from .kmeans import KMeans
from .neural_gas import NeuralGas
from .persistence import load, save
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
    "checkpoint",
    "load",
    "save",
]
