"""Rows sorted into the cells of some codes, and samples that leave no cell out."""

from typing import Any, NamedTuple, Self

from jaxtyping import Float, Int

from ..data import Dataset, sample_by_chance
from ..ops import AnyArray, Draws, array_module, map_shards, sum_by_code, sum_shards
from .row_results import nearest_codes

_LEAST_ROWS = 8192


class Partition(NamedTuple):
    """Outside a trace its arrays are NumPy's.

    Attributes:
        code: Each row's nearest.
        squared: Its squared distance from that code.
        share: Each cell's part of the rows' weight.
        scatter: Each cell's part of the mean squared distance.
    """

    code: Int[AnyArray, " rows"]
    squared: Float[AnyArray, " rows"]
    share: Float[AnyArray, " codes"]
    scatter: Float[AnyArray, " codes"]

    @classmethod
    def of(cls, dataset: Dataset, codebook: Float[AnyArray, "codes d"]) -> Self:
        codes = codebook.astype(dataset.dtype)  # or the rows would be widened to match
        code, squared = (found[:, 0] for found in nearest_codes(dataset, codes))
        weight = array_module(squared).asarray(dataset.weights(), float) / len(dataset)

        def totals(rows: tuple) -> Any:
            code, weight, squared = rows
            return sum_by_code((weight, weight * squared), code, len(codes))

        return cls(code, squared, *sum_shards(totals, (code, weight, squared)))

    def rarity(self) -> Float[AnyArray, " rows"]:
        """How many times its due a row is drawn, if every cell is drawn equally often."""
        xp = array_module(self)
        each = 1 / (xp.sum(self.share > 0) * xp.where(self.share > 0, self.share, 1))
        return map_shards(lambda code, each: each[code], self.code, each)


def sample_for(dataset: Dataset, size: int, landmarks: AnyArray, draws: Draws) -> Dataset:
    """So many weighted rows, or more if that is few, which stand for all.

    Rows in the landmarks' small cells, and rows far from every landmark, are among them.
    """
    size = max(_LEAST_ROWS, size)
    if len(dataset) <= size:
        return dataset
    cells = Partition.of(dataset, landmarks)
    error = cells.scatter.sum()
    boost = 2 + cells.rarity() + cells.squared / array_module(error).where(error > 0, error, 1)
    return sample_by_chance(dataset, size, boost, draws)
