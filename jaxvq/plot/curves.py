"""The course of training."""

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes

from ..soft import History

_POINTS = 100


def training_curves(history: History, *, ax: Axes | None = None) -> Axes:
    """Draw D1, D2 and their sum, averaged over enough steps to calm the batches' noise."""
    ax = ax or plt.subplots()[1]
    spans = np.array_split(np.arange(len(history.d1)), min(_POINTS, len(history.d1)))
    for label, values in [("D1 + D2", history.loss), ("D1", history.d1), ("D2", history.d2)]:
        ax.plot([s.mean() + 1 for s in spans], [values[s].mean() for s in spans], label=label)
    ax.set(xlabel="step", ylabel="distortion")
    ax.legend(frameon=False, ncols=3)
    return ax
