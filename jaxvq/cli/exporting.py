"""`jaxvq export`."""

from pathlib import Path

from ..estimators.exchange import export
from ..estimators.pipelines import estimator_of, is_standardised
from .applying import load_fitted
from .terminal import note, working


def run(path: Path, output: Path) -> None:
    model = load_fitted(path)
    with working("Writing"):
        export(model, output)
    if is_standardised(model):
        note(
            "Note: the codes are in the table's own units. The model standardises the columns "
            "before it measures distances and this file cannot, so nearest codes may differ."
        )
    note(f"Wrote {len(estimator_of(model).codebook_):,} codes to {output}")
