import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning

import jaxvq
from jaxvq import RecruitingRegressor

each_rule = pytest.mark.parametrize("rule", ["gas", "som"])


def bump(x):
    return x[:, 0] + np.exp(-np.sum((x - 0.7) ** 2, axis=1) / (2 * 0.08**2))


@each_rule
def test_recruiting_halves_the_test_error_on_a_bump(rule, rng):
    x, unseen = rng.random((2, 4000, 2))

    def error(recruit):
        models = (RecruitingRegressor(32, rule, recruit, random_state=seed) for seed in range(3))
        return np.mean([(m.fit(x, bump(x)).predict(unseen) - bump(unseen)) ** 2 for m in models])

    assert error(recruit=True) < error(recruit=False) / 2


@each_rule
@pytest.mark.parametrize("shift, dtype", [(0, np.uint8), (1e6, np.float32), (1e12, float)])
def test_a_plane_is_recovered_from_integers_and_far_from_the_origin(rule, shift, dtype, rng):
    x = rng.integers(256, size=(500, 2))
    y = x @ [[1, -2, 0], [3, 0.5, 1]] + 1e7
    model = RecruitingRegressor(4, rule, random_state=0).fit((x + shift).astype(dtype), y)
    np.testing.assert_allclose(model.predict((x + shift).astype(dtype)), y, rtol=0, atol=0.1)
    assert model.slopes_.shape == (4, 3, 2)


@each_rule
def test_rows_without_weight_teach_nothing(rule, rng):
    x = np.append(rng.random((99, 2)), [[1000, 1000]], axis=0)
    y, weight = np.append(x[:99, 0], -1e6), np.arange(100) < 99
    model = RecruitingRegressor(4, rule, random_state=0).fit(x, y, weight)
    assert model.codebook_.max() < 1 and model.score(x, y, weight) > 0.999


def test_a_far_row_does_not_make_training_diverge(rng):
    x = np.append(rng.random((999, 2)), [[1000, -1000]], axis=0)
    assert RecruitingRegressor(4, random_state=0).fit(x, x[:, 0]).score(x, x[:, 0]) > 0.99


@each_rule
def test_few_distinct_rows_and_a_constant_target(rule):
    x = np.repeat([[1, 1], [5, 5]], 3, axis=0)
    with pytest.warns(ConvergenceWarning, match="Only 2 distinct rows"):
        model = RecruitingRegressor(4, rule, random_state=0).fit(x, np.full(6, 3))
    np.testing.assert_allclose(model.predict(x), 3)


def test_a_seed_fixes_the_model_and_a_file_keeps_it(rng, tmp_path):
    table = pd.DataFrame(x := rng.random((200, 2)), columns=["a", "b"])
    model = RecruitingRegressor(4, n_epochs=3, random_state=7).fit(table, bump(x))
    jaxvq.save(model, tmp_path / "model.npz")
    for other in clone(model).fit(table, bump(x)), jaxvq.load(tmp_path / "model.npz"):
        assert np.array_equal(other.predict(table), model.predict(table))
        assert other.n_iter_ == 3 and other.predict(table).shape == (200,)
        with pytest.raises(ValueError, match=r"Expected \['a', 'b'\]"):
            other.predict(table[["b", "a"]])


@pytest.mark.parametrize(
    "settings, y, message",
    [
        ({"rule": "grid"}, [0, 1, 2, 3], "rule must be one of 'gas', 'som'"),
        ({"recruit": "no"}, [0, 1, 2, 3], "recruit must be one of"),
        ({}, [0, np.nan, 2, 3], "y contains NaN at row 1"),
        ({}, [0, 1, 2], "x has 4 rows, but y has 3"),
        ({}, None, "requires y"),
    ],
)
def test_bad_input_is_named(settings, y, message):
    with pytest.raises(ValueError, match=message):
        RecruitingRegressor(2, **settings).fit(np.arange(8).reshape(4, 2), y)
