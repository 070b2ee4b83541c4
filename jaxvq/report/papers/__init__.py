"""The results of both papers, recomputed: `jaxvq reproduce`."""

from .findings import Finding, Study
from .folder import PAGE, TABLE, reproduce, tally

__all__ = ["PAGE", "TABLE", "Finding", "Study", "reproduce", "tally"]
