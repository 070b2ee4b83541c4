"""Codes as pictures."""

import math

import numpy as np
from jaxtyping import ArrayLike, Float
from matplotlib.axes import Axes

from ._style import add_scale, axes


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
