"""Choosing some of a dataset's rows."""

import math
from typing import Any

import numpy as np
from jaxtyping import Float, Int

from .. import ops
from ..ops import AnyArray, Draws
from .blocks import blocks
from .dataset import Dataset


def choose_rows(dataset: Dataset, draws: Draws, *shape: int) -> Int[AnyArray, "*shape"]:
    """Row numbers drawn independently, in proportion to the weights."""
    if dataset.weight is None:
        return draws.integers(len(dataset), *shape)
    if dataset.is_traced:
        return _locate(dataset.relative_weight, draws.fractions(*shape))
    return ops.locate(dataset.running_weight, draws.fractions(*shape))


def weighted_sample(dataset: Dataset, size: int, draws: Draws) -> Dataset:
    """So many weighted rows, which stand for them all.

    Half the chance goes by squared distance from the mean, so that small far groups are kept.
    """
    _, scatter = dataset.moments
    xp = ops.array_module(scatter)
    chance = dataset.weights() + scatter / xp.where(scatter.any(), scatter.mean(), 1)
    return _drawn(dataset, size, chance, draws)


def sample_by_chance(
    dataset: Dataset, size: int, boost: Float[AnyArray, " rows"], draws: Draws
) -> Dataset:
    """The same, with each row drawn in proportion to its weight times its boost."""
    return _drawn(dataset, size, dataset.weights() * boost, draws)


def choose_many_rows(dataset: Dataset, draws: Draws, *shape: int) -> Int[AnyArray, "*shape"]:
    """As `choose_rows`, and several times as quick for weights, since it looks them up in order."""
    size = math.prod(shape)
    in_order = _one_from_each_stretch(dataset, dataset.weights(), size, draws.fork(0))
    return in_order[draws.fork(1).integers(size, *shape)]


def _drawn(dataset: Dataset, size: int, chance: Float[AnyArray, " rows"], draws: Draws) -> Dataset:
    index = _one_from_each_stretch(dataset, chance, size, draws)
    weight = dataset.weights()
    if dataset.is_traced:
        return dataset.select(index, ops.take_rows(weight / chance, index))
    return dataset.select(index, weight[index] / chance[index])


def _one_from_each_stretch(
    dataset: Dataset, chance: Float[AnyArray, " rows"], size: int, draws: Draws
) -> Int[AnyArray, " size"]:
    fractions = (np.arange(size) + draws.fractions(size)) / size
    if dataset.is_traced:
        return _locate(chance, fractions)
    return ops.locate(ops.running_total(chance), fractions)


def count_distinct(dataset: Dataset, enough: int) -> int:
    """The number of distinct rows that have weight, counted no further than `enough`."""
    seen, weight = set(), dataset.weights()
    for where in blocks(len(dataset), max(2 * enough, 256)):
        index = np.arange(where.start, where.stop)[weight[where] > 0]
        # Adding zero makes minus zero plain.
        seen.update(hash((row + 0.0).tobytes()) for row in ops.to_host(dataset.take(index)))
        if len(seen) >= enough:
            return enough
    return len(seen)


@ops.compiled
def _locate(mass: Any, fractions: Any) -> Any:
    def find(shards: ops.Shards, mass: Any, fractions: Any) -> Any:
        draws = fractions.ravel()
        index = ops.map_tiles(lambda some: ops.locate_across(shards, mass, some), 4096, draws)
        return None, index.reshape(fractions.shape)

    return ops.by_shard(find, mass, fractions)[1]
