"""Maps in the formats of other tools: SOM_PAK .cod and ESOM .wts."""

import json
import os
import re
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ._delimited import DelimitedText
from ._esom import open_esom, split_esom
from ._names import default_names
from ._reading import errors_about
from ._som_pak import find_header, open_som_pak
from ._text import read_text
from .atomic import atomic_write

MAP_SUFFIXES = (".cod", ".wts")
"""The suffixes that `write_map` takes: SOM_PAK's and ESOM's."""
_NOTED = ("lattice", "toroidal", "feature_names", "neighbourhood")
_TOPOLOGIES = {"hex": "hexa", "rect": "rect"}


class MapFile(NamedTuple):
    """A map as other tools store it. Unit (r, c) is row r * columns + c of the codebook.

    `notes` holds what the format has no place for, and is kept as JSON in comment lines.
    """

    codebook: np.ndarray
    shape: tuple[int, int]
    lattice: str = "hex"
    toroidal: bool = False
    feature_names: list[str] | None = None
    neighbourhood: str = "gaussian"
    notes: dict[str, Any] | None = None


def is_map_file(path: str | os.PathLike[str]) -> bool:
    """Whether the suffix or, since SOM_PAK has no fixed one, the header says so."""
    with open(path, "rb") as file:
        start = file.read(2**16)
    has_header = re.match(rb"(\s*#.*\n)*\s*\d+[ \t]+(hexa|rect)\s", start) is not None
    return has_header or (Path(path).suffix.lower() in MAP_SUFFIXES and not start.startswith(b"PK"))


def read_map(path: str | os.PathLike[str]) -> MapFile:
    """Read an ESOM `.wts` map, rectangular unless jaxvq noted otherwise, or any as SOM_PAK's."""
    with errors_about(path):
        text = read_text(path)
        found = _read_wts(text) if Path(path).suffix.lower() == ".wts" else _read_cod(text)
        rows, columns = found.shape
        if len(found.codebook) != rows * columns:
            raise ValueError(
                f"the header promises {rows} x {columns} units, but there are "
                f"{len(found.codebook)} vectors. Give a whole map, not data or part of one."
            )
        notes = _read_notes(text)
        own = {name: notes.pop(name) for name in _NOTED if name in notes}
        return found._replace(**own, notes=notes or None)


def write_map(path: str | os.PathLike[str], som: MapFile) -> None:
    """Write `.cod` or `.wts`, by the suffix. What the format cannot hold goes in comments."""
    suffix = Path(path).suffix.lower()
    if suffix not in MAP_SUFFIXES:
        raise ValueError(f"{path}: a map is written as .cod or .wts. Use one of those suffixes.")
    (rows, columns), dim = som.shape, som.codebook.shape[1]
    header = [f"%{rows} {columns}{' 1' * som.toroidal}", f"%{dim}"]
    if suffix == ".cod":
        neighbourhood = "bubble" if som.neighbourhood == "bubble" else "gaussian"
        header = [f"{dim} {_TOPOLOGIES[som.lattice]} {columns} {rows} {neighbourhood}"]
        if names := ["_".join(name.split()) for name in som.feature_names or ()]:
            header.append(" ".join(["#n", *names]))
    notes = {name: getattr(som, name) for name in _NOTED} | (som.notes or {})
    header += [f"# jaxvq {name} {json.dumps(value)}" for name, value in notes.items()]
    lines = (" ".join(map(repr, code)) for code in np.asarray(som.codebook, float).tolist())
    with atomic_write(path) as file:
        file.write("\n".join([*header, *lines, ""]).encode())


def _read_notes(text: bytes) -> dict[str, Any]:
    try:
        lines = re.findall(rb"^# jaxvq (\w+) (.*)", text, re.MULTILINE)
        return {name.decode(): json.loads(value) for name, value in lines}
    except json.JSONDecodeError as error:
        raise ValueError("a '# jaxvq' comment is damaged. Export the map again.") from error


def _read_cod(text: bytes) -> MapFile:
    header = find_header(text, ".cod")
    if header is None or header.shape is None:
        raise ValueError(
            "a SOM_PAK map starts with a line such as '5 hexa 12 8 bubble'. Correct the header."
        )
    source = open_som_pak(text, header)
    names = (source.header or default_names(header.dim))[: header.dim]
    return MapFile(
        _codes(source, names),
        header.shape,
        "hex" if header.topology == "hexa" else "rect",
        feature_names=None if names == default_names(header.dim) else names,
        neighbourhood="bubble" if header.neighbourhood == "bubble" else "gaussian",
    )


def _read_wts(text: bytes) -> MapFile:
    sizes = re.fullmatch(r"(\d+)\s+(\d+)(?:\s+([01]))?\n(\d+)", "\n".join(split_esom(text)[0][:2]))
    if sizes is None:
        raise ValueError("a .wts map starts with '%rows columns' and '%dim'. Correct the header.")
    rows, columns, toroidal, dim = (int(size or 0) for size in sizes.groups())
    source = open_esom(text, ".wts")
    if source.width != dim:
        raise ValueError(
            f"line {source.first_line} has {source.width} values, but the header promises {dim}. "
            "Correct one or the other."
        )
    return MapFile(_codes(source, default_names(dim)), (rows, columns), "rect", bool(toroidal))


def _codes(source: DelimitedText, names: list[str]) -> np.ndarray:
    codes = np.column_stack([column.values for column in source.parse()][: len(names)])
    if bad := np.argwhere(~np.isfinite(codes)).tolist():
        row, j = bad[0]
        place = f"{source.place(row)[0]}, column {names[j]!r}"
        raise ValueError(f"{place}: a unit's value is missing, or is not a number. Fill it in.")
    return codes
