"""The units and the logits that suit each of a start's cells.

It works in NumPy on the host, where that compiles nothing, and in JAX under a trace.
"""

from collections.abc import Callable
from typing import Any, NamedTuple, Self

import jax
import numpy as np
from jaxtyping import Float
from scipy.spatial.distance import cdist

from .._core.data import FINE_CELL, Constant, blocks
from .._core.ops import AnyArray, array_module, control, map_tiles, squared_distances, tile_rows
from .coordinates import LocalLogits
from .encoders import AbstractLogitEncoder, Linear, SigmoidEncoder

_TOUCHING = 3.0  # the most radii between neighbouring codes whose cells touch
_BLUR = 16  # rounding errors
_CLOSEST = 0.01  # of the typical spacing
_MOST_REACH = 7.0
_SHARPNESS = 0.04  # for one event and a spacing of one radius
_SOFTEST = 0.15
_LEAD = 0.7  # of a typical row's best code, over that code's lead at its own place
_TILT = 6.0
_GROWTH = 1.1  # the power of the distance that a cone grows as

Logits = tuple[Float[AnyArray, "codes d"], Float[AnyArray, " codes"]]


class Cells(NamedTuple):
    """The sizes of some codes' cells, in working units.

    Attributes:
        spacing: The distance from each code to its two nearest in other places. It is never 0.
        radius: Each cell's root mean square, pooled with the others so that a lone row has one.
        scatter: Each cell's part of the error, pooled in the same way.
        blur: The squared distance within which the model cannot tell another code from each.
    """

    codes: Float[AnyArray, "codes d"]
    spacing: Float[AnyArray, " codes"]
    radius: Float[AnyArray, " codes"]
    scatter: Float[AnyArray, " codes"]
    blur: Float[AnyArray, " codes"]

    @classmethod
    def of(
        cls,
        codes: Float[AnyArray, "codes d"],
        share: Float[AnyArray, " codes"],
        scatter: Float[AnyArray, " codes"],
        dtype: np.dtype,
    ) -> Self:
        xp = array_module(codes, share)
        share = xp.where(share > 0, share, 1 / len(codes))
        blur = (_BLUR * np.finfo(dtype).eps) ** 2 * xp.sum(codes**2, axis=1)

        def nearest(squared: AnyArray, own: AnyArray) -> Any:
            squared = xp.where(squared > blur[own, None], squared, np.inf)
            first, is_first = squared.min(axis=1), squared.argmin(axis=1)[:, None]
            second = xp.where(is_first == xp.arange(len(codes)), np.inf, squared).min(axis=1)
            return xp.where(
                second < np.inf, (first + second) / 2, xp.where(first < np.inf, first, 0)
            )

        # Codes that huddle in one wide cell go by its radius.
        spacing = xp.sqrt(xp.maximum(over_pairs(nearest, codes), scatter / share / 4))
        spacing, pooled = xp.where(spacing**2 > blur, spacing, 1), scatter + scatter.mean()
        cells = cls(
            codes, spacing, xp.sqrt(pooled / share), xp.where(pooled.any(), pooled, 1), blur
        )
        # Two codes that all but coincide would get tilts steep enough to capture any row.
        spacing = xp.maximum(spacing, _CLOSEST * cells.typical(spacing))
        return cells._replace(
            spacing=spacing, radius=xp.maximum(cells.radius, FINE_CELL**2 * spacing)
        )

    @property
    def isolation(self) -> Float[AnyArray, " codes"]:
        """1 where a cell touches its neighbours, and more for a tight one far from them."""
        return array_module(self).maximum(1, self.spacing / (_TOUCHING * self.radius))

    def reach(self, n_events: AnyArray) -> Float[AnyArray, "codes 1"]:
        """The unit of a code's moves. More events draw the codes further outwards. An isolated code
        has nothing to gain, and noise would move it."""
        outwards = array_module(n_events).minimum(n_events**0.6, _MOST_REACH)
        return (outwards * self.spacing / self.isolation**2)[:, None] / self.codes.shape[1] ** 0.5

    def sharpness(self, n_events: AnyArray) -> Float[AnyArray, ""]:
        """Where few neighbours surround a cell, it is small beside their spacing. A soft start
        there loses codes for good, and the more so with many events. A sharp one only slows."""
        xp, tightness = array_module(self, n_events), self.typical(self.spacing / self.radius) ** 2
        sharpness = xp.clip(_SHARPNESS * n_events**0.5 * tightness, _SOFTEST, 1)
        return xp.where(n_events == 1, 1, sharpness)

    def typical(self, values: Float[AnyArray, " codes"]) -> Float[AnyArray, ""]:
        """The geometric mean of those above 0, by the cells' parts of the error."""
        xp = array_module(values)
        share = xp.where(values > 0, self.scatter, 0)
        logarithm = xp.sum(share * xp.log(xp.where(values > 0, values, 1)))
        return xp.exp(logarithm / xp.where(share.any(), share.sum(), 1))


