"""A file of compressed vectors, which holds its own codec.

Its content is the codec's parameters, the codes, a JSON description, and that description's length
in four bytes. The description comes last because the error is known only then.
"""

import json
import os
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
from jaxtyping import ArrayLike, Float

from .. import io
from .._core.data import Dataset, Frame, blocks
from .cascade import Cascade, host_rows
from .codes import Codes
from .multisets import Multisets

_BLOCK_ELEMENTS = 2**22


class Compressed(NamedTuple):
    """What a file holds.

    Attributes:
        cascade: The codec.
        codes: The codes, as a memory map.
        error: The mean squared distance from a vector to its decoded form.
        variance: The mean squared distance from a vector to the codec's origin, for comparison.
        names: The features' names, if the codec was fitted with any.
    """

    cascade: Cascade
    codes: Codes
    error: float
    variance: float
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
    check_name(path)
    rows = host_rows(x)

    def pieces() -> Iterator[bytes]:
        yield cascade.parameters()
        error = variance = 0.0
        for where in _blocks(*rows.shape):
            block = rows[where].astype(np.float64)
            codes = cascade.encode(Dataset.trusted(block), beam)
            yield codes.tobytes()
            error += np.sum((block - cascade.decode(codes)) ** 2)
            variance += np.sum((block - cascade.frame.origin.value) ** 2)
            if progress is not None:
                progress(done := where.start + len(block), len(rows), error / done)
        layout = {"features": cascade.n_features, "stages": cascade.stages, "dtype": cascade.dtype}
        figures = {"error": error / len(rows), "variance": variance / len(rows)}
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
    about = json.loads(content[end:-4].tobytes())
    d, stages = about["features"], tuple(Multisets(*stage) for stage in about["stages"])
    last_codes = np.cumsum([stage.n_codes for stage in stages])
    frame, codebooks, packed = np.split(
        content[:end], np.cumsum([8 * d + 8, 4 * d * last_codes[-1]])
    )
    frame, codebooks = np.array(frame).view("<f8"), np.array(codebooks).view("<f4").reshape(-1, d)
    cascade = Cascade(
        Frame(frame[:-1], frame[-1]),
        stages,
        tuple(np.split(codebooks, last_codes[:-1])),
        about["dtype"],
    )
    codes = Codes(packed.reshape(-1, cascade.n_bytes), cascade.fingerprint)
    return Compressed(cascade, codes, about["error"], about["variance"], about["names"])


def _blocks(n_rows: int, n_features: int) -> Iterator[slice]:
    """A power of two long, so that no chunk within a block is padded."""
    return blocks(n_rows, 1 << max(9, (_BLOCK_ELEMENTS // n_features).bit_length()))
