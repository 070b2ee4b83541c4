"""The first pass of a search, with the trellis's levels and the queries rounded to bytes."""

from typing import final

import numpy as np
from jaxtyping import Float, Int

from .._core.ops import MOST_LEVEL_BITS, Lookups, RecordLayout
from .decoder import Decoder

_TOP = 127  # of a level and of a weight; two of their products then fit in 16 bits


@final
class Screen:
    """Turns probes into the lookups of a scan.

    Args:
        decoder: The codec's tables.
        first_slots: As in `Packer`.
        skipped: The lowest bits of each level that are not read. With none, a scan gives lower
            bounds of the products, and otherwise estimates.
    """

    def __init__(self, decoder: Decoder, first_slots: Int[np.ndarray, " planes+1"], skipped: int):
        n, self._is_bound = decoder.n_axes, not skipped
        self._vectors = np.vstack([decoder.axes, decoder.terms], dtype=np.float32)
        self._gains, self._term_lengths = decoder.gains, np.linalg.norm(decoder.terms, axis=1)
        # What float32 may lose, as a share of the product of two lengths.
        self._rounding = (len(decoder.origin) + len(decoder.widths) - n + 16) * 2.0**-24

        # A level is about middle + step (byte - _TOP / 2), to within its axis's miss.
        self._middles, self._steps, self._misses, self._largest = np.zeros((4, n), np.float32)
        tables: dict[bytes, int] = {}
        steps: dict[tuple, list[int]] = {}
        for axis, (start, width) in enumerate(
            zip(decoder.starts[:n], decoder.widths, strict=False)
        ):
            if (low := max(skipped, width - MOST_LEVEL_BITS)) >= width:
                continue
            levels = decoder.levels[start : start + 2**width].reshape(-1, 2**low)
            means = levels.mean(axis=1)
            middle, step = (means.max() + means.min()) / 2, np.ptp(means) / _TOP or 1.0
            in_bytes = np.rint((means - means.min()) / step)
            miss = np.abs(levels - (middle + step * (in_bytes[:, None] - _TOP / 2))).max()
            self._middles[axis], self._steps[axis] = middle, step * in_bytes.any()
            self._misses[axis] = miss if in_bytes.any() else np.abs(levels - middle).max()
            self._largest[axis] = np.abs(levels).max()
            table = in_bytes.astype(np.uint8).tobytes().ljust(16, b"\0")
            first = tables.setdefault(table, sum(map(len, tables)))
            slots = np.resize(first_slots[low:width] + axis // 4, MOST_LEVEL_BITS)
            # Four neighbours share a step if they share a table. The weight at n is always 0.
            steps.setdefault((width - low, first, *slots), [n] * 4)[axis % 4] = axis
        self._axes = np.array(list(steps.values()), int).reshape(-1, 4)
        self.layout = RecordLayout(
            decoder.widths[n:].astype(np.int32),
            (decoder.starts[n:] - len(decoder.levels)).astype(np.int32),
            np.array(list(steps), np.int32).reshape(-1, 2 + MOST_LEVEL_BITS),
            np.frombuffer(b"".join(tables), np.uint8),
        )
        # A scan may read the entry of any value that a field's bits can hold, used or not.
        self._n_entries = (self.layout.starts + 2**self.layout.widths).max()

    def lookups(
        self,
        probes: Float[np.ndarray, "rows d"],
        base: Float[np.ndarray, " rows"],
        multiplies: bool,
    ) -> Lookups:
        """For the scores probe . vector + base, of vectors in working units."""
        n, first = len(self._steps), len(self._gains)
        along, by_term = np.split(probes.astype(np.float32) @ self._vectors.T, [n], axis=1)
        slack = np.float32(self._rounding * np.sqrt(np.vecdot(probes, probes)))
        table = np.zeros((len(probes), self._n_entries), np.float32)
        table[:, :first] = self._gains
        table[:, first : first + by_term.shape[1]] = by_term - np.outer(slack, self._term_lengths)

        wanted = np.zeros((len(probes), n + 1), np.float32)
        np.multiply(along, self._steps, out=wanted[:, :n])
        unit = np.maximum(np.abs(wanted).max(axis=1) / _TOP, np.finfo(np.float32).tiny)
        weights = np.rint(wanted / unit[:, None])
        offset = along @ self._middles - unit * _TOP / 2 * weights.sum(axis=1)
        if self._is_bound:
            offset -= np.abs(along) @ self._misses + slack * self._largest.sum()
            offset -= np.abs(wanted - unit[:, None] * weights).sum(axis=1) * _TOP / 2
        weights = weights.astype(np.int8).take(self._axes, axis=1)
        return Lookups(
            weights, unit, offset, table, base - self._rounding * np.abs(base), multiplies
        )
