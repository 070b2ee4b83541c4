"""`jaxvq export`."""

from pathlib import Path

from ..io import MAP_SUFFIXES
from ..tables.exchange import export
from ..tables.pipelines import estimator_of, is_standardised
from .applying import load_fitted
from .notes import describe_escapes
from .terminal import note, working

_LOST = "To place rows, use the model itself."


def run(path: Path, output: Path) -> None:
    model = load_fitted(path)
    with working("Writing"):
        n_escaped = export(model, output)
    describe_escapes(n_escaped, output)
    if is_standardised(model):
        keeps = output.suffix.lower() in MAP_SUFFIXES
        note(
            "Note: the codes are in the table's own units, and the model scales the columns before "
            "it measures distances. "
            + ("Only jaxvq reads that scaling from the file's comments." if keeps else _LOST)
        )
    note(f"Wrote {len(estimator_of(model).codebook_):,} codes to {output}")
