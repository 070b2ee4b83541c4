"""What the training loops write down, so that a fit which was stopped can go on.

A fit is a fixed sequence of loops. Run again under the same journal, each loop finds its own entry
by its place in that sequence, and skips what the entry says is done.
"""

import contextlib
import contextvars
import dataclasses
import itertools
import time
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from ..data import fingerprint
from ..ops import split


class Entry(NamedTuple):
    """A loop's state after `runs` runs. `history` holds each run's figures, and may go further.

    An entry is not `verifiable` if it comes from a format whose identities cannot be recomputed.
    """

    identity: np.ndarray
    state: list[Any]
    history: list[np.ndarray]
    runs: int
    converged: bool = False
    verifiable: bool = True

    @property
    def shapes(self) -> list[tuple[int, ...]]:
        return [a.shape for a in self.state]


@dataclasses.dataclass
class Journal:
    """The entries, and what stores them, at most once in `every` seconds."""

    name: str
    entries: list[Entry]
    store: Callable[[list[Entry]], None]
    every: float
    opened: int = 0
    stored_at: float = dataclasses.field(default_factory=time.monotonic)

    def open(self, fresh: Entry) -> tuple[int, Entry]:
        """The next loop's place, and the entry to go on from."""
        place, entries = self.opened, self.entries
        self.opened += 1

        def is_other_kind() -> bool:
            saved = entries[place : place + 1]
            return any(not e.verifiable and e.shapes != fresh.shapes for e in saved)

        # Such entries go by their shapes, and their fit may have made more trials or fewer.
        while (
            is_other_kind()
            and fresh.state
            and place
            and entries[place].shapes == entries[place - 1].shapes
        ):
            del entries[place]
        if place == len(entries) or is_other_kind():
            entries.insert(place, fresh)
        saved = entries[place]
        if saved.verifiable and not np.array_equal(saved.identity, fresh.identity):
            raise self.refusal()
        return place, saved

    def refusal(self) -> ValueError:
        return ValueError(
            f"{self.name} belongs to a fit with other rows, settings or seed. Repeat that fit's "
            "call to resume it, or delete the file to start afresh."
        )


ACTIVE: contextvars.ContextVar[Journal | None] = contextvars.ContextVar("journal", default=None)


@contextlib.contextmanager
def unrecorded() -> Iterator[None]:
    """For short loops whose states are thrown away. A resumed fit runs them again."""
    token = ACTIVE.set(None)
    try:
        yield
    finally:
        ACTIVE.reset(token)


def pass_over_migrated(is_it: Callable[[Entry], bool]) -> None:
    """Forget the next such loop from an earlier format, which today's fit cannot go on from."""
    if (journal := ACTIVE.get()) is None:
        return
    waiting = itertools.takewhile(lambda e: not e.verifiable, journal.entries[journal.opened :])
    count = next((place + 1 for place, entry in enumerate(waiting) if is_it(entry)), 0)
    del journal.entries[journal.opened : journal.opened + count]


def skip_to_last_migrated() -> bool:
    """Whether like loops from an earlier format come next. All but the last are then forgotten."""
    if (journal := ACTIVE.get()) is None:
        return False
    waiting = journal.entries[journal.opened :]
    alike = list(
        itertools.takewhile(lambda e: not e.verifiable and e.shapes == waiting[0].shapes, waiting)
    )
    del journal.entries[journal.opened : journal.opened + len(alike[:-1])]
    return bool(alike)


class Loop:
    """One loop's progress. `identity` gives whatever fixes its course.

    Attributes:
        state: The pytree to go on from.
        history: For each run, a line of figures for each of its steps.
        done: The number of those steps.
        saved: The entry that it went on from, under a journal.
    """

    def __init__(self, state: Any, identity: Callable[[], Any]):
        self.state, self.history, self.done, self.converged = state, [], 0, False
        self._journal, self.saved = ACTIVE.get(), None
        if self._journal is None:
            return
        arrays, skeleton = split(state)
        self._identity = fingerprint(identity())
        self._place, self.saved = self._journal.open(self._entry())
        restored = (a.astype(like.dtype) for a, like in zip(self.saved.state, arrays, strict=True))
        self.state, self.history = skeleton.fill(restored), self.saved.history
        self.done, self.converged = sum(map(len, self.saved.history)), self.saved.converged

    def keep(self, state: Any, figures: np.ndarray, converged: bool) -> None:
        """Note that one more run is done, and led to `state`."""
        self.state, self.done, self.converged = state, self.done + len(figures), converged
        self.history.append(figures)
        if (journal := self._journal) is None:
            return
        journal.entries[self._place] = self._entry()  # in one move, which Ctrl-C cannot split
        if time.monotonic() - journal.stored_at >= journal.every:
            journal.store(journal.entries)
            journal.stored_at = time.monotonic()

    def _entry(self) -> Entry:
        arrays = split(self.state)[0]
        return Entry(self._identity, arrays, self.history, len(self.history), self.converged)
