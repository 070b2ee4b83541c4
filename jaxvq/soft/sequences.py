"""How sequences enter: end to end, with a mark on the first step of each."""

from collections.abc import Iterable
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from .._core.data import (
    Dataset,
    as_matrix,
    blocks,
    check_features,
    check_finite,
    padded,
    real_array,
)
from .._core.ops import AnyArray, array_module, is_traced, is_tracing, to_host, to_jax
from .noise import group_size
from .quantizer import Quantizer
from .stage import dataset_for

_BLOCK_CELLS = 2**17
_SHORTEST_BLOCK, _LONGEST_BLOCK = 128, 4096
_STRETCH = 128  # steps in each piece of a sample


class Steps(NamedTuple):
    """A block of rows in working units, in lanes that are encoded side by side.

    The types are those inside a compiled program. Until it enters one, a block may be in NumPy.

    Attributes:
        x: The rows. Padding repeats a real one, and a missing value is 0.
        weight: 1, or 0 for padding.
        is_first: Whether a sequence starts here. Padding does, so that it links to nothing.
        is_seen: Whether the step is real and has any value.
        holes: The values that are missing; None if each step has all its values or none.
    """

    x: Float[Array, "lanes steps d"]
    weight: Float[Array, "lanes steps"]
    is_first: Bool[Array, "lanes steps"]
    is_seen: Bool[Array, "lanes steps"]
    holes: Bool[Array, "lanes steps d"] | None

    def zeros(self, width: int) -> Float[AnyArray, "lanes width"]:
        """The message of a block that is not there."""
        return np.zeros((len(self.x), width), self.x.dtype)


