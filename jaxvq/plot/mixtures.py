"""The sources of mixed rows, and each row's shares of them."""

from collections.abc import Sequence
from typing import Any, cast

import numpy as np
import scipy.sparse
from jaxtyping import ArrayLike, Float
from matplotlib.axes import Axes
from matplotlib.colors import to_rgba_array

from ..tables.pipelines import user_codebook
from ._style import add_legend, axes, distinct_colours

_MOST_BARS = 400


def sources(model: Any, *, names: Sequence[str] | None = None, ax: Axes | None = None) -> Axes:
    """Draw each code of a fitted model, or each row of a codebook, as a curve over the features."""
    codes = np.asarray(user_codebook(model) if hasattr(model, "fit") else model, float)
    if codes.ndim != 2:
        raise ValueError(f"Expected a codebook of shape (codes, d), got {codes.shape}.")
    ax, colours = _with_legend(ax, names, len(codes))
    for code, colour in zip(codes, colours, strict=True):
        ax.plot(code, color=colour)
    ax.set(xlabel="feature", ylabel="value")
    return ax


def shares(
    p: Float[ArrayLike, "rows codes"] | Any,
    *,
    image_shape: tuple[int, int] | None = None,
    names: Sequence[str] | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Draw the shares that `transform` gives, in the colours of `sources`.

    Up to 400 rows become stacked bars, sorted by their largest source. With `image_shape`, each
    row is a pixel instead, whose colour is the mix of its sources' colours.
    """
    p = np.asarray(cast(Any, p).toarray() if scipy.sparse.issparse(p) else p, float)
    if p.ndim != 2 or not p.size or not np.allclose(p.sum(axis=1), 1, 1e-3):
        raise ValueError(f"Expected rows of shares that sum to 1, got an array of shape {p.shape}.")
    if image_shape is not None and len(p) != np.prod(image_shape):
        raise ValueError(f"Cannot draw {len(p)} rows as the pixels of a {image_shape} image.")
    ax, colours = _with_legend(ax, names, p.shape[1])
    if image_shape is not None:
        ax.imshow(np.clip(p @ to_rgba_array(colours)[:, :3], 0, 1).reshape(*image_shape, 3))
        ax.set_axis_off()
        return ax
    order = np.lexsort((-p.max(axis=1), p.argmax(axis=1)))
    shown = order[np.linspace(0, len(p) - 1, min(len(p), _MOST_BARS)).astype(int)]
    edges, heights = np.linspace(0, len(p), len(shown) + 1), p[np.append(shown, shown[-1])]
    ax.stackplot(edges, heights.T, colors=colours, step="post", linewidth=0)
    ax.set(xlabel="rows, by their largest source", ylabel="share", xlim=(0, len(p)), ylim=(0, 1))
    return ax


def _with_legend(
    ax: Axes | None, names: Sequence[str] | None, n_codes: int
) -> tuple[Axes, list[str]]:
    names = [f"source {code}" for code in range(n_codes)] if names is None else names
    if len(names) != n_codes:
        raise ValueError(f"Expected a name for each of {n_codes} sources, got {len(names)}.")
    ax, colours = axes(ax), distinct_colours(n_codes)
    add_legend(ax, names, colours)
    return ax, colours
