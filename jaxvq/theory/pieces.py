"""Cutting an interval into the pieces on which a function is a polynomial."""

from collections.abc import Callable

import numpy as np
from jaxtyping import Float
from numpy.polynomial import legendre

Table = Callable[[Float[np.ndarray, "rows d"]], Float[np.ndarray, "rows codes"]]

_NODES, _WEIGHTS = legendre.leggauss(8)
# From values at the nodes to the values of their interpolating polynomial at the two ends.
_TO_ENDS = legendre.legvander([-1.0, 1.0], 7) @ np.linalg.inv(legendre.legvander(_NODES, 7))
_FIRST_CELLS = 128
_SPLIT = 16
_MOST_CELLS = 2**17


def resolve(
    function: Table, cuts: Float[np.ndarray, " cuts"]
) -> tuple[Float[np.ndarray, " n"], Float[np.ndarray, " n"], Float[np.ndarray, "n codes"]]:
    """Nodes and weights that integrate `function` times a quadratic, and its values there.

    The interval runs from the least cut to the greatest, and no cell straddles a cut. A cell is
    split until the polynomial through its Gauss nodes also meets the function at both its ends. So
    jumps are found to rounding wherever they lie, and smooth functions are integrated as well.
    """
    rounding = 16 * np.finfo(float).eps * np.abs(cuts).max()
    edges = np.union1d(cuts, np.linspace(cuts.min(), cuts.max(), _FIRST_CELLS + 1))
    left, width = edges[:-1, None], np.diff(edges)[:, None]
    settled, height = [], 0.0
    while len(left):
        nodes = left + width * (_NODES + 1) / 2
        inset = np.minimum(rounding, width / 100)  # Probing inside ignores a jump on a cut.
        probes = np.hstack([nodes, left + inset, left + width - inset])
        values = function(probes.reshape(-1, 1)).reshape(*probes.shape, -1)
        values, ends = values[:, :-2], values[:, -2:]
        height = max(height, np.abs(values).max())
        misfit = np.abs(_TO_ENDS @ values - ends).max(axis=(1, 2))
        done = width[:, 0] * np.minimum(misfit, height or np.inf) <= rounding * (height or 1)
        settled.append((nodes[done], (width * _WEIGHTS / 2)[done], values[done]))
        if _SPLIT * np.sum(~done) > _MOST_CELLS:
            raise ValueError(
                "psi is too rough to integrate exactly; it may be noisy, or rounded to float32. "
                "Use theory.Box, which samples it."
            )
        width = width[~done] / _SPLIT
        left = (left[~done] + width * np.arange(_SPLIT)).reshape(-1, 1)
        width = np.repeat(width, _SPLIT, axis=0)
    nodes, weights, values = map(np.concatenate, zip(*settled, strict=True))
    return nodes.ravel(), weights.ravel(), values.reshape(nodes.size, -1)
