"""The classes that a file may name. Each may move or be renamed, if its entry keeps the name."""

from sklearn.pipeline import Pipeline
from sklearn.preprocessing import StandardScaler

from .. import codec, graphs, hard, nn, soft
from .._core.data import Constant, Frame
from .._core.ops import Records
from ..nn.memory import Memory
from ..soft.coordinates import LocalCodes, LocalLogits

SAVED_CLASSES: dict[str, type] = {
    "Pipeline": Pipeline,
    "StandardScaler": StandardScaler,
    "Constant": Constant,
    "Frame": Frame,
    "Graph": graphs.Graph,
    "Cascade": codec.Cascade,
    "Index": codec.Index,
    "Records": Records,
    "Multisets": codec.Multisets,
    "Trellis": codec.Trellis,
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
    "Noise": soft.Noise,
    "PiecewiseLinearEncoder": soft.PiecewiseLinearEncoder,
    "Quantizer": soft.Quantizer,
    "SequenceQuantizer": soft.SequenceQuantizer,
    "SigmoidEncoder": soft.SigmoidEncoder,
    "SoftmaxEncoder": soft.SoftmaxEncoder,
    "TrainState": soft.TrainState,
}

# Layers hold Equinox's own state objects, so they load only with `like`.
LAYER_CLASSES: dict[str, type] = {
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


def register(**classes: type) -> None:
    """For the packages above this one, which name their classes as they are imported."""
    SAVED_CLASSES.update(classes)
