"""Trellis-coded quantisation along principal axes, for the bytes that multisets would waste.

An axis with r bits has 2^(r+1) levels, dealt in turn into four subsets. One of its bits drives a
convolutional code, which names the subset, and the others choose within that. So each axis has
twice the levels that its bits could name, and the encoder picks the best path through them all.
"""

from typing import NamedTuple, final

import equinox as eqx
import numpy as np
from jaxtyping import Float, Int, UInt8

from .._core.ops import best_path
from .fields import pack_fields, unpack_fields

# Ungerboeck's code of 256 states: the past bits whose parities are a subset's low and high bit.
_MEMORY, _TAPS = 8, (0o362, 0o515)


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
        values, counts, gains = self.values().astype(np.float32), self.counts, self.gains[gain]
        # Beyond this the outermost level wins anyway, and float32 could no longer tell so.
        reach = 1e3 * self.spreads[:, None]
        chosen = best_path(np.clip(along / gains, -reach, reach), values, counts, _SUBSETS)
        misses = along - gains * values.take(chosen + (np.cumsum(counts) - counts)[:, None])
        return Paths(gain, chosen, np.einsum("ij,ij->j", misses, misses, dtype=np.float64))

    def search(self, along: Float[np.ndarray, "axes rows"]) -> Paths:
        """From the gain that matches a row's size, go up, or else down, while the error falls."""
        first = np.searchsorted(
            np.sqrt(self.gains[1:] * self.gains[:-1]), sizes(along, self.spreads)
        )
        best = self.follow(along, first.copy())
        for step in (1, -1):
            rows = np.flatnonzero(best.gain == first)
            while (rows := rows[np.isin(best.gain[rows] + step, range(len(self.gains)))]).size:
                other = self.follow(along.take(rows, axis=1), best.gain[rows] + step)
                is_better = other.error < best.error[rows]
                rows = rows[is_better]
                for kept, found in zip(best, other, strict=True):
                    kept[..., rows] = found[..., is_better]
        return best

    def encode(self, x: Float[np.ndarray, "rows d"]) -> UInt8[np.ndarray, "rows bytes"]:
        gain, chosen, _ = self.search(self.axes @ x.T)
        return pack_fields(np.vstack([chosen >> 2 << 1 | _driving_bits(chosen), gain]), self.widths)

    def unpack(self, packed: UInt8[np.ndarray, "rows bytes"]) -> Int[np.ndarray, "axes+1 rows"]:
        """Each axis's level, then the gain."""
        fields = unpack_fields(packed, self.widths)
        bits = (fields[:-1] & 1).astype(np.uint8)
        fields[:-1] = fields[:-1] >> 1 << 2 | _filter(bits, _TAPS[1]) << 1 | _filter(bits, _TAPS[0])
        return fields


def sizes(
    along: Float[np.ndarray, "axes rows"], spreads: Float[np.ndarray, " axes"]
) -> Float[np.ndarray, " rows"]:
    """Each row's root mean square, in units of the spreads."""
    return np.sqrt(np.mean(np.square(along / spreads[:, None], dtype=np.float64), axis=0))


def _filter(bits: UInt8[np.ndarray, "steps rows"], taps: int) -> UInt8[np.ndarray, "steps rows"]:
    """A convolution modulo 2."""
    parity = np.zeros_like(bits)
    for delay in range(min(_MEMORY + 1, len(bits))):
        if taps >> delay & 1:
            parity[delay:] ^= bits[: len(bits) - delay]
    return parity


def _driving_bits(chosen: Int[np.ndarray, "steps rows"]) -> Int[np.ndarray, "steps rows"]:
    """The bits that lead along this path. A state's two branches differ in a subset's high bit."""
    bits, state = chosen >> 1 & 1, np.zeros_like(chosen[0])
    for step in bits:
        step ^= _SUBSETS[2 * state] >> 1
        state = (2 * state + step) % 2**_MEMORY
    return bits


# A branch is the last nine bits, the newest lowest.
_SUBSETS = np.array(
    [
        sum((branch & taps).bit_count() % 2 << place for place, taps in enumerate(_TAPS))
        for branch in range(2 << _MEMORY)
    ],
    np.int32,
)
