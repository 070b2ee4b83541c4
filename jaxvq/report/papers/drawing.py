"""What the figures share."""

import io
from typing import NamedTuple, Self

import numpy as np
from jaxtyping import Float
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure

from ...graphs import Graph

# Okabe and Ito's colours, which colour-blind readers can tell apart.
COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000", "#8a8a8a")
BLUE, RED, GREEN, *_, BLACK, GREY = COLOURS


class Picture(NamedTuple):
    """A figure, and the name of its file."""

    name: str
    caption: str
    png: bytes

    @classmethod
    def of(cls, figure: Figure, name: str, caption: str) -> Self:
        buffer = io.BytesIO()
        figure.savefig(buffer, format="png", dpi=110)
        return cls(f"{name}.png", caption, buffer.getvalue())


def panels(
    rows: int, columns: int, size: tuple[float, float] = (3.2, 3.0), *, share: bool = False
) -> tuple[Figure, list[Axes]]:
    """A grid of axes, each of about `size` inches."""
    figure = Figure(figsize=(columns * size[0], rows * size[1]), layout="constrained")
    axes = list(figure.subplots(rows, columns, squeeze=False, sharex=share, sharey=share).flat)
    for ax in axes:
        ax.set_prop_cycle(color=COLOURS)
        ax.spines[["top", "right"]].set_visible(False)
    return figure, axes


def legend_below(figure: Figure, ax: Axes, columns: int = 4) -> None:
    handles, labels = ax.get_legend_handles_labels()
    figure.legend(handles, labels, loc="outside lower center", ncols=columns, frameon=False)


def draw_codes(
    ax: Axes,
    title: str,
    x: Float[np.ndarray, "rows 2"],
    codebook: Float[np.ndarray, "codes 2"],
    graph: Graph | None,
) -> None:
    """Codes over their data, joined by the edges of their graph."""
    ax.scatter(*x.T, s=2, color="0.8", linewidths=0)
    if graph is not None:
        ax.add_collection(LineCollection(list(codebook[graph.edges]), color=BLUE, linewidth=0.9))
    ax.scatter(*codebook.T, s=16, color=RED, zorder=3)
    ax.set(title=title, aspect="equal")
    ax.set_axis_off()
