"""Vector files, read as memory maps and written a block at a time."""

import os
from collections.abc import Iterable
from pathlib import Path
from tokenize import TokenError

import numpy as np
from numpy.typing import DTypeLike

from ._optional_formats import is_parquet, open_parquet
from ._reading import errors_about
from ._text import refuse_unread
from .atomic import atomic_write

_RECORD_VALUES = {".fvecs": "<f4", ".ivecs": "<i4", ".bvecs": "u1"}
VECTOR_SUFFIXES = (".npy", *_RECORD_VALUES)
"""The suffixes of the files that `read_vectors` maps into memory."""
_ROWS_PER_CHECK = 2**20


def read_vectors(path: str | os.PathLike[str], column: str | None = None) -> np.ndarray:
    """Map a `.npy`, `.fvecs`, `.ivecs` or `.bvecs` file into memory, as a read-only (N, d) array.

    Nothing is copied, so the file may be larger than memory. A 1-D array is one column.
    Parquet's only column of lists, or the one named `column`, is loaded in its own precision.
    """
    values = _RECORD_VALUES.get(Path(path).suffix.lower())
    with errors_about(path):
        if is_parquet(Path(path)):
            return _load_lists(Path(path), column)
        if column is not None:
            raise ValueError("only Parquet has columns of vectors. Leave --use out.")
        return _map_npy(path) if values is None else _map_records(path, np.dtype(values))


def _load_lists(path: Path, column: str | None) -> np.ndarray:
    source = open_parquet(path)
    if not (lists := [*source.blocks, *source.uneven]):
        raise ValueError("found no column of lists of numbers. Store each vector as one list.")
    if len(found := [name for name in lists if column in (None, name)]) != 1:
        raise ValueError(f"choose the column of vectors from {lists} with --use.")
    if (name := found[0]) in source.uneven:
        raise ValueError(f"column {name!r}: {source.uneven[name]}. Correct it.")
    return np.ascontiguousarray(source.frame[source.blocks[name]])


def _map_records(path: str | os.PathLike[str], values: np.dtype) -> np.ndarray:
    """Every record is an int32 length, then that many values."""
    cure = "Copy the file again, and check that its suffix names the type of its values."
    size = os.path.getsize(path)
    d = int(np.fromfile(path, "<i4", count=1)[0]) if size >= 4 else 0
    if d <= 0 or size % (4 + d * values.itemsize):
        raise ValueError(
            f"empty or damaged: {size:,} bytes are no whole number of vectors of "
            f"{d} {values.name} values. {cure}"
        )
    records = np.memmap(path, np.dtype([("d", "<i4"), ("values", values, (d,))]), mode="r")
    for start in range(0, len(records), _ROWS_PER_CHECK):
        if (odd := np.flatnonzero(records["d"][start : start + _ROWS_PER_CHECK] != d)).size:
            raise ValueError(f"damaged: vector {start + odd[0] + 1} is not {d} long. {cure}")
    return records["values"]


def _map_npy(path: str | os.PathLike[str]) -> np.ndarray:
    try:
        vectors = np.lib.format.open_memmap(path, mode="r")
    except (ValueError, SyntaxError, TokenError) as error:
        refuse_unread(path, np.fromfile(path, np.uint8, 2**20).tobytes())
        raise ValueError(
            f"empty, damaged or not a .npy file of numbers ({error}). "
            f"Give vectors as {', '.join(VECTOR_SUFFIXES)} or Parquet."
        ) from error
    if vectors.dtype.kind not in "biuf":
        raise ValueError(f"expected real numbers, found {vectors.dtype.name}. Save them as floats.")
    if vectors.ndim not in (1, 2):
        raise ValueError(
            f"expected one vector per row, found shape {vectors.shape}. "
            "Reshape it to (rows, features), for example with x.reshape(len(x), -1)."
        )
    if vectors.size == 0:
        raise ValueError(f"the array is empty (shape {vectors.shape}). Save at least one vector.")
    return vectors.reshape(len(vectors), -1)


def write_vectors(
    path: str | os.PathLike[str],
    blocks: Iterable[np.ndarray],
    shape: tuple[int, int],
    dtype: DTypeLike,
) -> None:
    """Write blocks of rows, of this `shape` in all, as `.npy` of `dtype` or `.fvecs` of float32."""
    suffix = Path(path).suffix.lower()
    if suffix not in (".npy", ".fvecs"):
        raise ValueError(f"Cannot write vectors to {path}: give a name ending in .npy or .fvecs.")
    with atomic_write(path) as file:
        if suffix == ".npy":
            header = {"descr": np.dtype(dtype).str, "fortran_order": False, "shape": shape}
            np.lib.format.write_array_header_1_0(file, header)
        for block in blocks:
            if suffix == ".npy":
                file.write(np.asarray(block, dtype).tobytes())
            else:  # each record starts with its length
                file.write(np.insert(block.astype("<f4").view("<i4"), 0, shape[1], 1).tobytes())
