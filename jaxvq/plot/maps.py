"""A map's units, on true hexagons or squares."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from jaxtyping import ArrayLike
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection, PolyCollection
from matplotlib.colors import AsinhNorm, Normalize

from .. import metrics
from ..tables.pipelines import (
    Model,
    column_names,
    estimator_of,
    is_standardised,
    prepared,
    scaler_of,
    user_codebook,
)
from ._cells import borders, draw_cells, patches, positions
from ._style import INK, add_legend, add_scale, axes, classes_of, cluster_colours, literal

_EMPTY = {"facecolors": "#f3f4f6", "edgecolors": "white", "linewidths": 0.6}


def unit_values(
    model: Model,
    values: ArrayLike,
    *,
    label: str | None = "value",
    cmap: str = "viridis",
    norm: Normalize | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Colour each unit by a value of your own. `label` names the scale; None leaves it out."""
    ax = axes(ax)
    cells = draw_cells(ax, model, array=_per_unit(model, values), cmap=cmap, norm=norm)
    if label is not None:
        add_scale(ax, cells, label)
    return ax


def umatrix(model: Model, *, ax: Axes | None = None) -> Axes:
    """Colour each unit by its mean distance to its neighbours. Dark ridges part the clusters."""
    positions(model)  # This refuses a model that is not a map.
    som = estimator_of(model)
    label = "distance to neighbours" + "\n(standardised)" * is_standardised(model)
    heights = metrics.umatrix(som.codebook_, som.graph_)
    return unit_values(model, heights, label=label, cmap="magma_r", ax=ax)


