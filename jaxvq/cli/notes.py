"""What the commands tell the user about their data."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from ..tables.pipelines import Model, scaler_of
from ..tables.unusual import Unusual, shifted_columns
from .files import Data
from .terminal import note

_MOST_NAMES = 40
_MOST_ROWS = 10
_GUESSES = {"row number", "code", "date", "two values"}


def describe(data: Data, can_choose: bool = True) -> None:
    """Say what was read, and if the command `can_choose` its columns, how to keep one."""
    sheet = data.table and data.table.source.sheet
    where = f"{data.name}, sheet {sheet!r}" if sheet else data.name
    note(f"{where}: {_counted(len(data.x), 'row')}, {_counted(data.x.shape[1], 'feature')}")
    if data.table is None:
        return
    # A column of lists is named once, and not by each of its entries.
    whole = {part: name for name, parts in data.table.blocks.items() for part in parts}
    note(f"Using: {_listed(list(dict.fromkeys(whole.get(name, name) for name in data.features)))}")
    if left_out := {whole.get(name, name): why for name, why in data.table.left_out.items()}:
        has_guesses = not _GUESSES.isdisjoint(left_out.values())
        cure = ". --keep-column NAME uses one after all." if can_choose and has_guesses else ""
        note(f"Left out: {', '.join(f'{name} ({why})' for name, why in left_out.items())}{cure}")
    if skipped := data.table.skipped:
        rows = _listed([f"{row + 1} ({why})" for row, why in skipped.items()])
        note(f"Rows left out: {rows}. --keep-row N uses one after all.")
    if gaps := {whole.get(name, name): n for name, n in data.table.gaps.items()}:
        note(f"Missing values: {_listed([f'{name} ({n:,})' for name, n in gaps.items()])}")
        if n_empty := np.count_nonzero(np.isnan(data.x).all(axis=1)) - len(skipped):
            note(f"Rows without any value, which get no code: {n_empty:,}")


def describe_scaling(model: Model, data: Data) -> None:
    """Say what was done to each column, and name the rows with wild values."""
    if (scaler := scaler_of(model)) is None:
        return
    names, is_log = np.array(data.features, object), scaler.width_ > 0
    if is_log.any():
        note(f"Standardised on a log scale, for a long tail: {_listed(names[is_log].tolist())}")
    if not is_log.all() and scaler.method != "none":
        note(f"Standardised: {_listed(names[~is_log].tolist())}")
    wild = zip(names, scaler.wild(data.x).T, strict=True)
    if found := [f"{name} in {_rows(np.flatnonzero(rows))}" for name, rows in wild if rows.any()]:
        fate = "set aside" if scaler.tames else "which may capture codes"
        note(f"Wild values, {fate}: {_listed(found, '; ')}")


def describe_wild_rows(rows: np.ndarray) -> None:
    if len(rows):
        note(f"Wild, and not trained on: {_rows(rows)}. --no-scale trains on every row.")


def describe_novelty(model: Model, data: Data, unusual: Unusual) -> None:
    """Say how new rows differ from those that the model was trained on."""
    scaler = scaler_of(model)
    if not hasattr(model, "reach_") and (scaler is None or np.isinf(scaler.range_).all()):
        note("Note: this model does not record what it was trained on, so odd rows go unmarked.")
    for name, (now, then) in shifted_columns(model, data.x).items():
        note(f"Warning: {name} is typically {_roughly(now)}, but was {_roughly(then)} in training.")
    if n_marked := np.count_nonzero(unusual.marked(len(data.x))):
        note(f"Warning: rows unlike those trained on: {n_marked:,} of {len(data.x):,}.")


def describe_marks(unusual: Unusual) -> None:
    if marks := [f"{reason} in {_rows(rows)}" for reason, rows in unusual.reasons().items()]:
        note(f"Marked in the column 'unusual': {_listed(marks, '; ')}")


def describe_escapes(n_cells: int, path: Path) -> None:
    if n_cells:
        note(
            f"Note: {_counted(n_cells, 'cell')} in {path} gained a leading apostrophe, so that a "
            "spreadsheet does not run a formula."
        )


def _rows(rows: np.ndarray) -> str:
    numbers = ", ".join(str(row + 1) for row in rows[:_MOST_ROWS])
    if len(rows) > _MOST_ROWS:
        return f"{len(rows):,} rows ({numbers}, ...)"
    return f"row{'s' * (len(rows) > 1)} {numbers}"


def _roughly(value: float) -> str:
    return f"{value:,.0f}" if 100 <= abs(value) < 1e15 else f"{value:.3g}"


def _counted(n: int, noun: str) -> str:
    return f"{n:,} {noun}{'' if n == 1 else 's'}"


def _listed(items: Sequence[str], separator: str = ", ") -> str:
    more = f" and {len(items) - _MOST_NAMES:,} more" if len(items) > _MOST_NAMES else ""
    return separator.join(items[:_MOST_NAMES]) + more
