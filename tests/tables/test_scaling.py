import numpy as np
import pandas as pd
import pytest
from scipy.stats import skew
from sklearn.preprocessing import StandardScaler

from jaxvq.tables.scaling import ColumnScaler


@pytest.mark.parametrize("method", ["robust", "standard"])
def test_tame_columns_are_only_standardised(rng, method):
    x = np.column_stack([rng.normal(50, 3, 500), rng.random(500), np.full(500, 0.1)])
    x[3, 1] = np.nan
    scaled = ColumnScaler(method).fit_transform(x)
    np.testing.assert_allclose(scaled, StandardScaler().fit_transform(x), atol=1e-9)


@pytest.mark.parametrize("seed", range(5))
def test_long_tails_are_shortened_and_can_be_undone(seed):
    rng = np.random.default_rng(seed)
    tail = rng.lognormal(3, 1.5, 2000)
    x = np.column_stack([tail, tail * (rng.random(2000) < 0.7), 5 - tail, rng.standard_t(1, 2000)])
    scaler = ColumnScaler().fit(x)
    scaled = scaler.transform(x)
    assert scaler.width_.all() and abs(scaled).max() < 10 and abs(skew(scaled)).max() < 2.5
    np.testing.assert_allclose(scaler.inverse_transform(scaler.rescale(x)), x, atol=1e-9)


@pytest.mark.parametrize(
    "wrong", [[300], [-999], [-999] * 150, [9999] * 40, [-1e140, 1e140], np.linspace(300, 900, 30)]
)
def test_wild_values_leave_the_others_as_they_were(rng, wrong):
    clean = rng.normal(size=(1000, 2)) + 10 * rng.integers(2, size=(1000, 2))
    x = np.vstack([clean, np.column_stack([wrong, np.zeros(len(wrong))])])
    scaler = ColumnScaler(gaps=True).fit(x)
    scaled = scaler.transform(x)[:, 0]
    np.testing.assert_allclose(scaled[:1000], StandardScaler().fit_transform(clean)[:, 0])
    assert np.isnan(scaled[1000:]).all() and scaler.wild(x).sum() == len(wrong)
    clipped = scaler.set_params(gaps=False).transform(x)[1000:, 0]
    assert np.isin(clipped, [scaled[:1000].min(), scaled[:1000].max()]).all()


def test_a_small_distant_group_is_not_wild(rng):
    x = rng.normal(size=(1000, 1)) + 80 * (np.arange(1000) < 30)[:, None]
    assert not ColumnScaler().fit(x).wild(x).any()


def test_a_large_normal_sample_has_no_wild_value(rng):
    x = rng.normal(size=(200_000, 3))
    assert not ColumnScaler().fit(x).wild(x).any()


def test_a_column_without_values_is_refused():
    with pytest.raises(ValueError, match="Column 1 has no value"):
        ColumnScaler().fit([[1, np.nan], [2, np.nan]])


@pytest.mark.parametrize(
    "tiers", [[19, 49, 99], [9.99, 19.99, 49.99, 99.99], [5, 9, 99], [299, 499, 999]]
)
def test_a_top_price_of_nines_is_no_stand_in(rng, tiers):
    x = rng.choice(tiers, (1000, 1)).astype(float)
    assert not ColumnScaler().fit(x).wild(x).any()


def test_a_refused_refit_keeps_the_names_of_the_columns(rng):
    table = pd.DataFrame(rng.normal(size=(50, 2)), columns=["a", "b"])
    scaler = ColumnScaler().fit(table)
    with pytest.raises(ValueError):
        scaler.fit(table[["b", "a"]] * np.inf)
    assert list(scaler.feature_names_in_) == ["a", "b"]
