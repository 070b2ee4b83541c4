"""Colours and lettering that every picture shares."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
from matplotlib import colormaps
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import AsinhNorm, hsv_to_rgb, to_hex
from matplotlib.patches import Patch

GREY = "#c9ccd1"
INK = "#1c2430"
# Okabe and Ito's colours for colour-blind readers, then three of Paul Tol's.
_CLASS_COLOURS: Sequence[str] = (
    "#0072b2 #e69f00 #009e73 #cc79a7 #56b4e9 #d55e00 #f0e442 #332288 #882255 #999933".split()
)
_CLUSTER_COLOURS = (
    "#b7a6de #ecd9a0 #eea3ad #9fd3c7 #a5c6ec #c5d68a #f2b482 #b3b8c2 #dfb0e0 #c2a284".split()
)
_N_RANGES = 5


class Classes(NamedTuple):
    """Labels reduced to a few that colours can tell apart, and each row's number among them."""

    of_row: np.ndarray
    names: list[str]
    colours: list[str]


def classes_of(labels: Sequence | np.ndarray | pd.Series) -> Classes:
    """The commonest labels, with the rest as "(other)"; numbers in order, and in ranges if many."""
    values, most = pd.Series(np.asarray(labels)), len(_CLASS_COLOURS)
    if pd.api.types.is_any_real_numeric_dtype(values) and values.notna().any():
        index, names = _number_classes(values.to_numpy(float), most)
        colours = [to_hex(c) for c in colormaps["viridis"](np.linspace(0, 0.95, len(names)))]
    else:
        kept = sorted(values.value_counts().index[:most], key=str)
        index, names = pd.Index(kept).get_indexer(values), list(map(str, kept))
        colours = list(_CLASS_COLOURS[: len(kept)])
    is_missing = values.isna().to_numpy()
    rests = [("(other)", "#7d838c", (index < 0) & ~is_missing), ("(missing)", GREY, is_missing)]
    for name, colour, rows in rests:
        if rows.any():
            index = np.where(rows, len(names), index)
            names.append(name)
            colours.append(colour)
    return Classes(index, names, colours)


def _number_classes(values: np.ndarray, most: int) -> tuple[np.ndarray, list[str]]:
    distinct = np.unique(values[~np.isnan(values)])
    if len(distinct) <= most:
        return np.searchsorted(distinct, values), [f"{value:.12g}" for value in distinct]
    shares = np.arange(_N_RANGES) / _N_RANGES
    starts = np.unique(np.nanquantile(values, shares, method="higher"))
    ends = distinct[np.append(np.searchsorted(distinct, starts[1:]), 0) - 1]
    names = [f"{start:.6g} to {end:.6g}" for start, end in zip(starts, ends, strict=True)]
    return np.searchsorted(starts, values, side="right") - 1, names


def cluster_colours(n_clusters: int) -> list[str]:
    """Light enough to write on."""
    hues = np.arange(len(_CLUSTER_COLOURS), n_clusters) * 0.618 % 1
    return _CLUSTER_COLOURS[:n_clusters] + [to_hex(hsv_to_rgb((h, 0.4, 0.85))) for h in hues]  # pyright: ignore


def distinct_colours(count: int) -> list[str]:
    """Strong ones while they last."""
    return [*_CLASS_COLOURS, *cluster_colours(count)][:count]


def axes(ax: Axes | None, size: tuple[float, float] | None = None) -> Axes:
    if ax is not None:
        return ax
    import matplotlib.pyplot as plt  # Slow to load, and a report draws without it.

    return plt.subplots(figsize=size, layout="constrained")[1]


def literal(text: object) -> str:
    """Text that matplotlib will not read as mathematics."""
    return str(text).replace("$", r"\$")


def add_scale(ax: Axes, colours: ScalarMappable, label: object) -> None:
    bar = ax.figure.colorbar(colours, cax=ax.inset_axes((1.03, 0, 0.04, 1)))
    if isinstance(colours.norm, AsinhNorm):  # Its own ticks are powers of ten, often only one.
        ticks = [
            float(f"{value:.3g}") for value in colours.norm.inverse(np.linspace(0.05, 0.95, 4))
        ]
        bar.set_ticks(ticks, labels=[f"{tick:,.10g}" for tick in ticks])
        bar.minorticks_off()
    bar.set_label(literal(label))
    bar.outline.set_visible(False)  # pyright: ignore


def add_legend(
    ax: Axes, names: Sequence[str], colours: Sequence[str], curves: Sequence[Artist] = ()
) -> None:
    """The names are those of the curves, and then of the colours."""
    keys = [*curves, *(Patch(color=colour) for colour in colours)]
    legend = ax.legend(
        keys, [" "] * len(keys), frameon=False, loc="center left", bbox_to_anchor=(1, 0.5)
    )
    # Set afterwards, since a legend drops labels that start with an underscore.
    for text, name in zip(legend.get_texts(), names, strict=True):
        text.set_text(literal(name))
