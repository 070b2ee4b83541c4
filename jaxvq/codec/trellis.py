"""Trellis-coded quantisation along principal axes, for the bytes that multisets would waste.

An axis with r bits has 2^(r+1) levels, dealt in turn into four subsets. One of its bits drives a
convolutional code, which names the subset, and the others choose within that. So each axis has
twice the levels that its bits could name, and the encoder picks the best path through them all.
"""

from collections.abc import Callable
from typing import NamedTuple, final

import equinox as eqx
import numpy as np
from jaxtyping import Float, Int, UInt8

from .._core.ops import best_path
from .fields import pack_fields, unpack_fields

# Ungerboeck's code of 256 states: the past bits whose parities are a subset's low and high bit.
_MEMORY, _TAPS = 8, (0o362, 0o515)
_INVERSE_TAPS = 0o147, 0o53  # the past low and high bits whose parity is the driving bit again


class Paths(NamedTuple):
    """Each row's gain, its level on each axis, and its squared miss along the axes."""

    gain: Int[np.ndarray, " rows"]
    chosen: Int[np.ndarray, "axes rows"]
    error: Float[np.ndarray, " rows"]


@final
class Trellis(eqx.Module):
    """A vector is its gain times the sum, over the axes, of the axis times one of its levels.

    Attributes:
        rates: Each axis's bits.
        axes: Orthonormal rows.
        spreads: The root mean square along each axis, for a gain of 1.
        levels: Each axis's levels in turn, in units of its spread.
        gains: A power of two of them, rising. They fit the levels to large and small rows.
    """

    rates: tuple[int, ...] = eqx.field(static=True)
    axes: Float[np.ndarray, "axes d"]
    spreads: Float[np.ndarray, " axes"]
    levels: Float[np.ndarray, " levels"]
    gains: Float[np.ndarray, " gains"]

    @property
    def counts(self) -> Int[np.ndarray, " axes"]:
        """Each axis's number of levels."""
        return 2 << np.array(self.rates)

    @property
    def widths(self) -> Int[np.ndarray, " axes+1"]:
        """The bits that are stored for each axis, then for the gain."""
        return np.array([*self.rates, len(self.gains).bit_length() - 1])

    @property
    def n_bytes(self) -> int:
        return int(self.widths.sum()) // 8

    @property
    def arrays(self) -> tuple[np.ndarray, ...]:
        return self.axes, self.spreads, self.levels, self.gains

    def values(self) -> Float[np.ndarray, " levels"]:
        """The levels in the axes' own units."""
        return self.levels * np.repeat(self.spreads.astype(np.float64), self.counts)

    def follow(
        self, along: Float[np.ndarray, "axes rows"], gain: Int[np.ndarray, " rows"]
    ) -> Paths:
        """The best paths at these gains, for rows that are given along the axes."""
        chosen, error = _path_finder(self, along)(np.arange(len(gain)), gain)
        return Paths(gain, chosen.T.astype(np.int32), error)

    def search(self, along: Float[np.ndarray, "axes rows"]) -> Paths:
        """From the gain that matches a row's size, go up, or else down, while the error falls."""
        first = np.searchsorted(
            np.sqrt(self.gains[1:] * self.gains[:-1]), sizes(along, self.spreads)
        )
        find, gain = _path_finder(self, along), first.copy()
        chosen, error = find(np.arange(len(gain)), gain)
        for step in (1, -1):
            rows = np.flatnonzero(gain == first)
            while (rows := rows[gain[rows] != (len(self.gains) - 1 if step > 0 else 0)]).size:
                path, miss = find(rows, gain[rows] + step)
                rows = rows[is_better := miss < error[rows]]
                chosen[rows], error[rows] = path[is_better], miss[is_better]
                gain[rows] += step
        return Paths(gain, chosen.T, error)

    def encode(self, x: Float[np.ndarray, "rows d"]) -> UInt8[np.ndarray, "rows bytes"]:
        gain, chosen, _ = self.search((x @ self.axes.T).T)
        driving = _filter(chosen, _INVERSE_TAPS[0]) ^ _filter(chosen >> 1, _INVERSE_TAPS[1])
        fields = np.column_stack([(chosen >> 2 << 1 | driving & 1).T, gain.astype(chosen.dtype)])
        return pack_fields(fields.T, self.widths)

    def unpack(self, packed: UInt8[np.ndarray, "rows bytes"]) -> Int[np.ndarray, "axes+1 rows"]:
        """Each axis's level, then the gain."""
        fields = unpack_fields(packed, self.widths)
        bits = (fields[:-1] & 1).astype(np.uint8)
        fields[:-1] = fields[:-1] >> 1 << 2 | _filter(bits, _TAPS[1]) << 1 | _filter(bits, _TAPS[0])
        return fields


def _path_finder(trellis: Trellis, along: Float[np.ndarray, "axes rows"]) -> Callable:
    """From some of the rows, and a gain for each, to their levels and errors."""
    x, gains = np.ascontiguousarray(along.T, np.float32), trellis.gains
    given = trellis.values().astype(np.float32), trellis.counts.astype(np.int32), _SUBSETS
    return lambda rows, gain: best_path(x, rows, gains[gain], *given)


def sizes(
    along: Float[np.ndarray, "axes rows"], spreads: Float[np.ndarray, " axes"]
) -> Float[np.ndarray, " rows"]:
    """Each row's root mean square, in units of the spreads."""
    relative = along / spreads[:, None]
    return np.sqrt(np.einsum("ij,ij->j", relative, relative) / len(along))


def _filter(bits: Int[np.ndarray, "steps rows"], taps: int) -> Int[np.ndarray, "steps rows"]:
    """A convolution modulo 2."""
    parity = np.zeros_like(bits)
    for delay in range(min(_MEMORY + 1, len(bits))):
        if taps >> delay & 1:
            parity[delay:] ^= bits[: len(bits) - delay]
    return parity


# A branch is the last nine bits, the newest lowest.
_SUBSETS = np.array(
    [
        sum((branch & taps).bit_count() % 2 << place for place, taps in enumerate(_TAPS))
        for branch in range(2 << _MEMORY)
    ],
    np.int32,
)
