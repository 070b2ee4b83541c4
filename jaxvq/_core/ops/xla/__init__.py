"""Every operation in plain JAX: the reference for the kernels, and what accelerators run."""

from .active_set import solve
from .coding import add_terms, best_path, scan
from .firing import leading_logits, list_cost, list_width, listed_product
from .leaders import Kernel
from .search import rank
from .sparse import sparse_product

__all__ = [
    "Kernel",
    "add_terms",
    "best_path",
    "leading_logits",
    "list_cost",
    "list_width",
    "listed_product",
    "rank",
    "scan",
    "solve",
    "sparse_product",
]
