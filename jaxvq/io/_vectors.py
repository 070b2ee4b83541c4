"""Reading vectors from a NumPy file."""

import os
from tokenize import TokenError

import numpy as np


def read_vectors(path: str | os.PathLike[str]) -> np.ndarray:
    """Map a `.npy` file into memory as a read-only (N, d) array. A 1-D array is one column."""
    try:
        vectors = np.lib.format.open_memmap(path, mode="r")
    except (ValueError, SyntaxError, TokenError) as error:
        raise ValueError(
            f"{path}: empty, damaged or not a .npy file of numbers ({error}). "
            "Save a numeric array again with numpy.save."
        ) from error
    if vectors.dtype.kind not in "biuf":
        raise ValueError(
            f"{path}: expected real numbers, found {vectors.dtype.name}. "
            "Save an array of floats or integers."
        )
    if vectors.ndim not in (1, 2):
        raise ValueError(
            f"{path}: expected one vector per row, found shape {vectors.shape}. "
            "Reshape it to (rows, features), for example with x.reshape(len(x), -1)."
        )
    if vectors.size == 0:
        raise ValueError(
            f"{path}: the array is empty (shape {vectors.shape}). Save at least one vector."
        )
    return vectors.reshape(len(vectors), -1)
