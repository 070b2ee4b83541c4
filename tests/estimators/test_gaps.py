import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from sklearn import clone
from sklearn.metrics.pairwise import nan_euclidean_distances

from jaxvq import SOM, KMeans


@pytest.fixture
def holed(blobs, rng):
    x = np.where(rng.random(blobs.shape) < 0.15, np.nan, blobs)
    x[3] = np.nan
    return x


@pytest.mark.parametrize(
    "model",
    [KMeans(5), SOM((4, 5)), SOM((4, 5), method="online"), SOM((4, 5), init="random")],
    ids=str,
)
def test_rows_take_part_through_their_present_values(blobs, holed, model):
    before = holed.copy()
    model.set_params(allow_missing=True, random_state=0).fit(holed)
    some, table = ~np.isnan(holed).all(axis=1), nan_euclidean_distances(holed, model.codebook_)
    np.testing.assert_allclose(model.transform(holed), table, atol=1e-6)
    np.testing.assert_array_equal(model.labels_, np.where(some, table.argmin(axis=1), -1))
    assert model.quantization_error(holed) == pytest.approx(table[some].min(axis=1).mean())
    assert model.counts_.sum() == some.sum() and model.predict(holed[3:4]) == -1
    filled = model.fill(holed)
    np.testing.assert_array_equal(np.where(np.isnan(holed), np.nan, filled), before)
    np.testing.assert_array_equal(holed, before)
    by_mean = np.where(np.isnan(holed), np.nanmean(holed, axis=0), holed)
    assert np.mean((filled - blobs)[some] ** 2) < 0.6 * np.mean((by_mean - blobs)[some] ** 2)
    assert np.isnan(filled[3]).all() and np.isfinite(model.partial_fit(holed).codebook_).all()


def test_centres_are_the_means_of_the_present_values(holed):
    model = KMeans(5, tol=0, allow_missing=True, random_state=0).fit(holed)
    means = [np.nanmean(holed[model.labels_ == k], axis=0) for k in range(5)]
    np.testing.assert_allclose(model.cluster_centers_, means)


def test_infinity_and_an_empty_column_are_still_refused():
    with pytest.raises(ValueError, match="infinity at row 1, column 0"):
        KMeans(1, allow_missing=True).fit([[np.nan, 1], [np.inf, 2]])
    with pytest.raises(ValueError, match="Column 0"):
        KMeans(1, allow_missing=True).fit([[np.nan, 1], [np.nan, 2]])


def test_pieces_weigh_each_feature_by_the_rows_that_had_it():
    model = KMeans(1, allow_missing=True).fit([[0, 0]] + [[0, np.nan]] * 99)
    np.testing.assert_allclose(model.partial_fit([[101, 10]]).cluster_centers_, [[1, 5]])
    with pytest.raises(ValueError, match="no mean"):
        model.quantization_error([[np.nan, np.nan]])


def test_a_masked_value_is_a_gap():
    x = np.ma.masked_equal([[1, 2], [3, -999]], -999)
    assert KMeans(1, allow_missing=True).fit(x).cluster_centers_.tolist() == [[2, 2]]
    with pytest.raises(ValueError, match="row 1, column 1"):
        KMeans(1).fit(x)


def test_none_and_na_are_gaps():
    rows = [[0, 1], [1, None], [10, 9], [None, 11]]
    model = KMeans(2, allow_missing=True, random_state=0)
    expected = clone(model).fit(np.array(rows, float)).codebook_
    with_na = [[pd.NA if value is None else value for value in row] for row in rows]
    for x in (
        rows,
        pd.DataFrame(with_na),
        pd.DataFrame(rows, dtype="Int64"),
        jnp.array(np.array(rows, float)),
    ):
        np.testing.assert_array_equal(clone(model).fit(x).codebook_, expected)
    with pytest.raises(ValueError, match="NaN at row 1, column 1"):
        KMeans(2).fit(rows)
