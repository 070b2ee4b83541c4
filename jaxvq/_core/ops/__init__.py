"""The arithmetic, as pure functions of arrays. Only `backends` knows what runs it."""

from . import control
from .arithmetic import blur, distances_to, largest_places, matmul, squared_distances, sum_pairwise
from .backends import (
    Beam,
    Notes,
    add_terms,
    beam_search,
    best_path,
    blank_notes,
    distance_table,
    layout,
    list_cost,
    list_width,
    runs_directly,
    scan_records,
    search_backend,
    wide_beams_are_cheap,
)
from .chunk import Cells, Chunk, Halves, cells_of, halves_of
from .deferred import deferred
from .devices import (
    check_cpu_device,
    compiling_for,
    cpu_device,
    device_memory,
    has_native_float64,
    in_float64,
    is_accelerator,
    local_devices,
    on_host,
    platform_of,
)
from .draws import Draws, host_generator, locate, locate_across, running_total, scramble
from .firing import AnyFiring, DenseFiring, Firing, leading_logits
from .lookups import BLOCK, MOST_LEVEL_BITS, OWN_BYTES, Lookups, RecordLayout, Records
from .mixing import mix
from .precision import (
    AnyArray,
    Count,
    array_module,
    cast_floats,
    detached,
    float_dtype,
    has_float64,
    invalidated,
    to_host,
    to_jax,
)
from .products import full_precision, quick_matmul
from .programs import compiled, is_traced, is_tracing, is_transforming, split
from .search import (
    Found,
    all_distances,
    check_n_codes,
    distance_functions,
    products_with,
    search,
    search_chunk,
    search_products,
    sum_cells,
    sum_halves,
)
from .shards import Shards, by_shard, map_shards, sum_shards, take_rows
from .simplex import along_simplex, simplex_level
from .sizes import CHUNK_ELEMENTS, SMALLEST_CHUNK, block_rows, rounded_up, table_rows
from .sparse_rows import SparseRows
from .sums import sum_by_code
from .tiles import flagged_rows, map_tiles, revisit, sum_tiles, tile_rows, zeros_of
