"""Files in and out: delimited tables, `.npy` vectors, model archives and atomic writing."""

from ._archive import read_archive, write_archive
from ._rows import write_rows
from ._table import Table, read_table
from ._vectors import VECTOR_SUFFIXES, read_vectors
from .atomic import atomic_write

__all__ = [
    "VECTOR_SUFFIXES",
    "Table",
    "atomic_write",
    "read_archive",
    "read_table",
    "read_vectors",
    "write_archive",
    "write_rows",
]
