"""`jaxvq compress` and `jaxvq decompress`."""

from pathlib import Path

from .. import codec, io
from ..codec.files import check_name
from ..estimators import Codec
from .files import Data, first_gap, read
from .notes import describe
from .terminal import note, show, working


def compress(
    name: str, column: str | None, output: Path, bits: int, metric: str, seed: int, as_json: bool
) -> None:
    check_name(output)
    estimator = Codec(bits, metric=metric, random_state=seed)
    with working("Reading"):
        is_named = name == "digits"
        data = read(name, columns=column) if is_named else Data(name, io.read_vectors(name, column))
    describe(data)
    with io.errors_about(data.name):
        if gap := first_gap(data.x):
            raise ValueError(
                f"{gap}: the value is missing or infinite. Fill it in, or drop the row."
            )
        with working("Fitting") as progress:
            estimator.fit(data.x, progress=progress)
        with working("Encoding") as progress:
            estimator.write(data.x, output, progress=progress)
    note(f"Wrote {output.stat().st_size:,} bytes to {output}")
    if output.stat().st_size >= data.x.nbytes:
        note("Note: the file is no smaller than the vectors. Give more of them, or fewer --bits.")
    _report(codec.read_compressed(output), output, data.x.nbytes, as_json)


def decompress(path: Path, output: Path, as_json: bool) -> None:
    with working("Decoding"):
        stored = codec.read_compressed(path)
        stored.write_vectors(output)
    written = io.read_vectors(output)
    note(f"Wrote {output.stat().st_size:,} bytes to {output}")
    if written.dtype != stored.cascade.dtype:
        note("Note: .fvecs rounds these float64 vectors to float32, which adds to the error.")
    _report(stored, path, written.nbytes, as_json)


def _report(stored: codec.Compressed, path: Path, plain_bytes: int, as_json: bool) -> None:
    cascade, codes, error, variance, _ = stored
    size, rows = path.stat().st_size, len(codes)
    figures = [
        ("bytes", "File size, bytes", size),
        ("code_bytes", "  codes", codes.size),
        ("codebook_bytes", "  codebook and header", size - codes.size),
        ("bits_per_vector", "Bits per vector, in all", 8 * size / rows),
        ("ratio", "Times smaller", plain_bytes / size),
    ]
    if error is not None:
        figures += [
            ("error", "Mean squared distance", error),
            ("relative_error", "  share of variance", error / variance if variance else 0.0),
        ]
    features = io.default_names(cascade.n_features)
    show(figures, {"rows": rows, "features": features, "bits": 8 * cascade.n_bytes}, as_json)
