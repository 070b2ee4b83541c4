"""The search, the seeding and the driver that every learner stands on."""

from . import kernel
from .blocks import blocks, map_blocks, padded
from .cells import Cells, Won, cells_of, nearest_cells
from .chunks import Chunk
from .devices import from_first_host
from .dispatch import queued
from .driver import AbstractLearner, Outcome, Report, drive
from .frame import Constant, Frame
from .journal import Loop
from .nearest import nearest, search_backend
from .precision import (
    AnyArray,
    cast_floats,
    float_dtype,
    is_traced,
    matmul,
    placed,
    to_host,
    unshared,
    widened,
)
from .search import blur, search
from .seeding import check_enough_rows, greedy_seeds, seed_rows, sketch
from .source import Batches, Source, host_generator
from .statistics import Farthest
from .sweeps import sweep
from .tiles import map_tiles, revisit, sum_tiles, tile_rows
from .validation import (
    as_matrix,
    check_choice,
    check_count,
    check_features,
    check_finite,
    check_non_negative,
    unmasked,
)
from .xla_search import squared_distances

__all__ = [
    "AbstractLearner",
    "AnyArray",
    "Batches",
    "Cells",
    "Chunk",
    "Constant",
    "Farthest",
    "Frame",
    "Loop",
    "Outcome",
    "Report",
    "Source",
    "Won",
    "as_matrix",
    "blocks",
    "blur",
    "cast_floats",
    "cells_of",
    "check_choice",
    "check_count",
    "check_enough_rows",
    "check_features",
    "check_finite",
    "check_non_negative",
    "drive",
    "float_dtype",
    "from_first_host",
    "greedy_seeds",
    "host_generator",
    "is_traced",
    "kernel",
    "map_blocks",
    "map_tiles",
    "matmul",
    "nearest",
    "nearest_cells",
    "padded",
    "placed",
    "queued",
    "revisit",
    "search",
    "search_backend",
    "seed_rows",
    "sketch",
    "squared_distances",
    "sum_tiles",
    "sweep",
    "tile_rows",
    "to_host",
    "unmasked",
    "unshared",
    "widened",
]
