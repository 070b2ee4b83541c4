"""Starting logits that are soft on the scale of each cell, however the cells differ in size.

A row for which one code fires alone gives the encoder no gradient, and a row for which distant
codes fire throws them about. With heavy tails, any one sharpness for all the cells does both.
"""

from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float
from scipy.spatial.distance import cdist

from .. import soft
from .._core.data import blocks

_TABLE_ELEMENTS = 2**20


class Logits(NamedTuple):
    """The affine logits `weight @ x + bias`, in working units."""

    weight: Float[np.ndarray, "codes d"]
    bias: Float[np.ndarray, " codes"]

    @classmethod
    def nearest(cls, codes: Float[np.ndarray, "codes d"]) -> Self:
        """The nearest code leads."""
        return cls(2 * codes, -np.sum(codes**2, axis=1))

    @classmethod
    def graded(
        cls, codes: Float[np.ndarray, "codes d"], spacing: Float[np.ndarray, " codes"]
    ) -> Self:
        """The tangents, at the codes, of a convex function that bends most where they crowd.

        Convexity makes each code lead at its own place. The function is a sum of rounded cones,
        one on each code. Slopes of 1 / spacing would suit a line; in more dimensions a cone also
        bends far from its tip, so they differ less.
        """
        slope, weight, height = spacing ** (-2 / 3), np.empty_like(codes), np.empty(len(codes))
        for part in _blocks(len(codes), len(codes)):
            cones = np.sqrt(cdist(codes[part], codes, "sqeuclidean") + spacing**2)
            pull = slope / cones
            weight[part] = pull.sum(axis=1, keepdims=True) * codes[part] - pull @ codes
            height[part] = cones @ slope
        bias = height - np.sum(weight * codes, axis=1)
        return cls(weight, bias - bias.max())

    def fitted(self, x: Float[np.ndarray, "rows d"], weight: Float[np.ndarray, " rows"]) -> Self:
        """Scaled so that the best code leads by 1 on average, on these weighted rows."""
        if len(self.bias) == 1:
            return self
        tables = (x[part] @ self.weight.T + self.bias for part in _blocks(len(x), len(self.bias)))
        leads = [np.diff(np.partition(table, -2)[:, -2:])[:, 0] for table in tables]
        lead = np.average(np.concatenate(leads), weights=weight) or 1
        return type(self)(self.weight / lead, self.bias / lead)

    def encoder(
        self, like: soft.AbstractLogitEncoder, sharpness: float, farthest: float
    ) -> soft.AbstractLogitEncoder:
        """An encoder of the same kind and precision, for rows no longer than `farthest`."""
        weight, bias = (sharpness * like.logit_gap * array for array in self)
        if isinstance(like, soft.SigmoidEncoder):  # positive logits saturate, and fire all alike
            bias = bias - np.max(farthest * np.linalg.norm(weight, axis=1) + bias)
        weight, bias = (jnp.asarray(array.astype(like.bias.dtype)) for array in (weight, bias))
        return type(like)(soft.Linear(weight), bias)


def logit_encoders(model: soft.Quantizer) -> list[Any]:
    """The encoder of each group, from inside any leak."""

    def is_one(node: Any) -> bool:
        return isinstance(node, soft.AbstractLogitEncoder)

    return list(filter(is_one, jax.tree.leaves(model.encoder, is_leaf=is_one)))


def spacing_of(
    codes: Float[np.ndarray, "codes d"], radii: Float[np.ndarray, " codes"]
) -> Float[np.ndarray, " codes"]:
    """The distance from each code to its two nearest. Codes that coincide go by their radii."""
    others = min(2, len(codes) - 1)
    tables = (cdist(codes[part], codes, "sqeuclidean") for part in _blocks(len(codes), len(codes)))
    squared = np.concatenate([np.partition(t, others)[:, : others + 1].sum(axis=1) for t in tables])
    spacing = np.maximum(np.sqrt(squared / max(others, 1)), radii / 2)
    return np.where(spacing > 0, spacing, 1)


def _blocks(rows: int, width: int) -> list[slice]:
    return list(blocks(rows, max(1, _TABLE_ELEMENTS // width)))
