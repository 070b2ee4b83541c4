"""The fused CPU search: C++ behind `jax.ffi`. Without it, everything runs in XLA."""

from .calls import Memory, blend, blends, group, memory_pays, search, search_in_place, sum_cells
from .loading import build, in_use

__all__ = [
    "Memory",
    "blend",
    "blends",
    "build",
    "group",
    "in_use",
    "memory_pays",
    "search",
    "search_in_place",
    "sum_cells",
]
