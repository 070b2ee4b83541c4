import numpy as np
import pytest
from matplotlib.colors import to_rgb
from matplotlib.figure import Figure

from jaxvq import plot


def new_axes():
    return Figure().subplots()


def test_a_pixel_mixes_the_colours_of_its_sources():
    codebook, p = np.eye(2, 5), np.array([[1, 0], [0, 1], [0.25, 0.75]])
    lines = plot.sources(codebook, ax=new_axes()).lines
    np.testing.assert_array_equal([line.get_ydata() for line in lines], codebook)
    image = plot.shares(p, image_shape=(1, 3), ax=new_axes()).images[0].get_array()
    np.testing.assert_allclose(image[0], p @ [to_rgb(line.get_color()) for line in lines])


def test_each_band_has_the_area_of_its_source():
    p = np.random.default_rng(0).dirichlet([1, 2, 3], 50)
    ax = plot.shares(p, names=["a", "b", "c"], ax=new_axes())
    outlines = [band.get_paths()[0].vertices.T for band in ax.collections]
    np.testing.assert_allclose([abs(np.trapezoid(y, x)) for x, y in outlines], p.sum(axis=0))
    assert [text.get_text() for text in ax.get_legend().get_texts()] == ["a", "b", "c"]


@pytest.mark.parametrize(
    ("p", "settings", "message"),
    [
        (np.ones((4, 2)), {}, "sum to 1"),
        (np.eye(2), {"image_shape": (2, 2)}, "pixels"),
        (np.eye(2), {"names": ["a"]}, "a name for each"),
    ],
)
def test_bad_shares_are_refused(p, settings, message):
    with pytest.raises(ValueError, match=message):
        plot.shares(p, **settings)
