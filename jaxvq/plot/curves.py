"""The course of training."""

import numpy as np
from jaxtyping import ArrayLike
from matplotlib.axes import Axes

from ..soft import History
from ._style import axes

_POINTS = 100


def training_curves(history: History | ArrayLike, *, ax: Axes | None = None) -> Axes:
    """Draw D1, D2 and their sum from a `soft.History`, or any error given for each step.

    Long runs are averaged over enough steps to calm the batches' noise.
    """
    ax = axes(ax)
    if isinstance(history, History):
        curves = {"D1 + D2": history.loss, "D1": history.d1, "D2": history.d2}
    else:
        curves = {"error": np.asarray(history)}
    for label, values in curves.items():
        spans = np.array_split(np.arange(len(values)), min(_POINTS, len(values)))
        ax.plot([s.mean() + 1 for s in spans], [values[s].mean() for s in spans], label=label)
    ax.set(xlabel="step", ylabel="distortion")
    if len(curves) > 1:
        ax.legend(frameon=False, ncols=3)
    return ax
