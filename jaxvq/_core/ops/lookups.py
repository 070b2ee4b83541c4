"""Packed records, and how a scan scores them."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int, Int8, UInt8, UInt32

BLOCK = 64  # as in scan.h
OWN_BYTES = 3
MOST_LEVEL_BITS = 8


class Records(NamedTuple):
    """Each record is a column of a block, so that a scan reads many at once, and in one stream.

    Attributes:
        fields: The high three bytes of a float32 of its own, then little-endian bit fields.
        planes: Slots of four bits. Slot s is bit s mod 8 of each byte of word s // 8.
        n_rows: The columns after so many are padding.
    """

    fields: UInt8[np.ndarray, "blocks bytes 64"]
    planes: UInt32[np.ndarray, "blocks words 64"]
    n_rows: int

    @classmethod
    def of(
        cls, fields: UInt8[np.ndarray, "bytes rows"], planes: UInt32[np.ndarray, "words rows"]
    ) -> "Records":
        n_blocks, spare = -(-fields.shape[1] // BLOCK), -fields.shape[1] % BLOCK
        padded = (np.pad(lines, ((0, 0), (0, spare))) for lines in (fields, planes))
        a, b = (a.reshape(len(a), n_blocks, BLOCK).swapaxes(0, 1).copy() for a in padded)
        return cls(a, b, fields.shape[1])

    def columns(
        self, rows: Int[np.ndarray, " some"]
    ) -> tuple[UInt8[np.ndarray, "bytes some"], UInt32[np.ndarray, "words some"]]:
        block, place = np.divmod(rows, BLOCK)
        return self.fields[block, :, place].T, self.planes[block, :, place].T

    @property
    def nbytes(self) -> int:
        return self.fields.nbytes + self.planes.nbytes


class RecordLayout(NamedTuple):
    """What the bits of a record name.

    Attributes:
        widths: Each field's bits, at most 16.
        starts: Field f with the value v names the entry `starts[f] + v` of a query's table.
        steps: A count of bits, a first level, and the slots of those bits, the lowest first. So
            each step gives four numbers, which name four `levels` from the first one on.
        levels: Whole numbers under 128. At least 16 follow each first level.
    """

    widths: Int[np.ndarray, " fields"]
    starts: Int[np.ndarray, " fields"]
    steps: Int[np.ndarray, "steps 10"]
    levels: UInt8[np.ndarray, " levels"]


class Lookups(NamedTuple):
    """A record's score is `base` plus the entries that its fields name, plus its own float, or
    with `multiplies` times that.

    If there are steps, the first field's entry counts unit (weights . levels) + offset times.
    """

    weights: Int8[np.ndarray, "queries steps 4"]
    unit: Float[np.ndarray, " queries"]
    offset: Float[np.ndarray, " queries"]
    table: Float[np.ndarray, "queries entries"]
    base: Float[np.ndarray, " queries"]
    multiplies: bool
