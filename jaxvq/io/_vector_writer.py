"""Writing vector files a block at a time."""

import os
from collections.abc import Iterable
from pathlib import Path

import numpy as np
from numpy.typing import DTypeLike

from .atomic import atomic_write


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
