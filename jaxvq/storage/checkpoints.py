"""`jaxvq.checkpoint`: a journal of the training loops, kept in a file."""

import contextlib
import functools
import math
import os
from collections.abc import Iterator
from pathlib import Path

import jax
import numpy as np

from .._core.data import check_non_negative
from .._core.fit import journal
from ..io import read_archive, write_archive
from .checkpoint_migrations import identities
from .migrations import migrate


@contextlib.contextmanager
def checkpoint(path: str | os.PathLike, every: float = 30.0) -> Iterator[None]:
    """Save the progress of any training inside this block, and resume it if `path` exists.

    Run the same code again after Ctrl-C or a kill, and it ends with the uninterrupted result. The
    file is replaced atomically, and removed when the block finishes, so save the model inside the
    block. Training under `jit` or `vmap` is one program, and is not saved.

    Args:
        path: The file.
        every: The seconds between saves. An exception, Ctrl-C included, saves at once.
    """
    path, every = Path(path), check_non_negative(every, "every")
    store = functools.partial(_write, path)
    saved = _read(path) if path.exists() else []
    book = journal.Journal(str(path), list(saved), store, every, identities)
    store(book.entries)  # a path that cannot be written fails now, not after the first stretch
    token = journal.ACTIVE.set(book)
    try:
        yield
    except BaseException:
        # With no step done there is nothing to resume, and a corrected call must not be refused.
        store(book.entries) if saved or any(entry.runs for entry in book.entries) else _remove(path)
        raise
    finally:
        journal.ACTIVE.reset(token)
    if not book.waiting:  # or else the block has left saved work that a later one may take up
        _remove(path)


def _remove(path: Path) -> None:
    if jax.process_index() == 0:
        path.unlink(missing_ok=True)


def _write(path: Path, entries: list[journal.Entry]) -> None:
    if jax.process_index() != 0:
        return
    loops, arrays = [], {}
    for place, (name, identity, state, history, runs, converged, migrated) in enumerate(entries):
        records = [np.asarray(record) for record in history[:runs]]
        arrays |= {f"{place}.state.{i}": np.asarray(leaf) for i, leaf in enumerate(state)}
        if identity is not None:
            arrays[f"{place}.identity"] = identity
        arrays[f"{place}.history"] = np.concatenate([np.empty(0), *(r.ravel() for r in records)])
        loops.append(
            {
                "name": name,
                "state": [str(leaf.dtype) for leaf in state],
                "history": [r.shape for r in records],
                "converged": converged,
                "migrated": migrated,
            }
        )
    write_archive(path, {"checkpoint": loops}, arrays)


def _read(path: Path) -> list[journal.Entry]:
    content, arrays = read_archive(path, migrate)
    if not (isinstance(content, dict) and "checkpoint" in content):
        raise ValueError(f"{path} holds a model, not a checkpoint. Choose another name.")
    entries = []
    for place, loop in enumerate(content["checkpoint"]):
        state = [arrays[f"{place}.state.{i}"].view(dtype) for i, dtype in enumerate(loop["state"])]
        pieces = np.split(
            arrays[f"{place}.history"], np.cumsum([math.prod(s) for s in loop["history"]])
        )
        history = [
            piece.reshape(shape) for piece, shape in zip(pieces, loop["history"], strict=False)
        ]
        name, identity = loop["name"], arrays.get(f"{place}.identity")
        flags = loop["converged"], loop.get("migrated", False)
        entries.append(journal.Entry(name, identity, state, history, len(history), *flags))
    knows_rows = any(e.name == "codec rows" and e.identity is not None for e in entries)
    if not knows_rows and any(entry.identity is None for entry in entries):
        journal.warn_of_unconfirmed_rows(path)
    return entries
