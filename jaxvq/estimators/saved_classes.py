"""The classes that a file may name. The names belong to the format, not to the classes."""

import functools

from sklearn.pipeline import Pipeline
from sklearn.preprocessing import StandardScaler

from .. import codec, graphs, hard, nn, soft
from .._core.data import Constant, Frame
from ..nn.memory import Memory
from ..soft.coordinates import LocalCodes, LocalLogits
from .scaling import ColumnScaler


@functools.cache
def saved_classes() -> dict[str, type]:
    """A class may move or be renamed freely, as long as its entry here keeps the name."""
    from .. import estimators

    return {
        "Pipeline": Pipeline,
        "StandardScaler": StandardScaler,
        "ColumnScaler": ColumnScaler,
        "Constant": Constant,
        "Frame": Frame,
        "Graph": graphs.Graph,
        "Cascade": codec.Cascade,
        "Multisets": codec.Multisets,
        "Trellis": codec.Trellis,
        "Codec": estimators.Codec,
        "GrowingCellStructures": estimators.GrowingCellStructures,
        "GrowingGrid": estimators.GrowingGrid,
        "GrowingNeuralGas": estimators.GrowingNeuralGas,
        "GrowingSOM": estimators.GrowingSOM,
        "KMeans": estimators.KMeans,
        "NeuralGas": estimators.NeuralGas,
        "RecruitingRegressor": estimators.RecruitingRegressor,
        "SOM": estimators.SOM,
        "SequenceVQ": estimators.SequenceVQ,
        "StochasticVQ": estimators.StochasticVQ,
        "AllWinnersRule": hard.AllWinnersRule,
        "BatchResult": hard.BatchResult,
        "CellGrowth": hard.CellGrowth,
        "GammaObservableRule": hard.GammaObservableRule,
        "GasGrowth": hard.GasGrowth,
        "GridGrowth": hard.GridGrowth,
        "HeskesRule": hard.HeskesRule,
        "HypercubeGrowth": hard.HypercubeGrowth,
        "KMeansResult": hard.KMeansResult,
        "KMeansRule": hard.KMeansRule,
        "KohonenRule": hard.KohonenRule,
        "LocalMaps": hard.LocalMaps,
        "Network": hard.Network,
        "NeuralGasRule": hard.NeuralGasRule,
        "PaddedNetwork": hard.PaddedNetwork,
        "RecruitingKohonenRule": hard.RecruitingKohonenRule,
        "RecruitingNeuralGasRule": hard.RecruitingNeuralGasRule,
        "Topology": hard.Topology,
        "Chain": soft.Chain,
        "Cost": soft.Cost,
        "Evaluation": soft.Evaluation,
        "ExactEncoder": soft.ExactEncoder,
        "Factorial": soft.Factorial,
        "GradientErrors": soft.GradientErrors,
        "History": soft.History,
        "Leaky": soft.Leaky,
        "Linear": soft.Linear,
        "LocalCodes": LocalCodes,
        "LocalLogits": LocalLogits,
        "MarkovPrior": soft.MarkovPrior,
        "PiecewiseLinearEncoder": soft.PiecewiseLinearEncoder,
        "Quantizer": soft.Quantizer,
        "SequenceQuantizer": soft.SequenceQuantizer,
        "SigmoidEncoder": soft.SigmoidEncoder,
        "SoftmaxEncoder": soft.SoftmaxEncoder,
        "TrainState": soft.TrainState,
    }


def layer_classes() -> dict[str, type]:
    """The same for layers. They hold Equinox's own state objects, so they load only with `like`."""
    return {
        "Memory": Memory,
        "ChosenEvents": nn.ChosenEvents,
        "FiniteScalar": nn.FiniteScalar,
        "GradientUpdate": nn.GradientUpdate,
        "Grouped": nn.Grouped,
        "MovingAverage": nn.MovingAverage,
        "Projected": nn.Projected,
        "Residual": nn.Residual,
        "Revival": nn.Revival,
        "SampledEvents": nn.SampledEvents,
        "SharedResidual": nn.SharedResidual,
        "SoftQuantizer": nn.SoftQuantizer,
        "StageDropout": nn.StageDropout,
        "TaskUpdate": nn.TaskUpdate,
        "VectorQuantizer": nn.VectorQuantizer,
    }
