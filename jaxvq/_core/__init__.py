"""The search, the seeding and the driver that every learner stands on."""

from .cells import Cells, Won, cells_of, nearest_cells
from .driver import AbstractLearner, Farthest, Outcome, Report, drive, merge, sweep
from .frame import Constant, Frame
from .nearest import nearest
from .precision import AnyArray, cast_floats, float_dtype, is_traced, matmul, to_host, widened
from .search import blur, search, squared_distances
from .seeding import check_enough_rows, seed_rows, sketch
from .source import Batches, Chunk, Source, host_generator
from .tiles import map_tiles, revisit, sum_tiles, tile_rows
from .validation import (
    as_matrix,
    check_choice,
    check_count,
    check_features,
    check_finite,
    check_non_negative,
)

__all__ = [
    "AbstractLearner",
    "AnyArray",
    "Batches",
    "Cells",
    "Chunk",
    "Constant",
    "Farthest",
    "Frame",
    "Outcome",
    "Report",
    "Source",
    "Won",
    "as_matrix",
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
    "host_generator",
    "is_traced",
    "map_tiles",
    "matmul",
    "merge",
    "nearest",
    "nearest_cells",
    "revisit",
    "search",
    "seed_rows",
    "sketch",
    "squared_distances",
    "sum_tiles",
    "sweep",
    "tile_rows",
    "to_host",
    "widened",
]
