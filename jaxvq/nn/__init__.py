"""Vector quantisation as a layer of a network, for Equinox, Flax or plain JAX.

After van den Oord, Vinyals and Kavukcuoglu, "Neural Discrete Representation Learning".
The Flax modules are in `jaxvq.nn.flax`, which needs the `flax` extra.
"""

from .bottleneck import SoftQuantizer
from .composite import Grouped, Projected
from .events import AbstractEvents, ChosenEvents, Fired, SampledEvents
from .finite_scalar import FiniteScalar
from .interface import AbstractQuantizer, Quantized
from .layer import VectorQuantizer
from .residual import Residual, SharedResidual, StageDropout
from .step import Step, pure
from .tokens import Usage, usage_loss
from .updates import GradientUpdate, MovingAverage, Revival, TaskUpdate

__all__ = [
    "AbstractEvents",
    "AbstractQuantizer",
    "ChosenEvents",
    "FiniteScalar",
    "Fired",
    "GradientUpdate",
    "Grouped",
    "MovingAverage",
    "Projected",
    "Quantized",
    "Residual",
    "Revival",
    "SampledEvents",
    "SharedResidual",
    "SoftQuantizer",
    "StageDropout",
    "Step",
    "TaskUpdate",
    "Usage",
    "VectorQuantizer",
    "pure",
    "usage_loss",
]
