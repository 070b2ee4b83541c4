"""The codes that rows are given: their probabilities, and their course over time."""

from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Float
from matplotlib.axes import Axes
from matplotlib.colors import ListedColormap
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter, date2num

from ._style import INK, add_legend, add_scale, axes, cluster_colours, literal

_CURVE_COLOURS = INK, "#6b7280", "#9a3412", "#1d4ed8"
_MOST_NAMED = 12
_FLAT = 1 / 20  # a curve that fills less of the axis shows nothing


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
    A DataFrame's columns name the features, and its index gives the times if it always rises.
    Spikes are cut short, and features of very unlike sizes are each drawn on their own scale.
    `model` is a `SequenceVQ`, or any other fitted quantiser, for comparison.
    """
    if np.ndim(sequence[:1]) != 2:
        raise ValueError("Expected one sequence, of shape (steps, features).")
    codes, table = np.asarray(model.predict(sequence)), pd.DataFrame(sequence)
    ax, (rows, is_scaled) = axes(ax, (9, 2.8)), _legible(table)
    colours, d = cluster_colours(len(model.codebook_)), rows.shape[1]
    is_named, times = not isinstance(table.columns, pd.RangeIndex), _time_axis(ax, table.index)
    edges, curves = _edges(times), []
    if d <= len(_CURVE_COLOURS):
        for values, colour in zip(rows.T, _CURVE_COLOURS, strict=False):
            curves += ax.plot(times, values, color=colour, linewidth=0.7)
        band = limits = ax.get_ylim()
        if is_scaled:
            ax.set(yticks=[], ylabel="each on its own scale")
    else:
        ax.pcolorfast(edges, np.arange(d + 1) - 0.5, rows.T, cmap="gray_r")
        band = 1.02 * d - 0.5, 1.14 * d - 0.5
        limits = -0.5, band[1]
        ticks = np.arange(0, d, -(-d // _MOST_NAMED))
        ax.set_yticks(ticks, [literal(name) for name in table.columns[ticks]])
        ax.set(ylabel="" if is_named else "feature")
    shades = ListedColormap(colours)
    ax.pcolorfast(edges, band, codes[None], cmap=shades, vmin=-0.5, vmax=len(colours) - 0.5)
    ax.set(xlim=edges[[0, -1]], ylim=limits)
    keyed = colours if len(colours) <= _MOST_NAMED else []
    curves = curves if is_named else []
    names = [*table.columns[: len(curves)], *(f"code {code}" for code in range(len(keyed)))]
    if names:
        add_legend(ax, names, keyed, curves)
    return ax


def _legible(table: pd.DataFrame) -> tuple[Float[np.ndarray, "steps d"], bool]:
    """The values to draw, and whether each feature has been given its own scale."""
    table = pd.DataFrame(table.to_numpy(float, na_value=np.nan))
    low, high = table.quantile(0.05), table.quantile(0.95)
    width = (high - low).where(high > low, table.max() - table.min())
    table = table.clip(low - 2 * width, high + 2 * width, axis=1)
    is_scaled = bool((width[width > 0] < _FLAT * (high.max() - low.min())).any())
    return ((table - low) / width.where(width > 0, 1) if is_scaled else table).to_numpy(), is_scaled


def _time_axis(ax: Axes, index: pd.Index) -> Float[np.ndarray, " steps"]:
    """Label the axis for this index, and give each step's place on it."""
    index = index.to_timestamp() if isinstance(index, pd.PeriodIndex) else index
    name, rises = index.name, index.is_monotonic_increasing and index.is_unique
    if rises and isinstance(index, pd.DatetimeIndex):
        ax.xaxis.set_major_locator(locator := AutoDateLocator(index.tz))
        ax.xaxis.set_major_formatter(ConciseDateFormatter(locator, index.tz))
        times, label = date2num(index.to_numpy("M8[us]")), name or "time"
    elif rises and isinstance(index, pd.TimedeltaIndex):
        times, label = index / pd.Timedelta(seconds=1), f"{name or 'time'} (s)"
    elif rises and pd.api.types.is_any_real_numeric_dtype(index):
        times, label = index, name or ("time" if index.dtype.kind == "f" else "step")
    else:
        times, label = range(len(index)), "step"
    ax.set(xlabel=literal(label))
    return np.asarray(times, float)


def _edges(times: Float[np.ndarray, " steps"]) -> Float[np.ndarray, " steps+1"]:
    """Midway between the steps, which need not be evenly spaced."""
    if len(times) == 1:
        return times + [-0.5, 0.5]
    longer = np.pad(times, 1, "reflect", reflect_type="odd")
    return (longer[1:] + longer[:-1]) / 2
