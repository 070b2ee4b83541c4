"""Codebooks to and from the files of other tools."""

import os
from pathlib import Path
from typing import Any

import numpy as np

from .. import io
from .pipelines import estimator_of, feature_names, user_codebook
from .som import SOM

__all__ = ["export"]


def export(model: Any, path: str | os.PathLike) -> None:
    """Write a fitted model's codes in the units of its input, in the format that the suffix names.

    `.csv` and `.npy` hold any codebook, one code per row. SOM_PAK's `.cod` and ESOM's `.wts` hold
    maps. None of them holds a pipeline's scaler.
    """
    suffix, codebook = Path(path).suffix.lower(), user_codebook(model)
    if suffix == ".npy":
        with io.atomic_write(path) as file:
            np.save(file, codebook)
    elif suffix == ".csv":
        io.write_rows(path, codebook, _about_codes(estimator_of(model)), feature_names(model))
    elif suffix in io.MAP_SUFFIXES:
        io.write_map(path, _as_map(model, path))
    else:
        raise ValueError(f"{path}: the suffix names the format. Use .cod, .wts, .csv or .npy.")


def load_map(path: str | os.PathLike) -> SOM:
    """A `.cod` or `.wts` file as a fitted map."""
    found = io.read_map(path)
    som = SOM.from_codebook(
        found.codebook, found.shape, found.lattice, found.toroidal, found.feature_names
    )
    return som.set_params(neighbourhood=found.neighbourhood)


def _about_codes(estimator: Any) -> dict[str, np.ndarray]:
    columns = {"code": np.arange(len(estimator.codebook_))}
    if shape := _plane(estimator):
        columns["row"], columns["column"] = np.divmod(columns["code"], shape[1])
    if hasattr(estimator, "clusters_"):
        columns["cluster"] = estimator.clusters_
    return columns


def _as_map(model: Any, path: str | os.PathLike) -> io.MapFile:
    estimator = estimator_of(model)
    if (shape := _plane(estimator)) is None:
        raise ValueError(
            f"{path}: this format holds a two-dimensional map, and a {type(estimator).__name__} "
            "is none. Export to .csv or .npy, or fit with --method som."
        )
    return io.MapFile(
        user_codebook(model),
        shape,
        getattr(estimator, "lattice", "rect"),
        bool(getattr(estimator, "toroidal", False)),
        feature_names(model),
        getattr(estimator, "neighbourhood", "gaussian"),
    )


def _plane(estimator: Any) -> tuple[int, int] | None:
    """(rows, columns), if the codes fill one two-dimensional lattice."""
    shape = getattr(estimator, "shape_", getattr(estimator, "shape", None))
    if shape is None or len(shape) != 2 or np.prod(shape) != len(estimator.codebook_):
        return None
    return int(shape[0]), int(shape[1])
