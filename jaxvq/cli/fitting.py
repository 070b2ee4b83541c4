"""`jaxvq fit`."""

import contextlib
import json
import math
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from rich import progress as rich
from rich.console import Console
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import StandardScaler

from ..estimators import StochasticVQ, save
from ..estimators.base import Progress
from .files import Data, blaming, note

# Each method's estimator, and the parameter that each option sets.
_METHODS: dict[str, tuple[type, dict[str, str]]] = {
    "stochastic": (
        StochasticVQ,
        {"codes": "n_codes", "events": "n_events", "encoder": "encoder", "max-iter": "max_iter"},
    ),
}


def make_estimator(method: str, options: dict[str, Any], seed: int) -> Any:
    kind, parameters = _METHODS[method]
    given = {option: value for option, value in options.items() if value is not None}
    if unused := given.keys() - parameters.keys():
        raise ValueError(f"--{min(unused)} does not apply to --method {method}.")
    return kind(random_state=seed, **{parameters[option]: value for option, value in given.items()})


def run(estimator: Any, data: Data, scale: bool, output: Path | None, as_json: bool) -> None:
    _describe(data, scale)
    model, x = estimator, data.x
    if data.table is not None:
        scaler = StandardScaler(with_mean=scale, with_std=scale)
        model, x = Pipeline([("scaler", scaler), ("quantizer", estimator)]), scaler.fit_transform(x)
    with blaming(data), warnings.catch_warnings(record=True) as caught, _progress_bar() as progress:
        estimator.fit(x, progress=progress)
    for warning in caught:
        note(f"Note: {warning.message}")
    if output is not None:
        save(model, output)
        note(f"Saved the model to {output}")
    figures = _figures(estimator)
    if as_json:
        finite = {key: value if math.isfinite(value) else None for key, _, value in figures}
        print(json.dumps({"rows": len(x), "features": data.features} | finite))
    else:
        for _, label, value in figures:
            print(f"{label:<18}{value:.6g}")


def _describe(data: Data, scale: bool) -> None:
    note(f"{data.name}: {len(data.x):,} rows, {data.x.shape[1]:,} features")
    if data.table is not None:
        note(f"Using{', standardised' if scale else ''}: {', '.join(data.features)}")
        for column, reason in data.table.left_out.items():
            note(f"Left out: {column} ({reason})")


def _figures(estimator: StochasticVQ) -> list[tuple[str, str, float]]:
    """Each figure's JSON key, label and value."""
    result = estimator.evaluation_
    return [
        ("iterations", "iterations", estimator.n_iter_),
        ("codes", "codes", len(estimator.codebook_)),
        ("codes_in_use", "codes in use", int(result.in_use.sum())),
        ("events", "events", estimator.n_events),
        ("d1", "D1", result.d1),
        ("d2", "D2", result.d2),
        ("error", "D1 + D2", result.loss),
        ("kmeans_error", "k-means (n = 1)", estimator.kmeans_loss_),
        ("bits", "bits per row", result.bits),
    ]


@contextlib.contextmanager
def _progress_bar() -> Iterator[Progress]:
    """A bar on standard error if that is a terminal; nothing in a pipe."""
    console = Console(stderr=True)
    columns = rich.SpinnerColumn(), "{task.description}", rich.BarColumn(), rich.TimeElapsedColumn()
    with rich.Progress(*columns, console=console, disable=not console.is_terminal) as bar:
        task = bar.add_task("starting", total=None)

        def show(done: int, total: int, error: float) -> None:
            bar.update(
                task, completed=done, total=total, description=f"step {done}, error {error:.5g}"
            )

        yield show