class Sequences(NamedTuple):
    """The user's sequences, checked and joined.

    Attributes:
        rows: Every step.
        lengths: Of each sequence.
        shape: The leading axes, if they came as one array; None for a list.
        has_gaps: Whether NaN may stand for a missing value in the rows.
        has_holes: Whether a step may lack only some of its values, which takes more work.
    """

    rows: Float[AnyArray, "rows d"]
    lengths: Int[np.ndarray, " sequences"]
    shape: tuple[int, ...] | None = None
    has_gaps: bool = False
    has_holes: bool = False

    @classmethod
    def of(cls, given: Any, allow_missing: bool = False) -> Self:
        """From a list of (steps, d) arrays, one such array, or an array (sequences, steps, d)."""
        if isinstance(given, cls):
            return given
        rows, lengths, shape = _joined(given, allow_missing)
        if not allow_missing or is_traced(rows):
            return cls(rows, lengths, shape, allow_missing, allow_missing)
        missing = np.isnan(rows).sum(axis=1)
        return cls(rows, lengths, shape, bool(missing.any()), bool(np.any(missing % rows.shape[1])))

    @property
    def is_first(self) -> Bool[np.ndarray, " rows"]:
        marks = np.zeros(len(self.rows), bool)
        marks[np.cumsum(self.lengths) - self.lengths] = True
        return marks

    def check_columns(self) -> None:
        """A fit needs some value of every feature."""
        if self.has_gaps and not is_traced(self.rows):
            if (unknown := np.flatnonzero(np.isnan(self.rows).all(axis=0))).size:
                raise ValueError(f"Column {unknown[0]} has no value to learn from. Leave it out.")

    def dataset(self, quantizer: Quantizer, other_inputs: Any) -> Dataset:
        """The rows as a training loop knows them."""
        rows = array_module(self.rows).nan_to_num(self.rows) if self.has_gaps else self.rows
        return dataset_for(quantizer, rows, other_inputs=other_inputs)

    def block_size(self, n_codes: int) -> int:
        """It depends on no length, so that a new one compiles nothing."""
        d = self.rows.shape[1]
        width = d * max(n_codes, group_size(d)) // 8 if self.has_holes else max(n_codes, d)
        fitting = _BLOCK_CELLS >> width.bit_length()
        return min(max(fitting, _SHORTEST_BLOCK), _LONGEST_BLOCK)

    def blocks(self, quantizer: Quantizer, *others: Any) -> list[Steps]:
        """The steps in blocks. Under a trace, of them or of `others`, one block has them all."""
        if is_tracing(self.rows, quantizer, others):
            return [self.enter(quantizer)]
        size, is_first = self.block_size(quantizer.outline.shape[0]), self.is_first
        return [
            self._steps(quantizer, self.rows[where], is_first[where], size, size)
            for where in blocks(len(self.rows), size)
        ]

    def enter(self, quantizer: Quantizer, size: int | None = None) -> Steps:
        """All the steps as one block: padded to `size`, or else with stacked sequences as lanes."""
        count = len(self.rows)
        lane = size or (self.shape or (count,))[-1]
        return self._steps(quantizer, self.rows, self.is_first, size or count, lane)

    def sample(self, size: int, rng: np.random.Generator) -> Self:
        """At most `size` steps, as stretches from all parts of the recordings."""
        if len(self.rows) <= size:
            return self
        edges = np.linspace(0, len(self.rows), size // _STRETCH + 1).astype(int)
        firsts = rng.integers(edges[:-1], edges[1:] - _STRETCH, endpoint=True)
        index = (firsts[:, None] + np.arange(_STRETCH)).ravel()
        is_first = self.is_first[index] | (np.diff(index, prepend=-2) != 1)
        lengths = np.diff(np.flatnonzero(is_first), append=len(index))
        return self._replace(rows=self.rows[index], lengths=lengths, shape=None)

    def gathered(self, results: Iterable[tuple[int, AnyArray]]) -> Any:
        """Results for each block, with its number, arranged as the user's sequences were."""
        flat: Any = None
        for number, result in results:
            rows = to_host(result).reshape(-1, *result.shape[2:])
            if is_traced(rows):
                flat = rows[: len(self.rows)]
                continue
            if flat is None:
                flat = np.empty((len(self.rows), *rows.shape[1:]), rows.dtype)
            place = flat[number * len(rows) :][: len(rows)]
            place[:] = rows[: len(place)]
        if self.shape is not None:
            return flat.reshape(*self.shape, *flat.shape[1:])
        return array_module(flat).split(flat, np.cumsum(self.lengths)[:-1])

    def _steps(
        self, quantizer: Quantizer, rows: AnyArray, is_first: np.ndarray, size: int, lane: int
    ) -> Steps:
        check_features(rows, quantizer.outline.shape[-1])
        count, is_real = len(rows), np.arange(size) < len(rows)
        rows = rows if size == count else padded(np.asarray(rows), size)
        x = quantizer.frame.enter(rows, quantizer.outline.dtype)
        xp, is_seen, holes = array_module(x), is_real, None
        if self.has_gaps:
            missing = xp.isnan(rows)
            x, is_seen = xp.where(missing, 0, x), is_real & ~missing.all(axis=1)
            holes = missing if self.has_holes else None
        if is_traced(rows):  # infinity becomes NaN, or an encoder that saturates would hide it
            x = jnp.where(jnp.isfinite(x), x, jnp.nan)
        is_first = np.concatenate([is_first, np.ones(size - count, bool)])
        tables = x, is_real.astype(x.dtype), is_first, is_seen, holes
        steps = Steps(*jax.tree.map(lambda a: a.reshape(-1, lane, *a.shape[1:]), tables))
        return to_jax(steps) if is_tracing(x) else steps


def delayed(table: Array, before: AnyArray) -> Array:
    """Each step's entry of the step before, in a table of lanes by steps."""
    return jnp.concatenate([before[:, None], table[:, :-1]], axis=1)


def _joined(given: Any, allow_missing: bool) -> tuple[AnyArray, np.ndarray, tuple[int, ...] | None]:
    if is_list(given):
        parts = [_checked(part, number, allow_missing) for number, part in enumerate(given)]
        if len(widths := {part.shape[1] for part in parts}) != 1:
            found = f"they have {sorted(widths)} features" if parts else "there are none"
            raise ValueError(f"Expected sequences with the same features, but {found}.")
        return array_module(parts).concatenate(parts), np.array([len(p) for p in parts]), None
    whole = to_host(real_array(given))
    if whole.ndim != 3:
        return (rows := _checked(whole, 0, allow_missing)), np.array([len(rows)]), (len(rows),)
    count, length, d = whole.shape
    if not is_traced(whole) and not np.isfinite(whole).all():
        _joined(list(whole), allow_missing)  # which names the place
    return as_matrix(whole.reshape(count * length, d)), np.full(count, length), (count, length)


def is_list(given: Any) -> bool:
    return isinstance(given, list | tuple)


def _checked(given: Any, number: int, allow_missing: bool) -> Float[AnyArray, "steps d"]:
    name = f"sequence {number}"
    rows = to_host(real_array(given, name))
    if rows.ndim != 2:
        raise ValueError(
            f"Expected each sequence to have shape (steps, features), but {name} has {rows.shape}. "
            "Give one feature as signal[:, None], and a list of rows as one array."
        )
    if not is_traced(as_matrix(rows, name)):
        try:
            check_finite(rows, name, allow_missing)
        except ValueError as error:
            cure = " Or pass allow_missing=True." * ("contains NaN" in str(error))
            raise ValueError(f"{error}{cure}") from None
    return rows
