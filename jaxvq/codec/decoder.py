"""What a cascade's symbols stand for: as vectors, and as products with queries."""

import functools
from typing import final

import numpy as np
from jaxtyping import Float, Int

from .._core.ops import add_terms
from .multisets import Multisets
from .trellis import Trellis


@final
class Decoder:
    """Look-up tables for the symbols that `Cascade.symbols` unpacks. `Cascade.decoder` makes one.

    Attributes:
        widths: The bits that hold each symbol.
        starts: Where each symbol's entries start in a line of `products`.
        n_axes: The symbols that are levels of the trellis. If there are any, its gain comes next.
    """

    def __init__(
        self,
        stages: tuple[Multisets, ...],
        terms: Float[np.ndarray, "all_codes d"],
        first_terms: Int[np.ndarray, " all_events"],
        trellis: Trellis | None,
        origin: Float[np.ndarray, " d"],
        scale: float,
    ):
        self.origin, self.scale = origin, scale
        sizes, repeats = np.array([stage[:2] for stage in stages], int).reshape(-1, 2).T
        self._terms, self._first_terms = _aligned(terms), first_terms
        self.n_axes = 0 if trellis is None else len(trellis.rates)
        if trellis is not None:
            # With both factors rounded like this, a float64 matrix product is exact in whatever
            # order it adds. So equal codes give equal vectors on every machine.
            longest = np.abs(values := trellis.values()).max() * np.sqrt(self.n_axes)
            self._axes = _rounded(trellis.axes, -23)
            self._values = _rounded(values, np.frexp(longest)[1] - 29)
            self._counts, self._gains = trellis.counts, trellis.gains
            sizes = np.concatenate([self._counts, [len(trellis.gains)], sizes])
            repeats = np.concatenate([np.ones(self.n_axes + 1, int), repeats])
        self._first_event = self.n_axes + (trellis is not None)
        self.starts = np.repeat(np.cumsum(sizes) - sizes, repeats)
        self.widths = np.repeat([max(int(size - 1).bit_length(), 1) for size in sizes], repeats)
        # The scan may read the entry of any value that a symbol's bits can hold, used or not.
        self._n_entries = (self.starts + 2**self.widths).max()

    def fill(
        self, symbols: Int[np.ndarray, "symbols rows"], out: Float[np.ndarray, "rows d"]
    ) -> Float[np.ndarray, "rows d"]:
        """The vectors, added up in float64 on the host, so that every device gives the same."""
        start, n = None, self.n_axes
        if n:
            along = self._values[self.starts[:n, None] + symbols[:n]]
            start = along.T @ self._axes
            start *= self._gains[symbols[n], None]
        events = symbols[self._first_event :] + self._first_terms[:, None]
        add_terms(events, self._terms, start, self.scale, self.origin, out)
        return out

    def vectors(self, symbols: Int[np.ndarray, "symbols rows"]) -> Float[np.ndarray, "rows d"]:
        return self.fill(symbols, np.empty((symbols.shape[1], len(self.origin))))

    def products(self, x: Float[np.ndarray, "rows d"]) -> Float[np.ndarray, "rows entries"]:
        """Each row's product with each level and each term, in working units; and the gains."""
        table = np.zeros((len(x), self._n_entries), np.float32)
        x, (axes, terms), first = x.astype(np.float32), self._in_float32, 0
        if self.n_axes:
            along = np.repeat(x @ axes.T, self._counts, axis=1)
            np.multiply(along, self._values, out=table[:, : len(self._values)])
            first = len(self._values) + len(self._gains)
            table[:, len(self._values) : first] = self._gains
        table[:, first : first + len(self._terms)] = x @ terms.T
        return table

    @functools.cached_property
    def _in_float32(self) -> tuple[Float[np.ndarray, "axes d"], Float[np.ndarray, "terms d"]]:
        """The axes and terms, kept small because reading them takes much of a query's time."""
        axes = self._axes if self.n_axes else self._terms[:0]
        return np.asarray(axes, np.float32), self._terms.astype(np.float32)


def _aligned(table: Float[np.ndarray, "rows d"]) -> Float[np.ndarray, "rows d"]:
    """A copy that starts on a cache line, so that no load of the kernel straddles two."""
    memory = np.empty(table.size + 8)
    copy = memory[-memory.ctypes.data % 64 // 8 :][: table.size].reshape(table.shape)
    copy[:] = table
    return copy


def _rounded(x: Float[np.ndarray, "*shape"], exponent: int) -> Float[np.ndarray, "*shape"]:
    """To whole multiples of 2^exponent, in float64."""
    return np.rint(np.multiply(x, 2.0**-exponent, dtype=np.float64)) * 2.0**exponent
