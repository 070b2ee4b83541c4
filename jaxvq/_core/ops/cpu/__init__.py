"""The CPU kernels: C++ behind `jax.ffi`. Without them, everything runs in XLA."""

from .firing import MOST_MIXED, leading_logits, listed_product, mix
from .loading import build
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
    "leading_logits",
    "listed_product",
    "mix",
    "nearest",
    "notes_pay",
    "rank",
    "sparse_product",
    "sum_cells",
]
