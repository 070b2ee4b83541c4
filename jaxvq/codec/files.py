"""A file of compressed vectors, which holds its own codec.

Its content is the codec's parameters, the codes, a JSON description, and that description's length
in four bytes. The description comes last because the error is known only then.
"""

import json
import os
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

import numpy as np
from jaxtyping import ArrayLike, Float

from .. import io
from .._core.data import Dataset, Frame, blocks
from .cascade import Cascade
from .codes import Codes
from .multisets import Multisets
from .trellis import Trellis

_BLOCK_ELEMENTS = 2**22


class Compressed(NamedTuple):
    """What a file holds.

    Attributes:
        cascade: The codec.
        codes: The codes, as a memory map.
        error: The mean squared distance from a vector to its decoded form; None if the file was
            written from codes.
        variance: The mean squared distance from a vector to the codec's origin, or likewise None.
        names: The features' names, if the codec was fitted with any.
    """

    cascade: Cascade
    codes: Codes
    error: float | None
    variance: float | None
    names: list[str] | None

    def write_vectors(self, path: str | os.PathLike) -> None:
        """Decode the vectors into a `.npy` or `.fvecs` file, a block at a time."""
        shape = len(self.codes), self.cascade.n_features
        vectors = (self.cascade.decode(self.codes[where]) for where in _blocks(*shape))
        io.write_vectors(path, vectors, shape, self.cascade.dtype)


def write_compressed(
    path: str | os.PathLike,
    cascade: Cascade,
    x: Float[ArrayLike, "rows d"] | Dataset,
    beam: int | None = None,
    progress: Callable[[int, int, float], None] | None = None,
    names: list[str] | None = None,
) -> None:
    """Encode the rows into a file, a block at a time."""
    rows, figures = cascade.rows(x), {"error": 0.0, "variance": 0.0}

    def encoded() -> Iterator[np.ndarray]:
        for where in _blocks(*rows.shape):
            codes = cascade.encode(Dataset.trusted(rows[where]), beam)
            yield codes
            block = cascade.on_surface(rows[where])
            figures["error"] += np.sum((block - cascade.decode(codes)) ** 2) / len(rows)
            figures["variance"] += np.sum((block - cascade.frame.origin.value) ** 2) / len(rows)
            if progress is not None:
                progress(where.stop, len(rows), figures["error"] * len(rows) / where.stop)

    _write(path, cascade, encoded(), figures, names)


def write_codes(
    path: str | os.PathLike, cascade: Cascade, codes: ArrayLike, names: list[str] | None = None
) -> None:
    """Write the same file from rows that are already encoded. It cannot state their error."""
    packed = cascade.checked(codes)
    parts = (packed[where] for where in _blocks(*packed.shape))
    _write(path, cascade, parts, {"error": None, "variance": None}, names)


def _write(
    path: str | os.PathLike,
    cascade: Cascade,
    parts: Iterable[np.ndarray],
    figures: dict,
    names: list[str] | None,
) -> None:
    """`parts` may update `figures` as it goes, since they are written after the last part."""
    check_name(path)
    trellis = cascade.trellis
    layout = {
        "features": cascade.n_features,
        "stages": cascade.stages,
        "trellis": trellis and {"rates": trellis.rates, "gains": len(trellis.gains)},
        "metric": cascade.metric,
        "beam": cascade.beam,
        "length_bytes": cascade.length_bytes,
        "dtype": cascade.dtype,
    }

    def pieces() -> Iterator[bytes]:
        yield cascade.parameters()
        yield from (codes.tobytes() for codes in parts)
        description = json.dumps(layout | figures | {"names": names}).encode()
        yield description + len(description).to_bytes(4, "little")

    io.write_sealed(path, pieces())


def check_name(path: str | os.PathLike) -> None:
    """Refuse a name that may be that of the vectors themselves, or promises another format."""
    suffix = os.path.splitext(path)[1].lower()
    if suffix in (*io.VECTOR_SUFFIXES, ".npz", ".csv", ".tsv", ".xlsx", ".parquet"):
        raise ValueError(f"{path} would not be a {suffix} file. End its name in .jvq.")


def read_compressed(path: str | os.PathLike) -> Compressed:
    """Check the whole file, and open it. The codes stay on disk."""
    content = io.read_sealed(path)
    end = len(content) - 4 - int.from_bytes(content[-4:].tobytes(), "little")
    # Files of formats 1 and 2 lack some of these keys.
    about = {"trellis": None, "metric": "euclidean", "beam": None, "length_bytes": 0}
    about |= json.loads(content[end:-4].tobytes())
    d, stages = about["features"], tuple(Multisets(*stage) for stage in about["stages"])
    packed = content[:end]

    def take(*shape: int, dtype: str = "<f4") -> np.ndarray:
        nonlocal packed
        taken, packed = np.split(packed, [np.prod(shape) * np.dtype(dtype).itemsize])
        return np.array(taken).view(dtype).reshape(shape)

    frame, trellis = take(d + 1, dtype="<f8"), None
    codebooks = tuple(take(stage.n_codes, d) for stage in stages)
    if about["trellis"] is not None:
        rates, gains = tuple(about["trellis"]["rates"]), about["trellis"]["gains"]
        levels = sum(2 << rate for rate in rates)
        trellis = Trellis(rates, take(len(rates), d), take(len(rates)), take(levels), take(gains))
    settings = about["dtype"], trellis, about["metric"], about["beam"], about["length_bytes"]
    cascade = Cascade(Frame(frame[:-1], frame[-1]), stages, codebooks, *settings)
    codes = Codes(packed.reshape(-1, cascade.n_bytes), cascade.fingerprint)
    return Compressed(cascade, codes, about["error"], about["variance"], about["names"])


def _blocks(n_rows: int, n_features: int) -> Iterator[slice]:
    """A power of two long, so that no chunk within a block is padded."""
    return blocks(n_rows, 1 << max(9, (_BLOCK_ELEMENTS // n_features).bit_length()))
