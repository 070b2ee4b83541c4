"""The parts of `jaxvq.Codec`: vectors as multisets of chosen events, packed into bytes."""

from .cascade import Cascade
from .codes import Codes
from .files import Compressed, read_compressed, write_compressed
from .lookup import search
from .multisets import Multisets, plan
from .training import train

__all__ = [
    "Cascade",
    "Codes",
    "Compressed",
    "Multisets",
    "plan",
    "read_compressed",
    "search",
    "train",
    "write_compressed",
]