def first_encoder(
    kind: type[AbstractLogitEncoder], cells: Cells, sharpness: Any, is_nearest: Any, dtype: np.dtype
) -> LocalLogits:
    """At a sharpness of 1, a typical row's best code fires almost alone."""
    codes, spacing, xp = cells.codes, cells.spacing, array_module(cells)
    if len(codes) == 1:
        weight, bias = 0 * codes, 0 * spacing
    else:
        weight, bias = control.cond(is_nearest, lambda: _nearest(cells), lambda: _graded(cells))
    weight, bias = (sharpness * kind.logit_gap * a for a in (weight, bias))
    if kind is SigmoidEncoder:  # positive logits saturate, and would all fire alike
        rise = _TOUCHING * cells.radius * xp.linalg.norm(weight, axis=1)
        bias -= xp.max(xp.sum(weight * codes, axis=1) + bias + rise)
    # Tilts shrink faster than their length asks, or many features would fit the noise.
    gain = _TILT / ((codes.shape[1] + 8) ** 0.85 * spacing[:, None])
    start: Any = weight.astype(dtype), bias.astype(dtype)
    centre, gain = (Constant.exactly(a.astype(dtype)) for a in (codes, gain))
    return LocalLogits.at(kind(Linear(start[0]), start[1]), centre, gain)


def over_pairs(function: Callable[[Any, Any], Any], codes: Float[AnyArray, "codes d"]) -> Any:
    """`function(squared distances to all the codes, numbers)` for a few codes at a time."""
    xp = array_module(codes)
    lengths = xp.sum(codes**2, axis=1)

    def on_tile(own: AnyArray) -> Any:
        some, is_own = codes[own], own[:, None] == xp.arange(len(codes))
        rough = xp.where(is_own, 0, lengths[own, None] + lengths - 2 * some @ codes.T)
        cancels = xp.any(~is_own & (rough <= 1e4 * xp.finfo(codes.dtype).eps * lengths))
        exactly: Any = _subtracted if xp is np else squared_distances
        return function(control.cond(cancels, lambda: exactly(some, codes), lambda: rough), own)

    rows = tile_rows(len(codes))
    if xp is not np:
        return map_tiles(on_tile, rows, xp.arange(len(codes)))
    parts = [on_tile(np.arange(tile.start, tile.stop)) for tile in blocks(len(codes), rows)]
    return jax.tree.map(lambda *tiles: np.concatenate(tiles), *parts)


def _subtracted(some: np.ndarray, codes: np.ndarray) -> np.ndarray:
    return cdist(some, codes, "sqeuclidean")


def _nearest(cells: Cells) -> Logits:
    """The nearest code leads."""
    unit = _LEAD * cells.typical(cells.spacing**2)
    return 2 * cells.codes / unit, -(cells.codes**2).sum(axis=1) / unit


def _graded(cells: Cells) -> Logits:
    """The tangents, at the codes, of a convex function that bends most where they crowd.

    Convexity makes each code lead at its own place. The function is a sum of rounded cones, one on
    each code. Slopes of 1 / spacing would suit a line; in more dimensions a cone also bends far
    from its tip, so they differ less. Growing about as the distance, it keeps its detail in
    float32. Growing a little faster, it leaves no far group within reach of another's tilts.
    """
    codes, spacing, xp = cells.codes, cells.spacing, array_module(cells)
    slope = cells.isolation * spacing ** (-2 / 3)

    def tangents(squared: AnyArray, own: AnyArray) -> tuple[Any, Any]:
        ratio = 1 + squared / spacing**2
        cones = ratio ** (_GROWTH / 2)
        pull = _GROWTH * slope / spacing * cones / ratio
        return pull.sum(axis=1, keepdims=True) * codes[own] - pull @ codes, cones @ (
            slope * spacing
        )

    weight, height = over_pairs(tangents, codes)
    bias = height - xp.sum(weight * codes, axis=1)
    # What all the logits share changes no probability, and would only cost digits.
    share = cells.scatter / cells.scatter.sum()
    weight, bias = weight - share @ weight, bias - share @ bias

    def leads(squared: AnyArray, own: AnyArray) -> Any:
        logits, is_own = codes[own] @ weight.T + bias, own[:, None] == xp.arange(len(codes))
        rival = xp.where(squared > cells.blur[own, None], logits, -np.inf).max(axis=1)
        return xp.where(rival > -np.inf, xp.where(is_own, logits, 0).sum(axis=1) - rival, 0)

    unit = _LEAD * cells.typical(over_pairs(leads, codes) / cells.isolation)
    return weight / unit, bias / unit
