"""Every estimator, under the name by which saved files know it."""

from ..storage import register, save
from .codec import Codec, ColumnCheck
from .growing import GrowingCellStructures, GrowingGrid, GrowingNeuralGas, GrowingSOM
from .kmeans import KMeans
from .neural_gas import NeuralGas
from .recruiting import RecruitingRegressor
from .sequence import SequenceVQ
from .som import SOM
from .stochastic import StochasticVQ

__all__ = ["save"]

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
