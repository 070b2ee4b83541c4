"""The scikit-learn face of jaxvq."""

from .persistence import load, save
from .stochastic import StochasticVQ

__all__ = ["StochasticVQ", "load", "save"]
