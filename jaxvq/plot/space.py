"""Codes where they lie among the data."""

from typing import Any

import numpy as np
from jaxtyping import ArrayLike
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection

from ..tables.pipelines import estimator_of, feature_names, prepared, user_codebook
from ._style import GREY, INK, axes, literal

_MOST_POINTS = 5000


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
        names = feature_names(model) or [f"x{j}" for j in range(codes.shape[1])]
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
    return (
        estimator.graph_.edges if hasattr(estimator, "graph_") else getattr(estimator, "edges_", [])
    )
