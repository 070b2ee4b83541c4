"""What the commands read, and where they may write."""

import contextlib
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from .. import io


class Data(NamedTuple):
    """Rows to work on, and the table that they came from if they did."""

    name: str
    x: Any
    table: io.Table | None = None

    @property
    def features(self) -> list[str]:
        return [f"x{i}" for i in range(self.x.shape[1])] if self.table is None else list(self.x)


def read(name: str, ignore: Sequence[str] = (), **layout: Any) -> Data:
    if name != "digits" and Path(name).suffix.lower() not in io.VECTOR_SUFFIXES:
        table = io.read_table(name, ignore=ignore, **layout)
        return Data(name, table.numbers, table)
    if ignore:
        raise ValueError(f"{name} has no column names, so --ignore does not apply to it.")
    if name != "digits":
        return Data(name, io.read_vectors(name))
    from sklearn.datasets import load_digits

    return Data(name, np.asarray(load_digits(return_X_y=True)[0]))


def check_output(output: Path | None, *inputs: str | Path) -> None:
    """Refuse, before any work, an output that cannot be written or would replace an input."""
    if output is None:
        return
    if output.is_dir() or not output.absolute().parent.is_dir():
        raise ValueError(f"Cannot write {output}: give a file name in a folder that exists.")
    for path in map(Path, inputs):
        if output.exists() and path.exists() and output.samefile(path):
            raise ValueError(f"The output {output} would overwrite an input. Choose another name.")


@contextlib.contextmanager
def blaming(data: Data) -> Iterator[None]:
    """Put the file's name in front of an estimator's complaint."""
    try:
        yield
    except ValueError as error:
        raise ValueError(f"{data.name}: {error}") from error


def note(message: str) -> None:
    print(message, file=sys.stderr)
