"""The CPU kernels: C++ behind `jax.ffi`. Without them, everything runs in XLA."""

from .loading import build
from .mixing import MOST_MIXED, mix, sum_mixtures
from .searching import (
    MOST_RANKS,
    Notes,
    borrow,
    chunk_rows,
    nearest,
    notes_pay,
    rank,
    sum_cells,
)
from .sparse import sparse_product

__all__ = [
    "MOST_MIXED",
    "MOST_RANKS",
    "Notes",
    "borrow",
    "build",
    "chunk_rows",
    "mix",
    "nearest",
    "notes_pay",
    "rank",
    "sparse_product",
    "sum_cells",
    "sum_mixtures",
]
