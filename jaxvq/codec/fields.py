"""Small whole numbers as little-endian bit fields, one after another."""

import numpy as np
from jaxtyping import Int, UInt8


def pack_fields(
    values: Int[np.ndarray, "fields rows"], widths: Int[np.ndarray, " fields"]
) -> UInt8[np.ndarray, "rows bytes"]:
    """No field may have over 16 bits."""
    word, shift = np.divmod(np.cumsum(widths) - widths, 32)
    shifted = np.left_shift(values.T, shift, dtype=np.int64, order="C")
    sums = np.add.reduceat(shifted, np.searchsorted(word, np.arange(word[-1] + 1)), axis=1)
    words = np.zeros((len(sums), word[-1] + 2), "<u4")
    words[:, :-1] = sums
    words[:, 1:] |= (sums >> 32).astype(np.uint32)
    return words.view(np.uint8)[:, : -(-widths.sum() // 8)]


def unpack_fields(
    packed: UInt8[np.ndarray, "rows bytes"], widths: Int[np.ndarray, " fields"]
) -> Int[np.ndarray, "fields rows"]:
    byte, shift = np.divmod(np.cumsum(widths, dtype=np.int32) - widths.astype(np.int32), 8)
    words = np.array(packed.T, np.int32, order="C")
    words[:-1] |= words[1:] << 8
    words[:-2] |= words[2:] << 16 & 0xFF0000
    return words[byte] >> shift[:, None] & (1 << widths[:, None].astype(np.int32)) - 1
