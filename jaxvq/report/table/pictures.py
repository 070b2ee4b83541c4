"""The map's pictures, as data URIs.

Each shows the lattice and nothing else, edge to edge, so that the page can tell which unit is under
the pointer. Names, legends and scales are the page's own text.
"""

import base64
import io
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pandas as pd
from matplotlib import colormaps, style
from matplotlib.axes import Axes
from matplotlib.colors import to_hex
from matplotlib.figure import Figure

from ... import plot
from ...tables.mapping import MappedRows
from ...tables.pipelines import estimator_of, user_codebook
from .profiles import Feature

_LARGE, _SMALL = 900, 360  # pixels along the longer side


class Scale(NamedTuple):
    colours: list[str]
    low: str
    high: str
    label: str = ""


class Picture(NamedTuple):
    uri: str
    scale: Scale | None = None


class Pictures:
    """Draws a map, and knows the `box` (left, top, width, height) that every picture covers."""

    def __init__(self, mapped: MappedRows) -> None:
        self._mapped, self._model = mapped, mapped.model
        ax = plot.cluster_borders(self._model, ax=Figure().subplots())
        (left, right), (bottom, top) = ax.get_xlim(), ax.get_ylim()
        self.box = [float(side) for side in (left, top, right - left, bottom - top)]

    def clusters(self) -> Picture:
        return Picture(self._render(lambda ax: plot.clusters(self._model, ax=ax), outlined=False))

    def umatrix(self, unit: str) -> Picture:
        heights = estimator_of(self._model).umatrix()
        scale = _scale("magma_r", f"{heights.min():.2g}", f"{heights.max():.2g}", unit)
        return Picture(self._paint(heights, "magma_r", "#1aa3c8", _LARGE), scale)

    def hits(self) -> Picture:
        code = self._mapped.assignment.code
        uri = self._render(lambda ax: plot.hits(self._model, code, legend=False, ax=ax))
        return Picture(uri, _scale("viridis_r", "0", f"{self._mapped.hits.max():,}", "rows"))

    def labels(self, labels: pd.Series) -> Picture:
        code = self._mapped.assignment.code
        return Picture(
            self._render(lambda ax: plot.labels(self._model, labels, code, legend=False, ax=ax))
        )

    def plane(self, feature: Feature) -> Picture:
        return self.values(feature, user_codebook(self._model)[:, feature.column])

    def values(self, feature: Feature, of_unit: np.ndarray) -> Picture:
        """Colours follow the logarithm where the map does, or a tail would take most of them."""
        bent = feature.bend(of_unit)
        stops = feature.bend.undo(np.linspace(np.nanmin(bent), np.nanmax(bent), 3))
        low, middle, high = map(feature.spell, stops)
        scale = _scale("viridis", low, high, middle if feature.bend.width else "")
        return Picture(self._paint(bent, "viridis", "white", _SMALL), scale)

    def _paint(self, values: np.ndarray, cmap: str, lines: str, pixels: int) -> str:
        def draw(ax: Axes) -> Axes:
            if np.isnan(values).any():
                plot.cluster_borders(self._model, ax=ax)  # This lays down empty units first.
            plot.unit_values(self._model, values, label=None, cmap=cmap, ax=ax)
            return plot.cluster_borders(self._model, colour=lines, ax=ax)

        return self._render(draw, pixels, outlined=False)

    def _render(
        self, draw: Callable[[Axes], Axes], pixels: int = _LARGE, outlined: bool = True
    ) -> str:
        inches = 4.5 * np.array(self.box[2:]) / max(self.box[2:])
        image = io.BytesIO()
        with style.context("default"):
            figure = Figure(tuple(inches), dpi=pixels / 4.5)
            ax = draw(figure.add_axes((0, 0, 1, 1)))
            if outlined:
                plot.cluster_borders(self._model, colour="#5b6472", ax=ax)
            figure.savefig(image, format="webp", pil_kwargs={"quality": 88})
        return "data:image/webp;base64," + base64.b64encode(image.getvalue()).decode()


def _scale(cmap: str, low: str, high: str, label: str = "") -> Scale:
    return Scale([to_hex(c) for c in colormaps[cmap](np.linspace(0, 1, 9))], low, high, label)
