"""The codes, as images or where they lie among the data."""

import math
from typing import Any

import numpy as np
from jaxtyping import ArrayLike, Float
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection

from ..io import default_names
from ..tables.pipelines import estimator_of, feature_names, prepared, user_codebook
from ._style import GREY, INK, add_scale, axes, literal

_MOST_POINTS = 5000


def codebook_images(
    codebook: Float[ArrayLike, "codes d"],
    image_shape: tuple[int, int],
    *,
    columns: int | None = None,
    limits: tuple[float, float] | None = None,
    label: str | None = "value",
    ax: Axes | None = None,
) -> Axes:
    """Draw each row as a grey image, darker for larger values, all on one scale (`limits`).

    `label` names the scale; None leaves it out.
    """
    images = np.asarray(codebook, float)
    if images.ndim != 2 or images.shape[1] != math.prod(image_shape):
        raise ValueError(f"Cannot draw rows of shape {images.shape} as {image_shape} images.")
    columns = columns or math.ceil(math.sqrt(len(images)))
    padding = (0, -len(images) % columns), (0, 1), (0, 1)
    tiles = np.pad(images.reshape(-1, *image_shape), padding, constant_values=np.nan)
    sheet = np.vstack([np.hstack(list(row)) for row in np.split(tiles, len(tiles) // columns)])
    ax = axes(ax)
    low, high = limits or (None, None)
    image = ax.imshow(sheet[:-1, :-1], cmap="gray_r", vmin=low, vmax=high)
    if label is not None:
        add_scale(ax, image, label)
    ax.set_axis_off()
    return ax


def prototypes(
    model: Any,
    X: Any = None,
    *,
    features: tuple[int, int] | None = None,
    edges: ArrayLike | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Draw the codes and the graph that joins them, over up to 5,000 rows of `X`.

    Args:
        model: A fitted estimator or pipeline, or a codebook.
        X: Rows to draw underneath.
        features: The two features to draw. By default, data with more than two is projected on
            the codes' first two principal axes.
        edges: Pairs of codes to join; by default the model's own graph, if it has one.
        ax: Where to draw.
    """
    ax, is_model = axes(ax), hasattr(model, "fit")
    codes = np.asarray(user_codebook(model) if is_model else model, float)
    rows = codes[:0] if X is None else _some_rows(X, feature_names(model))
    if features is None and codes.shape[1] > 2:
        if is_model:  # Project what the estimator sees, so that no unit swamps the others.
            codes = np.asarray(estimator_of(model).codebook_, float)
            rows = np.asarray(prepared(model, rows)) if len(rows) else rows
        centre = codes.mean(axis=0)
        plane = np.linalg.eigh((codes - centre).T @ (codes - centre))[1][:, :-3:-1]
        codes, rows = (codes - centre) @ plane, (rows - centre) @ plane
        titles = ["first principal axis", "second principal axis"]
    else:
        names = feature_names(model) or default_names(codes.shape[1])
        pair = list(features or (0, 1))
        codes, rows = (np.pad(points, ((0, 0), (0, 1)))[:, pair] for points in (codes, rows))
        titles = [[*names, ""][j] for j in pair]  # One feature is drawn along a line.

    ax.scatter(*rows.T, s=6, color=GREY, linewidths=0)
    pairs = np.asarray(_own_edges(estimator_of(model)) if edges is None else edges, int)
    ax.add_collection(LineCollection(list(codes[pairs]), colors="#0072b2", linewidths=0.8))
    ax.scatter(*codes.T, s=16, color=INK, linewidths=0, zorder=3)
    ax.set(xlabel=literal(titles[0]), ylabel=literal(titles[1]))
    return ax


def _some_rows(X: Any, names: list[str] | None) -> np.ndarray:
    rows = np.asarray(X[names] if names and hasattr(X, "columns") else X)
    return rows[:: -(-len(rows) // _MOST_POINTS)].astype(float)


def _own_edges(estimator: Any) -> Any:
    if hasattr(estimator, "graph_"):
        return estimator.graph_.edges
    return getattr(estimator, "edges_", [])
