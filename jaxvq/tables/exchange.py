"""Codebooks to and from the files of other tools."""

import os
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.pipeline import Pipeline

from .. import io, storage
from ..estimators import SOM
from .pipelines import Model, estimator_of, feature_names, in_front, scaler_of, user_codebook
from .scaling import ColumnScaler

_MEASURES = ("mean_", "scale_", "origin_", "width_", "range_", "limits_")


def export(model: Model, path: str | os.PathLike) -> int:
    """Write a fitted model's codes in the units of its input, in the format that the suffix names.

    `.csv` and `.npy` hold any codebook, one code per row. SOM_PAK's `.cod` and ESOM's `.wts` hold
    maps, and keep the scaling and the clusters in comment lines that `jaxvq.load` reads back.

    Returns:
        The number of names in a `.csv` that gained an apostrophe, so as not to run as formulas.
    """
    suffix, codebook = Path(path).suffix.lower(), user_codebook(model)
    if suffix == ".npy":
        with io.atomic_write(path) as file:
            np.save(file, codebook)
    elif suffix == ".csv":
        return io.write_rows(
            path, codebook, _about_codes(estimator_of(model)), feature_names(model)
        )
    elif suffix in io.MAP_SUFFIXES:
        io.write_map(path, _as_map(model, path))
    else:
        raise ValueError(f"{path}: the suffix names the format. Use .cod, .wts, .csv or .npy.")
    return 0


def load(path: str | os.PathLike, like: Any = None) -> Any:
    """Read what `save` wrote, or a SOM_PAK `.cod` or ESOM `.wts` map as a fitted `SOM`.

    A map that was exported with its scaling comes back as a pipeline. Nothing in the file is run.

    Args:
        path: The file.
        like: A model built the same way, needed if the saved one holds modules of your own. Its
            structure, settings and shapes must match the file's; its values are not used.
    """
    return _load_map(path) if io.is_map_file(path) else storage.load(path, like)


def _load_map(path: str | os.PathLike) -> SOM | Pipeline:
    """A `.cod` or `.wts` file as a fitted map, behind its scaler if `export` noted one."""
    found = io.read_map(path)
    notes, names = found.notes or {}, found.feature_names
    try:
        scaler = _scaler_from(notes["scaler"], found) if "scaler" in notes else None
        clusters = np.reshape(
            notes.get("clusters", []), len(found.codebook) * ("clusters" in notes)
        )
    except (LookupError, TypeError, ValueError) as error:
        raise ValueError(
            f"{path}: the '# jaxvq' comments do not fit the map. Remove them, or export it again."
        ) from error
    codebook, names = (scaler.rescale(found.codebook), None) if scaler else (found.codebook, names)
    som = SOM.from_codebook(codebook, found.shape, found.lattice, found.toroidal, names)
    som.set_params(neighbourhood=found.neighbourhood, allow_missing=bool(scaler and scaler.gaps))
    som.set_params(metric=notes.get("metric", "euclidean"))
    if clusters.size:
        som.clusters_ = clusters
    model = in_front(scaler, som) if scaler else som
    if "reach" in notes:
        vars(model)["reach_"] = notes["reach"]
    return model


def _notes(model: Model) -> dict[str, Any]:
    notes, estimator, scaler = {}, estimator_of(model), scaler_of(model)
    if scaler is not None and scaler.method != "none":
        measures = {name: getattr(scaler, name).tolist() for name in _MEASURES}
        notes["scaler"] = scaler.get_params() | measures
    if hasattr(estimator, "clusters_"):
        notes["clusters"] = estimator.clusters_.tolist()
    if estimator.metric != "euclidean":
        notes["metric"] = estimator.metric
    if "reach_" in vars(model):
        notes["reach"] = vars(model)["reach_"]
    return notes


def _scaler_from(noted: dict[str, Any], found: io.MapFile) -> ColumnScaler:
    scaler = ColumnScaler(noted["method"], gaps=noted["gaps"])
    scaler.n_features_in_ = width = found.codebook.shape[1]
    for name in _MEASURES:
        values = np.array(noted[name], float)
        setattr(scaler, name, values.reshape((2, width) if values.ndim == 2 else width))
    if found.feature_names is not None:
        vars(scaler)["feature_names_in_"] = np.array(found.feature_names, object)
    return scaler


def _about_codes(estimator: Any) -> dict[str, np.ndarray]:
    columns = {"code": np.arange(len(estimator.codebook_))}
    if shape := _plane(estimator):
        columns["row"], columns["column"] = np.divmod(columns["code"], shape[1])
    if hasattr(estimator, "clusters_"):
        columns["cluster"] = estimator.clusters_
    return columns


def _as_map(model: Model, path: str | os.PathLike) -> io.MapFile:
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
        _notes(model),
    )


def _plane(estimator: Any) -> tuple[int, int] | None:
    """(rows, columns), if the codes fill one two-dimensional lattice."""
    shape = getattr(estimator, "shape_", getattr(estimator, "shape", None))
    if shape is None or len(shape) != 2 or np.prod(shape) != len(estimator.codebook_):
        return None
    return int(shape[0]), int(shape[1])
