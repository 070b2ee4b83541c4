import numpy as np
from matplotlib.figure import Figure

from jaxvq import plot, soft


def test_codes_are_tiled_row_by_row():
    ax = plot.codebook_images(np.arange(12).reshape(3, 4), (2, 2), ax=Figure().subplots())
    sheet = ax.images[0].get_array()
    assert sheet[:2, 3:].tolist() == [[4, 5], [6, 7]] and sheet.mask[3:, 3:].all()


def test_curves_show_both_terms_and_their_sum():
    history = soft.History(np.array([3.0, 2]), np.array([1.0, 0]), np.ones((2, 1)))
    lines = plot.training_curves(history, ax=Figure().subplots()).lines
    assert {line.get_label(): list(line.get_ydata()) for line in lines} == {
        "D1 + D2": [4, 2], "D1": [3, 2], "D2": [1, 0],
    }  # fmt: skip
