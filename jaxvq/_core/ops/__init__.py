"""The arithmetic, as pure functions of arrays. Only `backends` knows what runs it."""

from . import control
from .arithmetic import along_simplex, blur, matmul, row_sums, squared_distances
from .backends import (
    CHUNK_ELEMENTS,
    SMALLEST_CHUNK,
    Layout,
    Notes,
    blank_notes,
    borrow,
    layout,
    listing_pays,
    search_backend,
    table_rows,
)
from .chunk import Cells, Chunk, cells_of
from .devices import device_memory, local_devices, on_host
from .draws import Draws, host_generator, locate, locate_across, running_total, scramble
from .firing import AnyFiring, DenseFiring, Firing, leading_logits
from .mixing import mix
from .precision import (
    AnyArray,
    array_module,
    cast_floats,
    float_dtype,
    has_float64,
    to_host,
    to_jax,
    voided,
)
from .programs import compiled, is_traced, is_tracing, is_transforming, split
from .search import (
    Found,
    all_distances,
    check_n_codes,
    measurers,
    search,
    search_chunk,
    search_products,
    sum_cells,
)
from .shards import Shards, by_shard, map_shards, take_rows
from .sparse_rows import SparseRows
from .tiles import map_tiles, revisit, sum_tiles, tile_rows, zeros_of

__all__ = [
    "AnyArray",
    "AnyFiring",
    "CHUNK_ELEMENTS",
    "Cells",
    "Chunk",
    "DenseFiring",
    "Draws",
    "Firing",
    "Found",
    "Layout",
    "Notes",
    "SMALLEST_CHUNK",
    "Shards",
    "SparseRows",
    "all_distances",
    "along_simplex",
    "array_module",
    "blank_notes",
    "blur",
    "borrow",
    "by_shard",
    "cast_floats",
    "cells_of",
    "check_n_codes",
    "compiled",
    "control",
    "device_memory",
    "float_dtype",
    "has_float64",
    "host_generator",
    "is_traced",
    "is_tracing",
    "is_transforming",
    "layout",
    "leading_logits",
    "listing_pays",
    "local_devices",
    "locate",
    "locate_across",
    "map_shards",
    "map_tiles",
    "matmul",
    "measurers",
    "mix",
    "on_host",
    "revisit",
    "row_sums",
    "running_total",
    "scramble",
    "search",
    "search_backend",
    "search_chunk",
    "search_products",
    "split",
    "squared_distances",
    "sum_cells",
    "sum_tiles",
    "table_rows",
    "take_rows",
    "tile_rows",
    "to_host",
    "to_jax",
    "voided",
    "zeros_of",
]
