"""The container of compressed vectors: a signature, a version, the content, and their SHA-256."""

import hashlib
import itertools
import os
from collections.abc import Iterable

import numpy as np

from .atomic import atomic_write

_SIGNATURE = b"\x89JAXVQ\r\n"
_VERSION = 3
_OPENING = _SIGNATURE + _VERSION.to_bytes(4, "little")
_SEAL = hashlib.sha256().digest_size


def write_sealed(path: str | os.PathLike, pieces: Iterable[bytes]) -> None:
    """Write the pieces as they come. The file appears whole or not at all."""
    digest = hashlib.sha256()
    with atomic_write(path) as file:
        for piece in itertools.chain([_OPENING], pieces):
            digest.update(piece)
            file.write(piece)
        file.write(digest.digest())


def read_sealed(path: str | os.PathLike) -> np.ndarray:
    """The content as a memory map of bytes, once the whole file has passed its checksum."""
    with open(path, "rb") as file:
        opening = file.read(len(_OPENING))
    if not _SIGNATURE.startswith(opening[: len(_SIGNATURE)]):
        raise ValueError(
            f"{path} is not a file of compressed vectors, or its start was altered. "
            "Give one that 'jaxvq compress' wrote. A model or an index opens with jaxvq.load."
        )
    stored = np.memmap(path, np.uint8, "r") if opening else np.empty(0, np.uint8)
    if hashlib.sha256(stored[:-_SEAL].data).digest() != stored[-_SEAL:].tobytes():
        raise ValueError(
            f"{path} is truncated or altered: its checksum fails. "
            "Restore it from a copy, or compress the vectors again."
        )
    if not 1 <= (version := int.from_bytes(opening[len(_SIGNATURE) :], "little")) <= _VERSION:
        raise ValueError(
            f"{path} is in format {version}, and this jaxvq reads up to {_VERSION}. Upgrade jaxvq."
        )
    return stored[len(_OPENING) : -_SEAL]
