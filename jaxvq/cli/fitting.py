"""`jaxvq fit`."""

from pathlib import Path
from typing import Any

from sklearn.pipeline import Pipeline
from sklearn.preprocessing import StandardScaler

from ..estimators import save
from .files import Data, blaming
from .methods import figures
from .terminal import note, show, working


def run(estimator: Any, data: Data, scale: bool, output: Path | None, as_json: bool) -> None:
    _describe(data, scale)
    model, x = estimator, data.x
    if data.table is not None:
        scaler = StandardScaler(with_mean=scale, with_std=scale)
        model, x = Pipeline([("scaler", scaler), ("quantizer", estimator)]), scaler.fit_transform(x)
    with blaming(data), working("Fitting") as progress:
        estimator.fit(x, progress=progress)
    if output is not None:
        save(model, output)
        note(f"Saved the model to {output}")
    show(figures(estimator, x, None), {"rows": len(x), "features": data.features}, as_json)


def _describe(data: Data, scale: bool) -> None:
    note(f"{data.name}: {len(data.x):,} rows, {data.x.shape[1]:,} features")
    if data.table is not None:
        note(f"Using{', standardised' if scale else ''}: {', '.join(data.features)}")
        for column, reason in data.table.left_out.items():
            note(f"Left out: {column} ({reason})")
