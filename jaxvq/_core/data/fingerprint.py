"""Telling one call's inputs from another's."""

import dataclasses
import hashlib
import zlib
from collections.abc import Iterator
from typing import Any

import jax
import numpy as np
from jaxtyping import Float, PyTree, UInt32


def fingerprint(*trees: PyTree) -> np.ndarray:
    """A digest of values, settings and class names. It does not depend on where a class lives."""
    digest = hashlib.sha256()
    for piece in _pieces(trees):
        digest.update(piece)
    return np.frombuffer(digest.digest(), np.uint8)


def _pieces(value: Any) -> Iterator[bytes]:
    if isinstance(value, jax.Array) and jax.numpy.issubdtype(value.dtype, jax.dtypes.prng_key):
        value = jax.random.key_data(value)
    if isinstance(value, jax.Array | np.ndarray | np.generic | bool | int | float | str):
        array = np.asarray(value)
        yield f"{array.dtype}{array.shape}".encode()
        yield repr(array.tolist()).encode() if array.dtype == object else array.tobytes()
        return
    # A function counts by its name alone. Callers pass what it gives, where that matters.
    yield getattr(value, "__name__", type(value).__name__).encode()
    if dataclasses.is_dataclass(value):
        value = [getattr(value, field.name, None) for field in dataclasses.fields(value)]
    if isinstance(value, list | tuple | dict):
        for item in value.items() if isinstance(value, dict) else value:
            yield from _pieces(item)
        yield b"end"


def checksums(codebook: Float[np.ndarray, "codes d"]) -> UInt32[np.ndarray, " codes"]:
    """One for each code, whatever its precision. Saved models hold them."""
    return np.array([zlib.crc32(code) for code in np.array(codebook, "<f8", order="C")], np.uint32)
