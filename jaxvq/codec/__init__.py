"""The parts of `jaxvq.Codec`: vectors as multisets of chosen events, packed into bytes."""

from .cascade import Cascade
from .codes import Codes
from .files import Compressed, read_compressed, write_codes, write_compressed
from .index import Index, search
from .multisets import Multisets, plan
from .training import train
from .trellis import Trellis

__all__ = [
    "Cascade",
    "Codes",
    "Compressed",
    "Index",
    "Multisets",
    "Trellis",
    "plan",
    "read_compressed",
    "search",
    "train",
    "write_codes",
    "write_compressed",
]
