"""A start's codes, and the natural coordinates that their cells give the model."""

from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import jax
import numpy as np
from jaxtyping import Bool, Float

from .._core.data import FINE_CELL, Constant, Dataset, Units, cells_are_fine
from .._core.fit import ROWS_A_CODE, Partition, journal, kmeans_start, sample_for
from .._core.ops import AnyArray, Draws, array_module, to_host
from .coordinates import LocalCodes, LocalLogits
from .encoders import AbstractLogitEncoder
from .factorial import partition
from .first_logits import Cells, first_encoder, over_pairs


class Survey(NamedTuple):
    """Each group's starting cells, in working units: NumPy's float64, unless under a trace.

    Attributes:
        share: Each cell's part of the rows' weight.
        scatter: Each cell's part of the mean squared distance to the nearest code.
        fine: Whether the cells are tiny beside the data's spread.
    """

    codes: Float[AnyArray, "groups codes d"]
    share: Float[AnyArray, "groups codes"]
    scatter: Float[AnyArray, "groups codes"]
    fine: Bool[AnyArray, " groups"]

    @classmethod
    def of(
        cls,
        dataset: Dataset,
        units: Units,
        n_groups: int,
        size: int,
        codes: Float[AnyArray, "all d"] | None,
        draws: Draws,
    ) -> Self:
        """Of the given codes, or else of a k-means of so many codes for each group."""
        variance = units.frame.scale.value**2

        def group(number: int) -> tuple:
            if codes is None:
                with journal.unrecorded():
                    codebook, sample, _ = kmeans_start(dataset, size, draws.fork(number))
                own = units.enter(codebook)
            else:
                own = to_host(codes)[number * size : (number + 1) * size]
                codebook = units.leave(own)
                sample = sample_for(dataset, ROWS_A_CODE * size, codebook, draws.fork(number))
            cells = Partition.of(sample, codebook)
            fine = cells_are_fine(cells.squared / variance)
            return own.astype(float), cells.share, cells.scatter / variance, fine

        found = [group(number) for number in range(n_groups)]
        return cls(*map(array_module(found).stack, zip(*found, strict=True)))

    @jax.default_matmul_precision("highest")
    def coordinates(
        self,
        kind: type[AbstractLogitEncoder] | None,
        blocks: Sequence[Sequence[int]] | None,
        leak: Any,
        n_events: Any,
        sharpness: Any,
        dtype: np.dtype,
    ) -> tuple[list[LocalLogits], LocalCodes]:
        """Each group's encoder, if they are of a parametric kind, and all the codes."""
        xp, (n_groups, _, n_features) = array_module(self), self.codes.shape
        every, n_events = self.codes.reshape(-1, n_features), xp.asarray(n_events, float)
        scatter = self.scatter if leak is None else self._with_leak(xp.asarray(leak, float))
        # With one event the nearest code is best, but its logits grow as a distance's square.
        is_nearest = (n_events == 1) & ((dtype == np.float64) | ~self.fine.any()) & (leak is None)
        encoders, reaches = [], []
        for number, (_, seen) in enumerate(partition(every.shape, n_groups, blocks)):
            codes, sizes = self.codes[number], (self.share[number], scatter[number], dtype)
            cells = Cells.of(codes, *sizes)
            reaches.append(cells.reach(n_events))
            if kind is not None:
                cells = cells if blocks is None else Cells.of(codes[:, seen], *sizes)
                sharp = cells.sharpness(n_events) if sharpness is None else to_host(sharpness)
                encoders.append(first_encoder(kind, cells, sharp, is_nearest, dtype))
        reach, share = xp.concatenate(reaches), self.share.ravel() / n_groups
        # Where the codes fit the rows exactly, a small step is all the error there is to go by.
        jitter = n_features * xp.sum(share * (FINE_CELL * reach[:, 0]) ** 2)
        distortion = 2 * (scatter.sum() / n_groups + jitter)
        start, reach, share, distortion = (
            Constant.exactly(xp.asarray(value, dtype))
            for value in (every, reach, share, distortion)
        )
        return encoders, LocalCodes(xp.zeros(every.shape, dtype), start, reach, share, distortion)

    def _with_leak(self, leak: Float[AnyArray, "_ _"]) -> Float[AnyArray, "groups codes"]:
        """The scatter when a row is served by other codes too, and so draws them far."""
        spreads = [
            over_pairs(lambda squared, own: (leak[own] * squared).sum(axis=1), codes)
            for codes in self.codes.reshape(-1, len(leak), self.codes.shape[2])
        ]
        added = array_module(spreads).stack(spreads).reshape(self.share.shape)
        return self.scatter + self.share * added
