"""Networks that add codes as they learn, inside arrays of a fixed capacity."""

from .cells import CellGrowth
from .gas import GasGrowth
from .grid import GridGrowth
from .growth import AbstractGrowth, Network, PaddedNetwork
from .hypercube import HypercubeGrowth
from .training import check_capacity, grow

__all__ = [
    "AbstractGrowth",
    "CellGrowth",
    "GasGrowth",
    "GridGrowth",
    "HypercubeGrowth",
    "Network",
    "PaddedNetwork",
    "check_capacity",
    "grow",
]
