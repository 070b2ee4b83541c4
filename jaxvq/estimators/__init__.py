"""The scikit-learn face of jaxvq."""

from .kmeans import KMeans
from .neural_gas import NeuralGas
from .persistence import load, save
from .som import SOM
from .stochastic import StochasticVQ

__all__ = ["KMeans", "NeuralGas", "SOM", "StochasticVQ", "load", "save"]
