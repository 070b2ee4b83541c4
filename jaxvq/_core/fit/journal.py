"""What the training loops write down, so that a fit which was stopped can go on.

Each loop has a name, and an identity: a digest of whatever fixes its course. Run again, it takes up
the entry with that identity, and skips what the entry says is done. If it finds none, it starts
afresh, unless the file is plainly another fit's: an entry of its name waits, or none was taken up.
So a recipe may change between releases, if each loop whose course changes takes a new name.
"""

import contextlib
import contextvars
import dataclasses
import itertools
import time
import warnings
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import PyTree

from ..ops import split


class Entry(NamedTuple):
    """A loop's state after `runs` runs. `history` holds each run's figures, and may go further.

    An entry with no identity serves the first loop of its name whose state has these shapes. One
    that `is_migrated` was written by an earlier release.
    """

    name: str
    identity: np.ndarray | None
    state: list[Any]
    history: list[np.ndarray]
    runs: int
    converged: bool = False
    is_migrated: bool = False

    def fits(self, other: "Entry") -> bool:
        shapes = [[array.shape for array in entry.state] for entry in (self, other)]
        return self.name == other.name and shapes[0] == shapes[1]


@dataclasses.dataclass
class Journal:
    """The entries, and what stores them, at most once in `every` seconds.

    Attributes:
        waiting: The saved entries that no loop has taken up yet.
        identities: From a loop's name and what fixes its course, the digests that it may have been
            saved under. The first is today's.
        opened: The entries of the loops that have begun.
    """

    name: str
    waiting: list[Entry]
    store: Callable[[list[Entry]], None]
    every: float
    identities: Callable[[str, Any], list[np.ndarray]]
    opened: list[Entry] = dataclasses.field(default_factory=list)
    stored_at: float = dataclasses.field(default_factory=time.monotonic)

    @property
    def entries(self) -> list[Entry]:
        return self.opened + self.waiting

    def open(self, name: str, course: Any, state: list[Any]) -> Entry:
        """The entry to go on from, which is now the last of `opened`."""
        known = self.identities(name, course)
        entry = Entry(name, known[0], state, [], 0)

        def is_own(saved: Entry) -> bool:
            if saved.identity is None:
                return saved.fits(entry)
            return any(np.array_equal(saved.identity, digest) for digest in known)

        def is_rival(saved: Entry) -> bool:
            return saved.identity is not None and (saved.name == name or not self.opened)

        def is_likely_own(saved: Entry) -> bool:
            """An earlier release may have rounded the start differently, which changes a digest."""
            return saved.is_migrated and bool(saved.history) and saved.fits(entry)

        own = [place for place, saved in enumerate(self.waiting) if is_own(saved)]
        likely = [place for place, saved in enumerate(self.waiting) if is_likely_own(saved)]
        if own or likely:
            if not own:
                warn_of_unconfirmed_rows(self.name)
            saved = self.waiting.pop((own or likely)[0])
            entry = saved._replace(name=name, identity=known[0], is_migrated=False)
        elif any(map(is_rival, self.waiting)):
            raise ValueError(
                f"{self.name} belongs to a fit with other rows, settings or seed. Repeat that "
                "fit's call to resume it, or delete the file to start afresh."
            )
        self.opened.append(entry)
        return entry


ACTIVE: contextvars.ContextVar[Journal | None] = contextvars.ContextVar("journal", default=None)


@contextlib.contextmanager
def unrecorded() -> Iterator[None]:
    """For short loops that are not worth saving. A resumed fit runs them again."""
    token = ACTIVE.set(None)
    try:
        yield
    finally:
        ACTIVE.reset(token)


def remembered(name: str, value: Any, course: Callable[[], Any]) -> Any:
    """The value, or the one that was saved in its place."""
    return Loop(name, value, course).state


def awaits(name: str) -> bool:
    """Whether the checkpoint holds an entry of this name that no loop has taken up."""
    journal = ACTIVE.get()
    return journal is not None and any(entry.name == name for entry in journal.waiting)


def inherited(name: str, like: np.ndarray) -> np.ndarray | None:
    """For a recipe that began with loops of this name in an earlier release: the state that the
    last of them reached, if they come next in the checkpoint."""
    if (journal := ACTIVE.get()) is None:
        return None
    wanted = Entry(name, None, [like], [], 0)
    found = list(itertools.takewhile(lambda e: e.is_migrated and e.fits(wanted), journal.waiting))
    if not found:
        return None
    if found[-1].identity is not None:  # those without one were warned of when the file was read
        warn_of_unconfirmed_rows(journal.name)
    del journal.waiting[: len(found)]
    journal.opened.append(found[-1])
    return found[-1].state[0]


def warn_of_unconfirmed_rows(path: object) -> None:
    warnings.warn(
        f"{path} comes from an earlier release, so jaxvq cannot confirm that it belongs to "
        "these rows. If they have changed since, delete it and start afresh.",
        stacklevel=5,
    )


class Loop:
    """One loop's progress. `course` gives whatever fixes it.

    Attributes:
        state: The pytree to go on from.
        history: For each run, a line of figures for each of its steps.
        done: The number of those steps.
    """

    def __init__(self, name: str, state: PyTree, course: Callable[[], Any]):
        self.state, self.history, self.done, self.converged = state, [], 0, False
        self._journal = ACTIVE.get()
        if self._journal is None:
            return
        arrays, skeleton = split(state)
        self._place, saved = len(self._journal.opened), self._journal.open(name, course(), arrays)
        restored = (a.astype(like.dtype) for a, like in zip(saved.state, arrays, strict=True))
        self.state, self.history = skeleton.fill(restored), saved.history
        self.done, self.converged = sum(map(len, saved.history)), saved.converged

    def keep(self, state: PyTree, figures: np.ndarray, converged: bool) -> None:
        """Note that one more run is done, and led to `state`."""
        self.state, self.done, self.converged = state, self.done + len(figures), converged
        self.history.append(figures)
        if (journal := self._journal) is None:
            return
        # In one move, which Ctrl-C cannot split.
        journal.opened[self._place] = journal.opened[self._place]._replace(
            state=split(state)[0], runs=len(self.history), converged=converged
        )
        if time.monotonic() - journal.stored_at >= journal.every:
            journal.store(journal.entries)
            journal.stored_at = time.monotonic()
