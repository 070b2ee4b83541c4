"""The container of a saved model: an .npz of named arrays and one JSON header."""

import json
import os
import tokenize
import zipfile
import zlib
from collections.abc import Callable
from typing import Any

import numpy as np

from .atomic import atomic_write

FORMAT_VERSION = 3
_HEADER = "jaxvq"
# What zipfile and NumPy's header parser raise, depending on which byte was hit.
_DAMAGE = (
    ValueError, KeyError, TypeError, EOFError, OSError, RuntimeError, SyntaxError,
    zipfile.BadZipFile, zlib.error, tokenize.TokenError,
)  # fmt: skip


def write_archive(path: str | os.PathLike, content: Any, arrays: dict[str, np.ndarray]) -> None:
    """Write `content`, which must fit in JSON, and the named arrays, atomically."""
    header = json.dumps({"format": FORMAT_VERSION, "content": content, "arrays": list(arrays)})
    with atomic_write(path) as file:
        np.savez(file, allow_pickle=False, **{_HEADER: np.bytes_(header.encode())}, **arrays)


def read_archive(
    path: str | os.PathLike,
    migrate: Callable[[int, Any, dict[str, np.ndarray]], None] | None = None,
) -> tuple[Any, dict[str, np.ndarray]]:
    """The header's content and every array, once the zip's checksums have passed.

    `migrate` is called with the file's format and these two, to bring them up to date in place.
    """
    with open(path, "rb") as file:
        try:
            with np.lib.npyio.NpzFile(file, allow_pickle=False) as archive:
                if archive.zip is None or archive.zip.testzip() is not None:
                    raise ValueError("a checksum fails")
                header = json.loads(archive[_HEADER].item())
                if (version := header["format"]) in range(1, FORMAT_VERSION + 1):
                    arrays = {name: archive[name] for name in header["arrays"]}
                    if migrate is not None:
                        migrate(version, header["content"], arrays)
                    return header["content"], arrays
        except _DAMAGE as error:
            raise ValueError(
                f"{path} is damaged, or is not a jaxvq model ({error}). Restore it from a copy, or "
                "fit the model again. A .jvq file opens with jaxvq.Codec.read."
            ) from error
    raise ValueError(
        f"{path} is in format {version}, and this jaxvq reads formats up to {FORMAT_VERSION}. "
        "Upgrade jaxvq."
    )
