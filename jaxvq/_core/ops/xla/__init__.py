"""Every operation in plain JAX: the reference for the kernels, and what accelerators run."""

from .active_set import solve
from .search import nearest, rank, rank_products, sum_cells
from .sparse import sparse_product

__all__ = ["nearest", "rank", "rank_products", "solve", "sparse_product", "sum_cells"]
