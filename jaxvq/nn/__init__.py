"""Vector quantisation as a layer of an Equinox network.

After van den Oord, Vinyals and Kavukcuoglu, "Neural Discrete Representation Learning".
"""

from .bottleneck import SoftQuantizer
from .composite import Grouped, Residual
from .events import AbstractEvents, ChosenEvents, Fired, SampledEvents
from .interface import AbstractQuantizer, Quantized
from .layer import VectorQuantizer
from .revival import Revival
from .updates import GradientUpdate, MovingAverage

__all__ = [
    "AbstractEvents",
    "AbstractQuantizer",
    "ChosenEvents",
    "Fired",
    "GradientUpdate",
    "Grouped",
    "MovingAverage",
    "Quantized",
    "Residual",
    "Revival",
    "SampledEvents",
    "SoftQuantizer",
    "VectorQuantizer",
]
