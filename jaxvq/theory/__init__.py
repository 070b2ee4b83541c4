"""The laboratory: rules and encoders held against their theory.

Everything here runs on the host in float64, returns NumPy values, and changes no JAX setting.
"""

from .derivatives import energy_gradient, update_jacobian
from .diagnosis import Answer, Diagnosis, diagnose
from .distributions import Box, Estimate, PiecewiseConstant, Sample
from .energies import cellular_energy, energy, mean_update, tube_energy
from .flow import Flow, OnlineRuns, mean_flow, online_runs
from .solved_cases import (
    arc_radius,
    circle,
    line,
    line_distortion,
    line_overlap,
    line_probability,
    plane_mixing,
    torus,
    torus_code,
    torus_distortion,
)
from .stability import FixedPoint, fixed_points
from .tabulation import psi_table
from .tube import in_tube, tube_measure
from .two_paths import Bridge, bridge, softmax_energy

__all__ = [
    "Answer",
    "Box",
    "Bridge",
    "Diagnosis",
    "Estimate",
    "FixedPoint",
    "Flow",
    "OnlineRuns",
    "PiecewiseConstant",
    "Sample",
    "arc_radius",
    "bridge",
    "cellular_energy",
    "circle",
    "diagnose",
    "energy",
    "energy_gradient",
    "fixed_points",
    "in_tube",
    "line",
    "line_distortion",
    "line_overlap",
    "line_probability",
    "mean_flow",
    "mean_update",
    "online_runs",
    "plane_mixing",
    "psi_table",
    "softmax_energy",
    "torus",
    "torus_code",
    "torus_distortion",
    "tube_energy",
    "tube_measure",
    "update_jacobian",
]
