"""Where the rows of gradient training's steps come from."""

import abc
import dataclasses
import math
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple, final

import numpy as np
from jaxtyping import Float

from .._core.data import Batches, Dataset, batcher, choose_many_rows, choose_rows, pooled
from .._core.fit import Partition
from .._core.ops import (
    CHUNK_ELEMENTS,
    AnyArray,
    Chunk,
    Count,
    Draws,
    rounded_up,
    take_rows,
    to_host,
)
from .stage import AbstractModel, dataset_for

REVIVAL_ROWS = 2048
_LONGEST_RUN = 250
_MOST_DENSE = 2**26  # the elements of sparse rows that one batch may make dense


class Part(NamedTuple):
    """The rows of some steps, each of which counts for `n_rows`, and any weights of drawn rows."""

    rows: Batches | Chunk
    weight: Float[AnyArray, "steps rows"] | None
    steps: int
    n_rows: int


class AbstractBatches(abc.ABC):
    """Batches in a model's working units.

    Attributes:
        dataset: The rows, or the latest of them.
        n_rows: In a batch.
        run_length: The steps between reports.
        population: The rows that there are to draw from.
        is_spent: Whether no batch is left.
        may_read_ahead: Whether a run may be queued before the last one has reported.
    """

    is_spent, may_read_ahead = False, True

    def __init__(self, dataset: Dataset, model: AbstractModel, n_rows: int, steps: int):
        self.dataset, self.model, self.n_rows = dataset, model, n_rows
        self.population: float = len(dataset)
        per_row = 8 if dataset.placement.is_resident else dataset.n_features
        longest = min(_LONGEST_RUN, max(1, CHUNK_ELEMENTS // (n_rows * per_row)), -(-steps // 4))
        # The runs should divide the steps, so that no shorter one is compiled.
        lengths = range(-(-longest // 4), longest + 1)
        self.run_length = max(lengths, key=lambda length: (steps % length == 0, length))

    @abc.abstractmethod
    def run(self, draws: Draws, done: Count, count: int) -> Iterator[Part]:
        """The next `count` batches."""

    def sample(self, draws: Draws) -> Float[AnyArray, "rows d"]:
        """Some rows to revive codes in."""
        n_rows = min(REVIVAL_ROWS, CHUNK_ELEMENTS // self.dataset.n_features)
        index = choose_rows(self.dataset, draws.fork(1), n_rows)
        return self.model.units.enter(to_host(self.dataset.take(index)))


def gives_batches(x: Any) -> bool:
    """Whether it is a list of tables, an iterator or a data loader, rather than rows."""
    if isinstance(x, list | tuple):
        return len(x) > 0 and getattr(x[0], "ndim", 0) == 2
    return isinstance(x, Iterable) and not (hasattr(x, "shape") or isinstance(x, str))


def batches_of(
    dataset: Dataset, model: AbstractModel, batch_size: int | None, steps: int
) -> AbstractBatches:
    if batch_size is None or batch_size >= len(dataset):
        return Whole(dataset, model, steps)
    return Drawn(dataset, model, batch_size, steps)


@final
class Whole(AbstractBatches):
    """All the rows at every step."""

    def __init__(self, dataset: Dataset, model: AbstractModel, steps: int):
        super().__init__(dataset, model, len(dataset), steps)
        if dataset.is_sparse and len(dataset) * dataset.n_features > _MOST_DENSE:
            raise ValueError(
                "A batch is made dense, so these sparse rows need a smaller batch_size."
            )
        chunk = pooled(dataset, model.units, len(dataset))
        is_plain = dataset.weight is None and len(chunk.x) == len(dataset)
        self._chunk = chunk._replace(weight=None) if is_plain else chunk

    def run(self, draws: Draws, done: Count, count: int) -> Iterator[Part]:
        yield Part(self._chunk, None, count, self.n_rows)


@final
class Drawn(AbstractBatches):
    """Rows drawn at random, by their weights.

    Half the draws go equally to the model's cells, since a few far rows can hold most of the loss.
    Those then weigh less, so that a batch still stands for all the rows.
    """

    def __init__(self, dataset: Dataset, model: AbstractModel, n_rows: int, steps: int):
        super().__init__(dataset, model, n_rows, steps)
        self._take, self._chances, self._boost = batcher(dataset, model.units), dataset, None
        if steps * n_rows >= 2 * len(dataset):  # or finding the cells would outlast the training
            codebook = model.frame.leave(model.codes)
            self._boost = 1 + Partition.of(dataset.detached(), codebook).rarity()
            self._chances = dataclasses.replace(dataset, weight=dataset.weights() * self._boost)

    def run(self, draws: Draws, done: Count, count: int) -> Iterator[Part]:
        if self._boost is None:
            index, weight = choose_rows(self.dataset, draws, count, self.n_rows), None
        else:
            index = choose_many_rows(self._chances, draws, count, self.n_rows)
            weight = 1 / take_rows(self._boost, index)
            weight /= weight.mean(axis=1, keepdims=True)
        yield Part(self._take(index), weight, count, self.n_rows)


@final
class Given(AbstractBatches):
    """The batches of an iterator. The first stands for them all in a checkpoint."""

    may_read_ahead = False

    def __init__(self, batches: Iterator, model: AbstractModel, steps: int):
        if (first := next(batches, None)) is None:
            raise ValueError("The iterator gave no batch. It may have been used up already.")
        self._batches, self._next, self._taken, self._steps = batches, first, 0, steps
        dataset = _checked(first, model)
        super().__init__(dataset, model, len(dataset), steps)
        self.population = math.inf

    def run(self, draws: Draws, done: Count, count: int) -> Iterator[Part]:
        while not self.is_spent and self._taken < done + count:
            if self._taken >= done:  # a resumed run passes over those that it has had
                self.dataset = _checked(self._next, self.model)
                yield Part(chunk := self._padded(self.dataset), None, 1, len(chunk.x))
            self._taken += 1
            self._next = next(self._batches, None) if self._taken < self._steps else None
            self.is_spent = self._next is None
        if self._taken <= done:
            raise ValueError(
                f"The checkpoint has had {done} batches, but the iterator gave no more."
            )

    def _padded(self, batch: Dataset) -> Chunk:
        """To one of a few sizes, so that ragged batches compile little."""
        n_real, units = len(batch), self.model.units
        size = self.n_rows if self.n_rows // 2 < n_real <= self.n_rows else rounded_up(n_real, 2, 8)
        index = np.minimum(np.arange(size), n_real - 1)
        weight = (np.arange(size) < n_real) * batch.weights()[index] * (size / n_real)
        return Chunk(units.enter(to_host(batch.take(index))), weight.astype(units.dtype))


def _checked(batch: Any, model: AbstractModel) -> Dataset:
    is_pair = isinstance(batch, tuple | list) and len(batch) == 2 and np.ndim(batch[0]) == 2
    given: Any = batch if is_pair else [batch]
    return dataset_for(model, *given)
