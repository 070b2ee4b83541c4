"""The arithmetic, as pure functions of arrays. Only `backends` knows what runs it."""

from . import control
from .arithmetic import blur, distances_to, largest_places, matmul, squared_distances
from .backends import (
    Layout,
    Notes,
    blank_notes,
    distance_table,
    layout,
    list_width,
    runs_directly,
    search_backend,
)
from .chunk import Cells, Chunk, cells_of
from .deferred import deferred
from .devices import (
    check_cpu_device,
    compiling_for,
    cpu_device,
    device_memory,
    has_native_float64,
    in_float64,
    local_devices,
    on_host,
    platform_of,
)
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
    products_with,
    search,
    search_chunk,
    search_products,
    sum_cells,
)
from .shards import Shards, by_shard, map_shards, take_rows
from .simplex import along_simplex, simplex_level
from .sizes import CHUNK_ELEMENTS, SMALLEST_CHUNK, block_rows, table_rows
from .sparse_rows import SparseRows
from .sums import sum_by_code
from .tiles import flagged_rows, map_tiles, revisit, sum_tiles, tile_rows, zeros_of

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
    "block_rows",
    "blur",
    "by_shard",
    "cast_floats",
    "cells_of",
    "check_cpu_device",
    "check_n_codes",
    "compiled",
    "compiling_for",
    "control",
    "cpu_device",
    "deferred",
    "device_memory",
    "distance_table",
    "distances_to",
    "flagged_rows",
    "float_dtype",
    "has_float64",
    "has_native_float64",
    "host_generator",
    "in_float64",
    "is_traced",
    "is_tracing",
    "is_transforming",
    "largest_places",
    "layout",
    "leading_logits",
    "list_width",
    "local_devices",
    "locate",
    "locate_across",
    "map_shards",
    "map_tiles",
    "matmul",
    "measurers",
    "mix",
    "on_host",
    "platform_of",
    "products_with",
    "revisit",
    "running_total",
    "runs_directly",
    "scramble",
    "search",
    "search_backend",
    "search_chunk",
    "search_products",
    "simplex_level",
    "split",
    "squared_distances",
    "sum_by_code",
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
