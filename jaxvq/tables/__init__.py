"""From a table that has been read to a map: scaling, wild values, clusters and export."""

from .exchange import load

__all__ = ["load"]
