"""The codes that rows are given: their probabilities, and their course over time."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import ListedColormap

from ._style import INK, add_legend, add_scale, axes, cluster_colours

_MOST_CURVES = 4
_MOST_NAMED = 12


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


def codes_over_time(model: Any, sequence: Any, *, ax: Axes | None = None) -> Axes:
    """Draw one (steps, features) sequence, with a colour for the code of each step.

    Up to four features are curves over the colours. More are an image under a strip of them.
    `model` is a `SequenceVQ`, or any other fitted quantiser, for comparison.
    """
    if np.ndim(sequence[:1]) != 2:
        raise ValueError("Expected one sequence, of shape (steps, features).")
    rows = np.asarray(sequence, float)
    ax, codes = axes(ax, (9, 2.8)), model.predict(sequence)
    colours, (length, d) = cluster_colours(len(model.codebook_)), rows.shape
    if d <= _MOST_CURVES:
        greys = INK, "#6b7280", "#7c2d12", "#1e3a8a"
        for values, grey in zip(rows.T, greys, strict=False):
            ax.plot(values, color=grey, linewidth=0.7)
        band = limits = ax.get_ylim()
    else:
        ax.imshow(rows.T, aspect="auto", origin="lower", interpolation="nearest", cmap="gray_r")
        band = 1.02 * d - 0.5, 1.14 * d - 0.5
        limits = -0.5, band[1]
        ax.set(ylabel="feature", yticks=np.unique(np.linspace(0, d - 1, 5).round()))
    ax.imshow(
        codes[None],
        aspect="auto",
        interpolation="nearest",
        cmap=ListedColormap(colours),
        extent=(-0.5, length - 0.5, band[0], band[1]),
        vmin=-0.5,
        vmax=len(colours) - 0.5,
    )
    ax.set(xlabel="step", ylim=limits)
    if len(colours) <= _MOST_NAMED:
        add_legend(ax, [f"code {code}" for code in range(len(colours))], colours)
    return ax
