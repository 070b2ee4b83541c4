"""Every operation in plain JAX: the reference for the kernels, and what accelerators run."""

from .active_set import solve
from .firing import leading_logits, listed_product
from .search import nearest, rank, rank_products, sum_cells
from .sparse import sparse_product

__all__ = [
    "leading_logits",
    "listed_product",
    "nearest",
    "rank",
    "rank_products",
    "solve",
    "sparse_product",
    "sum_cells",
]
