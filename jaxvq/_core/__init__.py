"""What every learner stands on: `ops` computes, `data` serves rows, and `fit` repeats steps."""

from .nearest import nearest
from .ops import compiling_for, search_backend

__all__ = ["compiling_for", "nearest", "search_backend"]
