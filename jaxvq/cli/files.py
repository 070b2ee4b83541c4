"""What the commands read, and where they may write."""

import tempfile
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from .. import io
from ..estimators.base import AbstractEstimator
from ..tables.pipelines import blocks
from .terminal import working

_FORMATS = {
    ".csv",
    ".tsv",
    ".xlsx",
    ".xls",
    ".parquet",
    ".npz",
    ".cod",
    ".wts",
    *io.VECTOR_SUFFIXES,
}


class Data(NamedTuple):
    """Rows to work on, and the table that they came from if they did."""

    name: str
    x: np.ndarray
    table: io.Table | None = None

    @property
    def features(self) -> list[str]:
        if self.table is None:
            return io.default_names(self.x.shape[1])
        return list(self.table.numbers)

    @property
    def summary(self) -> dict[str, Any]:
        """What --json says was read."""
        left_out, skipped = (self.table.left_out, self.table.skipped) if self.table else ({}, {})
        return {
            "rows": len(self.x),
            "features": self.features,
            "left_out": left_out,
            "rows_left_out": {row + 1: why for row, why in skipped.items()},
        }


def is_table(name: str) -> bool:
    return name != "digits" and Path(name).suffix.lower() not in io.VECTOR_SUFFIXES


def read(name: str, **options: Any) -> Data:
    """A table, read with the `read_table` options that are not None, or vectors."""
    given = {option: value for option, value in options.items() if value is not None}
    if is_table(name):
        with working("Reading"):
            table = io.read_table(name, **given)
        for block, parts in table.blocks.items():
            if 0 < (n_used := len(set(parts) & set(table.numbers))) < len(parts):
                raise ValueError(
                    f"{name}: column {block!r} has lists of {len(parts)} numbers, but {n_used} are "
                    "wanted. Such a column is used whole, and a model takes lists of one length."
                )
        return Data(name, table.numbers.to_numpy(), table)
    if given.keys() & {"ignore", "label", "columns", "keep_columns"}:
        raise ValueError(f"{name} has no column names, so no column can be named. Give a table.")
    if given.get("skip_rows"):
        raise ValueError(f"{name} holds vectors, and --skip-row takes the rows of a table.")
    if name != "digits":
        return Data(name, io.read_vectors(name))
    from sklearn.datasets import load_digits

    return Data(name, np.asarray(load_digits(return_X_y=True)[0]))


def first_gap(vectors: np.ndarray) -> str | None:
    """Where the first missing or infinite value is."""
    start = 0
    for block in blocks(vectors):
        if (is_gap := ~np.isfinite(block)).any():
            row, j = divmod(int(is_gap.argmax()), block.shape[1])
            return f"row {start + row + 1}, column {j + 1}"
        start += len(block)
    return None


def admit_gaps(estimator: AbstractEstimator, data: Data) -> None:
    """Let the estimator work round a table's gaps, or say where the first is if it cannot.

    A row without any value is no obstacle, since it is neither trained on nor given a code.
    """
    if data.table is None:
        return
    if "allow_missing" in estimator.get_params():
        estimator.set_params(allow_missing=True)
    elif gap := data.table.first_gap(data.features, empty_rows=False):
        raise ValueError(
            f"{data.name}: {gap}: the value is missing, and {type(estimator).__name__} takes no "
            "gaps. Fill it in, or fit with --method som or --method kmeans, which do."
        )


def check_suffix(output: Path | None, holds: str, *fitting: str) -> None:
    """Refuse a name that promises another format."""
    if output is not None and output.suffix.lower() in _FORMATS - set(fitting):
        raise ValueError(f"{output} would hold {holds}. End its name in {fitting[0]}.")


def check_output(output: Path | None, *inputs: str | Path) -> None:
    """Refuse, before any work, an output that cannot be written or would replace an input."""
    if output is None:
        return
    folder = output.resolve().parent
    if (output.exists() and not output.is_file()) or not folder.is_dir():
        raise ValueError(f"Cannot write {output}: give a file name in a folder that exists.")
    try:
        with tempfile.TemporaryFile(dir=folder, buffering=0) as trial:
            trial.write(b"\0")
    except OSError as error:
        raise ValueError(
            f"Cannot write {output}: {error.strerror}. Choose another folder."
        ) from error
    for path in map(Path, inputs):
        if output.exists() and path.exists() and output.samefile(path):
            raise ValueError(f"The output {output} would overwrite an input. Choose another name.")
