"""Codebooks to and from the files of other tools."""

from ..tables.exchange import export

__all__ = ["export"]
