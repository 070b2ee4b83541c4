"""What the training loops write down, so that a fit which was stopped can go on.

A fit is a fixed sequence of loops. Run again under the same journal, each loop finds its own entry
by its place in that sequence, and skips what the entry says is done.
"""

import contextvars
import dataclasses
import time
from collections.abc import Callable
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from .devices import fingerprint


class Entry(NamedTuple):
    """A loop's state after `done` steps. `history` may have run on past that."""

    identity: np.ndarray
    state: list[Any]
    history: list[Any]
    done: int


@dataclasses.dataclass
class Journal:
    """The entries, and what stores them, at most once in `every` seconds."""

    name: str
    entries: list[Entry]
    store: Callable[[list[Entry]], None]
    every: float
    opened: int = 0
    stored_at: float = dataclasses.field(default_factory=time.monotonic)


ACTIVE: contextvars.ContextVar[Journal | None] = contextvars.ContextVar("journal", default=None)


class Loop:
    """One loop's progress. `identity` gives whatever, beside the first state, fixes its course.

    Attributes:
        state: The pytree to go on from.
        history: One array for each step done.
    """

    def __init__(self, state: Any, identity: Callable[[], Any]):
        self.state, self.history, self._journal = state, [], ACTIVE.get()
        if (journal := self._journal) is None:
            return
        self._place, self._identity = journal.opened, fingerprint(identity())
        journal.opened += 1
        if self._place == len(journal.entries):
            journal.entries.append(self._entry())
            return
        entry = journal.entries[self._place]
        if not np.array_equal(entry.identity, self._identity):
            raise ValueError(
                f"{journal.name} belongs to a fit with other rows, settings or seed. Repeat that "
                "fit's call to resume it, or delete the file to start afresh."
            )
        arrays, rest = eqx.partition(state, eqx.is_array)
        fresh, structure = jax.tree.flatten(arrays)
        restored = [
            jnp.asarray(leaf) if isinstance(like, jax.Array) else leaf
            for leaf, like in zip(entry.state, fresh, strict=True)
        ]
        self.state, self.history = eqx.combine(structure.unflatten(restored), rest), entry.history

    def keep(self, state: Any, record: Any = ()) -> None:
        """Note that one more step is done, and led to `state`."""
        self.state = state
        self.history.append(record)
        if (journal := self._journal) is None:
            return
        journal.entries[self._place] = self._entry()  # in one move, which Ctrl-C cannot split
        if time.monotonic() - journal.stored_at >= journal.every:
            journal.store(journal.entries)
            journal.stored_at = time.monotonic()

    def _entry(self) -> Entry:
        arrays = jax.tree.leaves(eqx.filter(self.state, eqx.is_array))
        return Entry(self._identity, arrays, self.history, len(self.history))
