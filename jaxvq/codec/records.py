"""A cascade's symbols as the records that an index keeps, and back."""

from collections.abc import Sequence
from typing import final

import numpy as np
from jaxtyping import Float, Int, UInt8, UInt32

from .._core.ops import BLOCK, OWN_BYTES, Records
from .decoder import Decoder
from .fields import pack_fields, unpack_fields
from .lengths import nearest_level

_BITS = np.arange(8, dtype=np.uint8)[:, None, None]
_DAMAGED = "The rows of this index do not fit its codec. Make it again with codec.index(codes)."

Columns = tuple[UInt8[np.ndarray, "bytes rows"], UInt32[np.ndarray, "words rows"]]


@final
class Packer:
    """The gain and the events are fields. The levels lie in planes, one for each of their bits,
    the lowest first, so that a coarse scan can skip the first planes. A slot holds four axes.

    Attributes:
        first_slots: Where each plane starts, and where the last one ends.
    """

    def __init__(self, decoder: Decoder):
        self._decoder, self._n = decoder, decoder.n_axes
        widths = decoder.widths[: self._n]
        n_slots = [np.flatnonzero(widths > b)[-1] // 4 + 1 for b in range(widths.max(initial=0))]
        self.first_slots = np.cumsum([0, *n_slots])
        self._planes = list(map(slice, self.first_slots, self.first_slots[1:]))

    def check(self, records: Records) -> None:
        """The kernels trust these shapes, so those from a file are compared with one's own."""
        own = self.pack(np.zeros((len(self._decoder.widths), 1), int), np.zeros(1))
        n_blocks = -(-records.n_rows // BLOCK)
        for given, like in zip(records[:2], own[:2], strict=True):
            if (given.dtype, given.shape) != (like.dtype, (n_blocks, *like.shape[1:])):
                raise ValueError(_DAMAGED)

    def pack(
        self, symbols: Int[np.ndarray, "symbols rows"], own: Float[np.ndarray, " rows"]
    ) -> Records:
        """The records' own floats are cut short, towards 0."""
        n, widths, n_rows = self._n, self._decoder.widths, symbols.shape[1]
        high = own.astype("<f4")[:, None].view(np.uint8)[:, -OWN_BYTES:]
        fields = np.hstack([high, pack_fields(symbols[n : len(widths)], widths[n:])])
        levels = np.zeros((n + -n % 4, n_rows), np.uint16)
        levels[:n] = symbols[:n]
        slots = np.zeros((-(-self.first_slots[-1] // 8) * 8, 4, n_rows), np.uint8)
        for bit, plane in enumerate(self._planes):
            slots[plane] = (levels >> bit & 1).reshape(-1, 4, n_rows)[: plane.stop - plane.start]
        in_bytes = (slots.reshape(-1, 8, 4, n_rows) * (1 << _BITS)).sum(axis=1, dtype=np.uint8)
        planes = sum(in_bytes[:, i].astype(np.uint32) << 8 * i for i in range(4))
        return Records.of(fields.T, np.asarray(planes))

    def unpack(self, columns: Columns) -> Int[np.ndarray, "symbols rows"]:
        (fields, planes), decoder, n = columns, self._decoder, self._n
        n_rows = fields.shape[1]
        in_bytes = planes[..., None].astype("<u4").view(np.uint8).swapaxes(1, 2).copy()
        slots = (in_bytes[:, None] >> _BITS & 1).reshape(-1, 4, n_rows)
        levels = np.zeros((-(-n // 4), 4, n_rows), np.uint16)
        for bit, plane in enumerate(self._planes):
            levels[: plane.stop - plane.start] |= slots[plane] * np.uint16(1 << bit)
        named = unpack_fields(fields[OWN_BYTES:].T, decoder.widths[n:])
        symbols = [levels.reshape(-1, n_rows)[:n], named]
        if decoder.length_bytes:  # the own float is the length
            own = np.pad(fields[:OWN_BYTES].T, ((0, 0), (4 - OWN_BYTES, 0)))
            lengths = np.ascontiguousarray(own).view("<f4").T
            symbols.append(nearest_level(lengths, decoder.length_bytes))
        stacked = np.vstack(symbols, dtype=np.int32)
        if (stacked[: len(decoder.sizes)].max(axis=1, initial=0) >= decoder.sizes).any():
            raise ValueError(_DAMAGED)
        return stacked


def joined(parts: Sequence[Records]) -> Records:
    n_rows = sum(part.n_rows for part in parts)
    if any(part.n_rows % BLOCK for part in parts[:-1]):
        return Records.of(*taken(parts, np.arange(n_rows)))
    fields, planes, _ = zip(*parts, strict=True)
    return Records(np.concatenate(fields), np.concatenate(planes), n_rows)


def taken(segments: Sequence[Records], rows: Int[np.ndarray, " some"]) -> Columns:
    """These rows, which must be sorted, counting on through the segments."""
    firsts = np.cumsum([0, *(segment.n_rows for segment in segments)])
    shares = zip(segments, firsts, np.split(rows, np.searchsorted(rows, firsts[1:])), strict=False)
    fields, planes = zip(*(part.columns(own - first) for part, first, own in shares), strict=True)
    return np.hstack(fields), np.hstack(planes)
