"""The vectors that a cascade's symbols stand for."""

from typing import final

import numpy as np
from jaxtyping import Float, Int

from .._core.ops import add_terms
from .lengths import length_levels
from .multisets import Multisets
from .trellis import Trellis


@final
class Decoder:
    """Look-up tables for the symbols that `Cascade.symbols` unpacks. `Cascade.decoder` is one.

    Attributes:
        n_axes: The symbols that are levels of the trellis. If there are any, its gain comes next.
        axes: Those of the trellis.
        levels: Each axis's levels, in working units.
        sizes: How many values each symbol has, but for a length.
        widths: The bits that hold those.
        starts: Where each symbol's entries start, among the levels, the gains and the terms.
    """

    def __init__(
        self,
        stages: tuple[Multisets, ...],
        terms: Float[np.ndarray, "all_codes d"],
        first_terms: Int[np.ndarray, " all_events"],
        trellis: Trellis | None,
        length_bytes: int,
        origin: Float[np.ndarray, " d"],
        scale: float,
    ):
        self.origin, self.scale, self.length_bytes = origin, scale, length_bytes
        sizes, repeats = np.array([stage[:2] for stage in stages], int).reshape(-1, 2).T
        self.terms, self._first_terms = aligned(terms), first_terms
        self.n_axes = 0 if trellis is None else len(trellis.rates)
        self.axes, self.levels, self.gains = terms[:0], np.empty(0), np.empty(0)
        if trellis is not None:
            # With both factors rounded like this, a float64 matrix product is exact in whatever
            # order it adds. So equal codes give equal vectors on every machine.
            longest = np.abs(values := trellis.values()).max() * np.sqrt(self.n_axes)
            self.axes, self.gains = _rounded(trellis.axes, -23), trellis.gains
            self.levels = _rounded(values, np.frexp(longest)[1] - 29)
            sizes = np.concatenate([trellis.counts, [len(trellis.gains)], sizes])
            repeats = np.concatenate([np.ones(self.n_axes + 1, int), repeats])
        self.starts = np.repeat(np.cumsum(sizes) - sizes, repeats)
        self.sizes = np.repeat(sizes, repeats)
        self.widths = np.array([max(int(size - 1).bit_length(), 1) for size in self.sizes], int)

    def events(self, symbols: Int[np.ndarray, "symbols rows"]) -> Int[np.ndarray, "events rows"]:
        """The rows of `terms` that are named."""
        first = self.n_axes + bool(self.n_axes)
        return symbols[first : len(self.widths)] + self._first_terms[:, None]

    def lengths(self, symbols: Int[np.ndarray, "symbols rows"]) -> Float[np.ndarray, " rows"]:
        if not self.length_bytes:
            return np.ones(symbols.shape[1])
        return length_levels(self.length_bytes)[symbols[-1]]

    def fill(
        self, symbols: Int[np.ndarray, "symbols rows"], out: Float[np.ndarray, "rows d"]
    ) -> Float[np.ndarray, "rows d"]:
        """The vectors, added up in float64 on the host, so that every device gives the same."""
        start, n, events = None, self.n_axes, self.events(symbols)
        if n:
            start = self.levels.take(self.starts[:n, None] + symbols[:n]).T @ self.axes
            start *= self.gains[symbols[n], None]
        if self.length_bytes:
            add_terms(events, self.terms, start, 1.0, 0 * self.origin, sums := np.empty(out.shape))
            start, events = sums * self.lengths(symbols)[:, None], events[:0]
        add_terms(events, self.terms, start, self.scale, self.origin, out)
        return out


def aligned(array: np.ndarray) -> np.ndarray:
    """Starting on a cache line, so that no load of the kernel straddles two."""
    if array.ctypes.data % 64 == 0 or not array.size:
        return array
    memory = np.empty(array.nbytes + 64, np.uint8)
    copy = memory[-memory.ctypes.data % 64 :][: array.nbytes].view(array.dtype).reshape(array.shape)
    copy[:] = array
    return copy


def _rounded(x: Float[np.ndarray, "*shape"], exponent: int) -> Float[np.ndarray, "*shape"]:
    """To whole multiples of 2^exponent, in float64."""
    return np.rint(np.multiply(x, 2.0**-exponent, dtype=np.float64)) * 2.0**exponent
