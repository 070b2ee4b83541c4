"""The starting cells of a `StochasticVQ`, which set the size of its steps and draw its batches."""

from typing import NamedTuple, Self

import numpy as np
from jaxtyping import Float, Int

from .._core.data import Dataset
from .._core.fit import nearest_codes
from .._core.ops import AnyArray, Draws, locate, running_total


class Cells(NamedTuple):
    """The rows sorted by their nearest code.

    Attributes:
        labels: The cell of each row.
        share: Each cell's part of the rows' weight.
        scatter: Each cell's part of the mean squared distance to a code, in working units.
        rarity: How many times its due a row of each cell is drawn.
        running: The running total of the rows' chances of being drawn.
    """

    labels: Int[np.ndarray, " rows"]
    share: Float[np.ndarray, " codes"]
    scatter: Float[np.ndarray, " codes"]
    rarity: Float[np.ndarray, " codes"]
    running: Float[AnyArray, " rows"]

    @classmethod
    def of(cls, dataset: Dataset, codebook: Float[AnyArray, "codes d"]) -> Self:
        codes = codebook.astype(dataset.dtype)  # or the rows would be widened to match
        labels, squared = (found[:, 0] for found in nearest_codes(dataset, codes))
        labels, weight = np.maximum(labels, 0), np.asarray(dataset.weights(), float)
        squared = np.where(weight > 0, squared, 0) / dataset.frame.scale.value**2
        share = np.bincount(labels, weight, len(codebook)) / len(labels)
        scatter = np.bincount(labels, weight * squared, len(codebook)) / len(labels)
        # Half the draws go equally to the cells: a few far rows can hold most of the loss.
        rarity = (1 + 1 / (np.count_nonzero(share) * np.where(share > 0, share, 1))) / 2
        return cls(labels, share, scatter, rarity, running_total(weight * rarity[labels]))

    def radii(self, pooled: bool = False) -> Float[np.ndarray, " codes"]:
        """Root mean square radii. Pooling adds an average cell's scatter, so lone rows get one."""
        scatter = self.scatter + pooled * self.scatter.mean()
        return np.sqrt(scatter / np.where(self.share > 0, self.share, 1 / len(self.labels)))

    def draw(
        self, draws: Draws, *shape: int
    ) -> tuple[Int[np.ndarray, "*shape"], Float[np.ndarray, "*shape"]]:
        """Row numbers, and the weights that make them stand for all the rows.

        One comes from each stretch of the chances, so their mean loss has little noise.
        """
        size, rng = np.prod(shape), np.random.default_rng(np.concatenate(draws))
        index = locate(self.running, (np.arange(size) + rng.random(size)) / size)
        index = rng.permutation(index).reshape(shape)
        return index, 1 / self.rarity[self.labels[index]]
