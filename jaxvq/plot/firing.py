"""Which codes a stochastic encoder fires."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes

from ._style import add_scale, axes


def firing_probabilities(model: Any, X: Any, *, ax: Axes | None = None) -> Axes:
    """Draw Pr(y|x): for one feature a curve per code, and otherwise a table of codes by rows.

    `model` is a `StochasticVQ`, a pipeline that ends in one, or a `soft.Quantizer`.
    """
    ax, rows = axes(ax), np.asarray(X)
    probabilities = getattr(model, "predict_proba", None) or model.probabilities
    p = np.asarray(probabilities(X))
    if rows.shape[1] == 1:
        order = np.argsort(rows[:, 0])
        ax.plot(rows[order, 0], p[order])
        ax.set(xlabel="x", ylabel="Pr(y|x)", ylim=(-0.02, 1.02))
        return ax
    order = np.lexsort((-p.max(axis=1), p.argmax(axis=1)))
    image = ax.imshow(p[order].T, aspect="auto", interpolation="nearest", cmap="magma_r", vmin=0)
    add_scale(ax, image, "Pr(y|x)")
    ax.set(xlabel="rows, by their most probable code", ylabel="code")
    ax.locator_params(integer=True)
    return ax
