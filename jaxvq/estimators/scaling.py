"""Bringing a table's columns to one scale, in spite of long tails and wild values."""

from ..tables.scaling import ColumnScaler

__all__ = ["ColumnScaler"]
