"""Writing a file, or a set of files, so that it appears whole or not at all."""

import os
import secrets
import tempfile
from collections.abc import Generator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO


@contextmanager
def atomic_write(path: str | os.PathLike[str]) -> Generator[BinaryIO, None, None]:
    """Yield a binary file that replaces `path` only if the block ends without an error."""
    target = Path(os.path.realpath(path))  # Write through a link, as `open` does.
    if target.is_dir():
        raise IsADirectoryError(f"{path} is a folder. Give the name of a file to write.")
    if target.exists() and not target.is_file():
        raise OSError(f"{path} is a device or a pipe. Give the name of a file to write.")
    if not target.parent.is_dir():
        raise FileNotFoundError(f"{path}: there is no folder {Path(path).parent}. Create it first.")
    if not os.access(target.parent, os.W_OK):
        raise PermissionError(f"{path}: the folder is not writable. Choose another folder.")

    # Not `tempfile`, whose files only their owner may read.
    temporary = target.with_name(f".jaxvq-{secrets.token_hex(8)}.tmp")
    try:
        with open(temporary, "xb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        os.replace(temporary, target)
    finally:
        temporary.unlink(missing_ok=True)


@contextmanager
def atomic_folder(path: str | os.PathLike[str]) -> Generator[Path, None, None]:
    """Yield an empty folder, whose files move into `path` only if the block ends without an error.

    `path` is created if need be, and its other files stay.
    """
    target = Path(os.path.realpath(path))
    existing = next(folder for folder in (target, *target.parents) if folder.exists())
    if not existing.is_dir():
        raise NotADirectoryError(f"{existing} is a file. Give the name of a folder to write.")
    if not os.access(existing, os.W_OK):
        raise PermissionError(f"{path}: the folder is not writable. Choose another folder.")
    with tempfile.TemporaryDirectory(prefix=".jaxvq-", dir=existing) as staging:
        yield Path(staging)
        moves = {file: target / file.name for file in Path(staging).iterdir()}
        if blocked := [place for place in moves.values() if place.is_dir()]:
            raise IsADirectoryError(f"{blocked[0]} is a folder. Move it, or write elsewhere.")
        target.mkdir(parents=True, exist_ok=True)
        for file, place in moves.items():
            os.replace(file, place)
