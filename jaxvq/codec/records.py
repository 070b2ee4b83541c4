"""A cascade's symbols as the records that an index keeps, and back."""

from collections.abc import Sequence
from typing import final

import numpy as np
from jaxtyping import Float, Int

from .._core.ops import OWN_BYTES, Records
from .decoder import Decoder
from .fields import pack_fields, unpack_fields
from .lengths import nearest_level

_BITS = np.arange(8, dtype=np.uint8)[:, None, None]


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
        return Records(np.ascontiguousarray(fields.T), np.asarray(planes))

    def unpack(self, records: Records) -> Int[np.ndarray, "symbols rows"]:
        decoder, n, n_rows = self._decoder, self._n, records.n_rows
        in_bytes = records.planes[..., None].astype("<u4").view(np.uint8).swapaxes(1, 2).copy()
        slots = (in_bytes[:, None] >> _BITS & 1).reshape(-1, 4, n_rows)
        levels = np.zeros((-(-n // 4), 4, n_rows), np.uint16)
        for bit, plane in enumerate(self._planes):
            levels[: plane.stop - plane.start] |= slots[plane] * np.uint16(1 << bit)
        fields = unpack_fields(records.fields[OWN_BYTES:].T, decoder.widths[n:])
        symbols = [levels.reshape(-1, n_rows)[:n], fields]
        if decoder.length_bytes:  # the own float is the length
            own = np.pad(records.fields[:OWN_BYTES].T, ((0, 0), (4 - OWN_BYTES, 0)))
            lengths = np.ascontiguousarray(own).view("<f4").T
            symbols.append(nearest_level(lengths, decoder.length_bytes))
        return np.vstack(symbols, dtype=np.int32)


def joined(parts: Sequence[Records]) -> Records:
    return Records(*map(np.hstack, zip(*parts, strict=True)))


def taken(segments: Sequence[Records], rows: Int[np.ndarray, " some"]) -> Records:
    """These rows, which must be sorted, counting on through the segments."""
    firsts = np.cumsum([0, *(segment.n_rows for segment in segments)])
    shares = zip(segments, firsts, np.split(rows, np.searchsorted(rows, firsts[1:])), strict=False)
    return joined([Records(*(a.take(own - first, 1) for a in s)) for s, first, own in shares])
