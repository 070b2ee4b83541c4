"""Files in and out: tables, vector files, other tools' maps, archives and atomic writing."""

from ._archive import read_archive, write_archive
from ._maps import MAP_SUFFIXES, MapFile, is_map_file, read_map, write_map
from ._names import default_names as default_names
from ._names import match_names
from ._reading import errors_about as errors_about
from ._reading import read_table
from ._rows import write_rows
from ._sealed import read_sealed, write_sealed
from ._table import Table
from ._typed import spread_lists as spread_lists
from ._vectors import VECTOR_SUFFIXES, read_vectors, write_vectors
from .atomic import atomic_folder, atomic_write

__all__ = [
    "MAP_SUFFIXES",
    "VECTOR_SUFFIXES",
    "MapFile",
    "Table",
    "atomic_folder",
    "atomic_write",
    "is_map_file",
    "match_names",
    "read_archive",
    "read_map",
    "read_sealed",
    "read_table",
    "read_vectors",
    "write_archive",
    "write_map",
    "write_rows",
    "write_sealed",
    "write_vectors",
]
