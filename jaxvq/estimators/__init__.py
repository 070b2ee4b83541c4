"""The scikit-learn face of jaxvq."""

from ..storage import register
from .codec import Codec, ColumnCheck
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

register(
    Codec=Codec,
    ColumnCheck=ColumnCheck,
    GrowingCellStructures=GrowingCellStructures,
    GrowingGrid=GrowingGrid,
    GrowingNeuralGas=GrowingNeuralGas,
    GrowingSOM=GrowingSOM,
    KMeans=KMeans,
    NeuralGas=NeuralGas,
    RecruitingRegressor=RecruitingRegressor,
    SOM=SOM,
    SequenceVQ=SequenceVQ,
    StochasticVQ=StochasticVQ,
)
