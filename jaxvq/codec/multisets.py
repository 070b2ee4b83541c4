"""Unordered events as bytes, by the combinatorial number system."""

import bisect
import functools
import math
from typing import NamedTuple

import numpy as np
from jaxtyping import Int, UInt8, UInt64

_KEY_SHIFT = 41  # keeps 11 bits of a float64's fraction, enough to tell the binomials apart
STAGE_BYTES = 8  # a rank must fit in 64 bits
_MOST_CODES = 1024  # more would slow every search, and gain little
_ROWS_PER_CODE = 2  # with shrinkage, even so few do better than a smaller codebook
_MOST_EVENTS_PER_BYTE = 2


class Multisets(NamedTuple):
    r"""The multisets of `n_events` among `n_codes`, numbered in `n_bytes` little-endian bytes.

    Sorted events $y_0 \le y_1 \le \dots$ have the rank $\sum_i \binom{y_i + i}{i + 1}$.
    """

    n_codes: int
    n_events: int
    n_bytes: int

    @classmethod
    def filling(cls, n_bytes: int, n_events: int) -> "Multisets":
        """With as many codes as the bytes can hold."""
        sizes = range(1, 2**62)
        most = bisect.bisect(sizes, 256**n_bytes, key=lambda size: cls(size, n_events, 0).size)
        return cls(most, n_events, n_bytes)

    @property
    def size(self) -> int:
        """The number of multisets."""
        return math.comb(self.n_codes + self.n_events - 1, self.n_events)

    def pack(self, events: Int[np.ndarray, "rows n"]) -> UInt8[np.ndarray, "rows bytes"]:
        """The rank of each row's events, whatever their order."""
        terms = _binomials(self)[np.arange(self.n_events), np.sort(events, axis=1)]
        return terms.sum(axis=1).astype("<u8")[:, None].view(np.uint8)[:, : self.n_bytes]

    def unpack(self, packed: UInt8[np.ndarray, "rows bytes"]) -> Int[np.ndarray, "rows n"]:
        """The events again, sorted."""
        padded = np.zeros((len(packed), STAGE_BYTES), np.uint8)
        padded[:, : self.n_bytes] = packed
        ranks = padded.view("<u8")[:, 0]
        if int(ranks.max(initial=0)) >= self.size:
            raise ValueError(
                "The codes hold bytes that this codec never writes: they are damaged, or come from "
                "another codec. Use the codec that encoded them."
            )
        events = np.empty((self.n_events, len(packed)), np.int32)
        for place in range(self.n_events - 1, 0, -1):
            terms, guesses = _binomials(self)[place], _guesses(self)[place]
            guess = guesses.take(_key(ranks))
            events[place] = guess = guess - (terms.take(guess) > ranks)
            ranks -= terms.take(guess)
        events[0] = ranks
        return events.T


def plan(n_bytes: int, n_rows: int) -> tuple[Multisets, ...]:
    """Share the bytes evenly among the fewest stages, and choose each one's codes and events.

    A stage gets the fewest events whose codebook the rows can support.
    """
    most_codes = min(_MOST_CODES, n_rows // _ROWS_PER_CODE)

    def stage(n_bytes: int) -> Multisets:
        counts = range(1, _MOST_EVENTS_PER_BYTE * n_bytes + 1)
        options = [Multisets.filling(n_bytes, n_events) for n_events in counts]
        return next((option for option in options if option.n_codes <= most_codes), options[-1])

    return tuple(map(stage, _even_shares(n_bytes, -(-n_bytes // STAGE_BYTES))))


def _even_shares(total: int, count: int) -> list[int]:
    """Whole numbers that add up to `total`, the larger first."""
    return [total // count + (place < total % count) for place in range(count)]


@functools.cache
def _binomials(layout: Multisets) -> UInt64[np.ndarray, "n codes"]:
    codes, places = range(layout.n_codes), range(layout.n_events)
    return np.array([[math.comb(y + i, i + 1) for y in codes] for i in places], np.uint64)


def _key(ranks: UInt64[np.ndarray, " n"]) -> Int[np.ndarray, " n"]:
    """The leading bits of each rank as a float, which rise with it from 0."""
    return ((ranks + 1.0).view(np.int64) >> _KEY_SHIFT) - (1023 << 52 - _KEY_SHIFT)


@functools.cache
def _guesses(layout: Multisets) -> list[Int[np.ndarray, " keys"]]:
    """Tables from a rank's key to its event, or one too high. Bisection is ten times slower."""
    size = _key(np.array([layout.size - 1], np.uint64))[0] + 1
    counts = (np.bincount(_key(terms), minlength=size) for terms in _binomials(layout))
    return [(np.cumsum(count) - 1).astype(np.int16) for count in counts]
