"""Files in and out: delimited tables, `.npy` vectors and atomic writing."""

from jaxvq.io._rows import write_rows
from jaxvq.io._table import Table, read_table
from jaxvq.io._vectors import read_vectors
from jaxvq.io.atomic import atomic_write

__all__ = ["Table", "atomic_write", "read_table", "read_vectors", "write_rows"]
