"""Every operation in plain JAX: the reference for the kernels, and what accelerators run."""

from .active_set import solve
from .firing import leading_logits, list_width, listed_product
from .search import TwoLowest, rank
from .sparse import sparse_product

__all__ = [
    "TwoLowest",
    "leading_logits",
    "list_width",
    "listed_product",
    "rank",
    "solve",
    "sparse_product",
]
