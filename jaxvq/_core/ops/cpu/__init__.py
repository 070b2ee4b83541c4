"""The CPU kernels: C++ behind `jax.ffi`, or called directly. Without them, XLA does it all."""

from .coding import Beam, add_terms, beam_search, best_path, scan
from .direct import distances, sum_halves
from .firing import MOST_MIXED, leading_logits, listed_product, mix
from .loading import build
from .searching import (
    MOST_RANKS,
    Notes,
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
    "Beam",
    "Notes",
    "add_terms",
    "beam_search",
    "best_path",
    "build",
    "chunk_rows",
    "distances",
    "leading_logits",
    "listed_product",
    "mix",
    "nearest",
    "notes_pay",
    "rank",
    "scan",
    "sparse_product",
    "sum_cells",
    "sum_halves",
]
