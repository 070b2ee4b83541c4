"""The non-differentiable path: rules of the form dw_p = alpha psi_p(w, v) (v - w_p).

After Lepetz, Némoz-Gaillard and Aupetit, "Concerning the Differentiability of the Energy Function
in Vector Quantization Algorithms".
"""

from .batch import BatchResult, train_batch
from .growing import (
    AbstractGrowth,
    CellGrowth,
    GasGrowth,
    GridGrowth,
    HypercubeGrowth,
    Network,
    PaddedNetwork,
    grow,
)
from .heskes import HeskesRule
from .kohonen import KohonenRule, RecruitingKohonenRule
from .lloyd import KMeansResult, kmeans
from .local_maps import LocalMaps, train_local_maps
from .neighbourhoods import NEIGHBOURHOODS, Topology, neighbourhood
from .neural_gas import NeuralGasRule, RecruitingNeuralGasRule
from .observable import GammaObservableRule
from .online import step, train_online
from .pull import energy
from .rule import Rule, distances_from
from .schedules import decay
from .starts import kmeans_plus_plus, principal_axes, principal_plane
from .winner_takes_all import AllWinnersRule, KMeansRule

__all__ = [
    "AbstractGrowth",
    "AllWinnersRule",
    "BatchResult",
    "CellGrowth",
    "GammaObservableRule",
    "GasGrowth",
    "GridGrowth",
    "HeskesRule",
    "HypercubeGrowth",
    "KMeansResult",
    "KMeansRule",
    "KohonenRule",
    "LocalMaps",
    "NEIGHBOURHOODS",
    "Network",
    "NeuralGasRule",
    "PaddedNetwork",
    "RecruitingKohonenRule",
    "RecruitingNeuralGasRule",
    "Rule",
    "Topology",
    "decay",
    "distances_from",
    "energy",
    "grow",
    "kmeans",
    "kmeans_plus_plus",
    "neighbourhood",
    "principal_axes",
    "principal_plane",
    "step",
    "train_batch",
    "train_local_maps",
    "train_online",
]
