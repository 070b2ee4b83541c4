"""How sequences enter: end to end, with a mark on the first step of each."""

from typing import Any, NamedTuple, Self

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from .._core.data import as_matrix, check_finite, padded, real_array
from .._core.ops import AnyArray, array_module, is_traced, rounded_up, to_host
from .quantizer import Quantizer

MOST_CELLS = 2**28  # steps times codes: encoding keeps a few tables of that size


class Steps(NamedTuple):
    """Rows in working units, in lanes that are encoded side by side.

    Attributes:
        x: The rows. Padding repeats a real one.
        weight: 1, or 0 for padding.
        is_first: Whether a sequence starts here. Padding does, so that it links to nothing.
    """

    x: Float[Array, "lanes steps d"]
    weight: Float[Array, "lanes steps"]
    is_first: Bool[Array, "lanes steps"]


class Sequences(NamedTuple):
    """The user's sequences, checked and joined.

    Attributes:
        rows: Every step.
        lengths: Of each sequence.
        shape: The leading axes, if they came as one array; None for a list.
    """

    rows: Float[AnyArray, "rows d"]
    lengths: Int[np.ndarray, " sequences"]
    shape: tuple[int, ...] | None = None

    @classmethod
    def of(cls, given: Any) -> Self:
        """From a list of (steps, d) arrays, one such array, or an array (sequences, steps, d)."""
        if isinstance(given, cls):
            return given
        if is_list(given):
            parts = [checked_sequence(part, number) for number, part in enumerate(given)]
            if len(widths := {part.shape[1] for part in parts}) != 1:
                found = f"they have {sorted(widths)} features" if parts else "there are none"
                raise ValueError(f"Expected sequences with the same features, but {found}.")
            rows = array_module(parts).concatenate(parts)
            return cls(rows, np.array([len(part) for part in parts]))
        whole = to_host(real_array(given))
        if whole.ndim != 3:
            return cls(rows := checked_sequence(whole, 0), np.array([len(rows)]), (len(rows),))
        count, length, d = whole.shape
        if not is_traced(whole) and not np.isfinite(whole).all():
            cls.of(list(whole))  # which names the place
        rows = as_matrix(whole.reshape(count * length, d))
        return cls(rows, np.full(count, length), (count, length))

    @property
    def is_first(self) -> Bool[np.ndarray, " rows"]:
        marks = np.zeros(len(self.rows), bool)
        marks[np.cumsum(self.lengths) - self.lengths] = True
        return marks

    def enter(self, quantizer: Quantizer) -> Steps:
        rows, count = self.rows, len(self.rows)
        self.check_size(len(quantizer.codes))
        if self.shape is not None and len(self.shape) == 2:
            size, lane = count, self.shape[1]
        else:  # one of a few sizes, so that other lengths compile nothing
            size = lane = count if is_traced(rows) else rounded_up(count, per_doubling=4)
        x = quantizer.enter(rows if size == count else padded(np.asarray(rows), size))
        weight = (np.arange(size) < count).astype(x.dtype)
        is_first = np.pad(self.is_first, (0, size - count), constant_values=True)
        return Steps(
            *(jnp.asarray(a.reshape(-1, lane, *a.shape[1:])) for a in (x, weight, is_first))
        )

    def check_size(self, n_codes: int) -> None:
        if len(self.rows) * n_codes > MOST_CELLS:
            raise ValueError(
                f"With {n_codes:,} codes, one call takes at most {MOST_CELLS // n_codes:,} steps, "
                f"and these sequences have {len(self.rows):,}. Pass fewer at a time."
            )

    def split(self, results: AnyArray) -> Any:
        """A result for each of the `Steps`, arranged as the user's sequences were."""
        results = to_host(results)
        flat = results.reshape(-1, *results.shape[2:])[: len(self.rows)]
        if self.shape is not None:
            return flat.reshape(*self.shape, *flat.shape[1:])
        return array_module(flat).split(flat, np.cumsum(self.lengths)[:-1])


def is_list(given: Any) -> bool:
    return isinstance(given, list | tuple)


def checked_sequence(given: Any, number: int) -> Float[AnyArray, "steps d"]:
    name = f"sequence {number}"
    rows = to_host(real_array(given, name))
    if rows.ndim != 2:
        raise ValueError(
            f"Expected each sequence to have shape (steps, features), but {name} has {rows.shape}. "
            "Give one feature as signal[:, None], and a list of rows as one array."
        )
    if not is_traced(as_matrix(rows, name)):
        check_finite(rows, name)
    return rows
