"""Writing a file, or a set of files, so that it appears whole or not at all."""

import os
import secrets
import shutil
import stat
from collections.abc import Generator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO


@contextmanager
def atomic_write(path: str | os.PathLike[str]) -> Generator[BinaryIO, None, None]:
    """Yield a binary file that replaces `path` only if the block ends without an error.

    A file that is replaced keeps its permissions.
    """
    target = Path(os.path.realpath(path))  # Write through a link, as `open` does.
    if target.is_dir():
        raise IsADirectoryError(f"{path} is a folder. Give the name of a file to write.")
    if target.exists() and not target.is_file():
        raise OSError(f"{path} is a device or a pipe. Give the name of a file to write.")
    if not target.parent.is_dir():
        raise FileNotFoundError(f"{path}: there is no folder {Path(path).parent}. Create it first.")

    # Not `tempfile`, whose new files only their owner may read.
    temporary = target.with_name(f".jaxvq-{secrets.token_hex(8)}.tmp")
    mode = 0o600 if target.exists() else 0o666
    with _reported_as(path, temporary):
        file = open(temporary, "xb", opener=lambda name, flags: os.open(name, flags, mode))
        try:
            with file:
                yield file
                file.flush()
                os.fsync(file.fileno())
            _replace(temporary, target)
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
    staging = existing / f".jaxvq-{secrets.token_hex(8)}"
    with _reported_as(path, staging):
        staging.mkdir(0o700)
        try:
            yield staging
            moves = {file: target / file.name for file in staging.iterdir()}
            if blocked := [place for place in moves.values() if place.is_dir()]:
                raise IsADirectoryError(f"{blocked[0]} is a folder. Move it, or write elsewhere.")
            target.mkdir(parents=True, exist_ok=True)
            for file, place in moves.items():
                _replace(file, place)
        finally:
            shutil.rmtree(staging)


def _replace(new: Path, target: Path) -> None:
    """Put `new` in the place of `target`, with permissions that are no wider than it had."""
    if target.exists():
        old = target.stat()
        mode = stat.S_IMODE(old.st_mode)
        if (old.st_uid, old.st_gid) != (new.stat().st_uid, new.stat().st_gid):
            try:  # Only root may give a file away, and only a member may choose its group.
                os.chown(new, -1 if os.geteuid() else old.st_uid, old.st_gid)
            except OSError:
                mode &= ~stat.S_IRWXG
        new.chmod(mode)
    os.replace(new, target)


@contextmanager
def _reported_as(path: str | os.PathLike[str], temporary: Path) -> Generator[None, None, None]:
    """Name the user's path in an OSError, in place of the temporary file or of none."""
    try:
        yield
    except OSError as error:
        failed = Path(str(error.filename or temporary))
        if error.errno is None or not failed.is_relative_to(temporary):
            raise
        name = Path(path) / failed.relative_to(temporary)
        raise OSError(error.errno, error.strerror, str(name)) from error