def component_planes(
    model: Model,
    features: Sequence[str | int] | str | int | None = None,
    *,
    columns: int | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Colour the map by each feature in turn, in the user's units.

    Args:
        model: A map, or a pipeline of a scaler and a map.
        features: Names or numbers; by default all. One fills `ax`, and several share it as a grid.
        columns: The width of that grid.
        ax: Where to draw.
    """
    codebook = user_codebook(model)
    names = column_names(model)
    wanted = [features] if isinstance(features, str | int) else features
    wanted = list(names if wanted is None else wanted)
    if unknown := [name for name in wanted if isinstance(name, str) and name not in names]:
        raise ValueError(f"The map has no feature {unknown[0]!r}. Its features are {names}.")
    chosen = [names.index(name) if isinstance(name, str) else name for name in wanted]
    columns = columns or math.ceil(math.sqrt(len(chosen)))
    rows = math.ceil(len(chosen) / columns)
    if len(chosen) == 1:
        j = chosen[0]
        return unit_values(model, codebook[:, j], label=names[j], norm=_norm(model, j), ax=ax)

    ax = axes(ax, size=(3.4 * columns, 2.1 * rows))
    ax.set_axis_off()
    for place, j in enumerate(chosen):
        row, column = divmod(place, columns)
        left, bottom = column / columns, 1 - (row + 0.95) / rows
        pane = ax.inset_axes((left, bottom, 0.78 / columns, 0.8 / rows))
        unit_values(model, codebook[:, j], label="", norm=_norm(model, j), ax=pane)
        pane.set_title(literal(names[j]), fontsize="medium")
    return ax


def hits(model: Model, X: Any = None, *, legend: bool = True, ax: Axes | None = None) -> Axes:
    """Fill each unit in proportion to the rows that it wins.

    `X` holds rows, or their codes; by default the training rows.
    """
    ax, codes = axes(ax), _codes(model, X)
    counts = np.bincount(codes[codes >= 0], minlength=len(positions(model)))
    draw_cells(ax, model, **_EMPTY)
    sizes = np.sqrt(counts / max(counts.max(), 1))
    cells = draw_cells(ax, model, 0.95 * sizes, array=counts, cmap="viridis_r", linewidths=0)
    cells.set_clim(0, max(counts.max(), 1))
    if legend:
        add_scale(ax, cells, "rows")
    return ax


def labels(
    model: Model, y: Any, X: Any = None, *, legend: bool = True, ax: Axes | None = None
) -> Axes:
    """Draw a pie in each unit of its rows' labels `y`, larger for more rows.

    `X` holds those rows, or their codes; by default the training rows.
    """
    ax, codes, classes, centres = axes(ax), _codes(model, X), classes_of(y), positions(model)
    if len(codes) != len(classes.of_row):
        raise ValueError(f"Expected one label for each of {len(codes)} rows, got {len(y)}.")
    counts = np.zeros((len(centres), len(classes.names)))
    np.add.at(counts, (codes[codes >= 0], classes.of_row[codes >= 0]), 1)
    totals = counts.sum(axis=1)
    unit, kind = np.nonzero(counts)
    ends, spans = (2 * np.pi * c[unit, kind] / totals[unit] for c in (counts.cumsum(1), counts))
    angles = ends[:, None] - spans[:, None] * np.linspace(0, 1, 32)
    arcs = np.stack([np.sin(angles), -np.cos(angles)], axis=-1)
    radii = 0.2 + 0.28 * np.sqrt(totals[unit] / totals.max())
    wedges = centres[unit, None] + radii[:, None, None] * np.pad(arcs, ((0, 0), (0, 1), (0, 0)))
    draw_cells(ax, model, **_EMPTY)
    colours = [classes.colours[k] for k in kind]
    ax.add_collection(PolyCollection(list(wedges), facecolors=colours, linewidths=0))
    if legend:
        add_legend(ax, classes.names, classes.colours)
    return ax


def clusters(model: Model, of_code: ArrayLike | None = None, *, ax: Axes | None = None) -> Axes:
    """Colour, outline and number each unit's cluster: by default those that `jaxvq map` stored."""
    ax, groups, centres = axes(ax), _clusters(model, of_code), positions(model)
    colours = np.array(cluster_colours(groups.max() + 1))[groups]
    draw_cells(ax, model, facecolors=colours, edgecolors="#ffffff66", linewidths=0.5)
    for patch in patches(model, groups):
        own, group = centres[patch], groups[patch[0]]
        x, y = own[np.linalg.norm(own - np.median(own, axis=0), axis=1).argmin()]
        ax.text(x, y, str(group), ha="center", va="center_baseline", size=13, weight="bold", c=INK)
    return cluster_borders(model, groups, ax=ax)


def cluster_borders(
    model: Model, of_code: ArrayLike | None = None, *, colour: str = INK, ax: Axes | None = None
) -> Axes:
    """Draw the lines between clusters over another picture of the map."""
    ax, sides = axes(ax), borders(model, _clusters(model, of_code))
    if not ax.collections:
        draw_cells(ax, model, **_EMPTY)
    ax.add_collection(LineCollection(list(sides), colors=colour, linewidths=1.3, capstyle="round"))
    return ax


def _norm(model: Model, column: int) -> Normalize | None:
    """A log scale of colours for a column that the model sees on one."""
    scaler = scaler_of(model)
    origin, width = (0, 0) if scaler is None else scaler.tails(column).bend
    return AsinhNorm(width) if width and not origin else None


def _per_unit(model: Model, values: ArrayLike) -> np.ndarray:
    flat, n_units = np.ravel(values), len(positions(model))
    if len(flat) != n_units:
        raise ValueError(f"Expected one value for each of {n_units} units, got {len(flat)}.")
    return flat


def _codes(model: Model, X: Any) -> np.ndarray:
    if X is None:
        return estimator_of(model).labels_
    return np.asarray(X) if np.ndim(X) == 1 else estimator_of(model).predict(prepared(model, X))


def _clusters(model: Model, of_code: ArrayLike | None) -> np.ndarray:
    of_code = getattr(estimator_of(model), "clusters_", None) if of_code is None else of_code
    if of_code is None:
        raise ValueError("This map has no clusters. Pass each unit's, such as from cluster_codes.")
    return _per_unit(model, of_code).astype(int)
