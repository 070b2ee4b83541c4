"""Small whole numbers as little-endian bit fields, one after another."""

import numpy as np
from jaxtyping import Int, UInt8

_SPAN = 3  # the bytes that a field of up to 16 bits may touch


def pack_fields(
    values: Int[np.ndarray, "fields rows"], widths: Int[np.ndarray, " fields"]
) -> UInt8[np.ndarray, "rows bytes"]:
    byte, shift = _places(widths)
    packed = np.zeros((byte[-1] + _SPAN, values.shape[1]), np.uint8)
    for first, field in zip(byte, values.astype(np.int32) << shift, strict=True):
        packed[first : first + _SPAN] |= (field >> 8 * np.arange(_SPAN)[:, None]).astype(np.uint8)
    return packed[: -(-widths.sum() // 8)].T


def unpack_fields(
    packed: UInt8[np.ndarray, "rows bytes"], widths: Int[np.ndarray, " fields"]
) -> Int[np.ndarray, "fields rows"]:
    byte, shift = _places(widths)
    words = np.array(packed.T, np.int32, order="C")
    words[:-1] |= words[1:] << 8
    words[:-2] |= words[2:] << 16 & 0xFF0000
    return words[byte] >> shift & (1 << widths[:, None].astype(np.int32)) - 1


def _places(
    widths: Int[np.ndarray, " fields"],
) -> tuple[Int[np.ndarray, " fields"], Int[np.ndarray, "fields 1"]]:
    """Each field's first byte, and its first bit in that."""
    byte, shift = np.divmod(np.cumsum(widths) - widths, 8)
    return byte, shift[:, None].astype(np.int32)
