"""What every learner stands on: `ops` computes, `data` serves rows, and `fit` repeats steps."""

from .nearest import nearest
from .ops import search_backend

__all__ = ["nearest", "search_backend"]
