"""Which rows are unlike those that a model was trained on."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from .pipelines import Assignment, Model, column_names, scaler_of

_BEYOND = 1.5  # Fresh rows of the same kind pass the farthest training row, but not by this much.
_FEWEST_FOR_A_SHIFT = 20


class Unusual(NamedTuple):
    """What is unusual about the rows.

    Attributes:
        high, low: For each column that has any, the rows whose value is wild or well outside
            the range that was trained on.
        far: The other rows that lie farther from their code than the model's `reach_`.
        sparse: The rows with at most half of their values.
    """

    high: dict[str, Int[np.ndarray, " _"]]
    low: dict[str, Int[np.ndarray, " _"]]
    far: Int[np.ndarray, " _"]
    sparse: Int[np.ndarray, " _"]

    def reasons(self) -> dict[str, Int[np.ndarray, " _"]]:
        """Each reason that applies to some row, in words, and those rows."""
        reasons = {f"{name} too high": rows for name, rows in self.high.items()}
        reasons |= {f"{name} too low": rows for name, rows in self.low.items()}
        reasons |= {"far from every code": self.far, "few values": self.sparse}
        return {reason: rows for reason, rows in reasons.items() if len(rows)}

    def marked(self, n_rows: int) -> Bool[np.ndarray, " rows"]:
        """Whether each row is unusual in any way."""
        marked = np.zeros(n_rows, bool)
        for rows in self.reasons().values():
            marked[rows] = True
        return marked


def find_unusual(model: Model, x: Float[np.ndarray, "rows d"], assignment: Assignment) -> Unusual:
    code, distance = assignment
    high, low, is_far = {}, {}, distance > getattr(model, "reach_", np.inf)
    if (scaler := scaler_of(model)) is not None:
        for name, column, least, most in zip(
            column_names(model), x.T, *scaler.bounds(), strict=True
        ):
            for found, is_outside in ((high, column > most), (low, column < least)):
                if is_outside.any():
                    found[name] = np.flatnonzero(is_outside)
                    is_far &= ~is_outside
    sparse = np.flatnonzero(np.isnan(distance) & (code >= 0))
    return Unusual(high, low, np.flatnonzero(is_far), sparse)


def note_reach(model: Model, x: Float[np.ndarray, "rows d"], assignment: Assignment) -> None:
    """Store as `reach_` how far from its code a row like these training rows may lie."""
    vars(model).pop("reach_", None)
    distance = assignment.distance[~find_unusual(model, x, assignment).marked(len(x))]
    # If every row lies exactly on its code, the rows give no distance to compare with.
    if (farthest := np.nanmax(distance, initial=0)) > 0:
        vars(model)["reach_"] = _BEYOND * float(farthest)


def shifted_columns(model: Model, x: Float[np.ndarray, "rows d"]) -> dict[str, tuple[float, float]]:
    """The median now and the centre in training, where they are a standard deviation apart."""
    scaler = scaler_of(model)
    if scaler is None or scaler.method == "none":
        return {}
    present = (column[~np.isnan(column)] for column in x.T)
    medians = np.array(
        [[np.median(v) if len(v) >= _FEWEST_FOR_A_SHIFT else np.nan for v in present]]
    )
    centres = scaler.inverse_transform(np.zeros_like(medians))
    columns = zip(
        column_names(model), medians[0], centres[0], scaler.rescale(medians)[0], strict=True
    )
    return {name: (now, then) for name, now, then, shift in columns if abs(shift) > 1.1}
