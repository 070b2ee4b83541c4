"""From a table to a clustered map, and a page that explains it."""

from ...tables.mapping import MappedRows, Quality, map_rows
from .page import write_report

__all__ = ["MappedRows", "Quality", "map_rows", "write_report"]
