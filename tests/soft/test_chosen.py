import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxvq import soft


@pytest.fixture
def problem(rng):
    return rng.normal(size=(100, 4)) / 2, rng.normal(size=(6, 4))


def errors(x, codebook, events):
    return np.sum((x - codebook[np.asarray(events)].mean(axis=-2)) ** 2, axis=-1)


def least_errors(x, codebook, n_events):
    every = list(itertools.combinations_with_replacement(range(len(codebook)), n_events))
    return errors(x[:, None], codebook, every).min(axis=1)


@pytest.mark.parametrize("n_events", [1, 2])
def test_a_beam_that_holds_every_code_finds_the_best_pair(problem, n_events):
    events = soft.choose_events(*problem, n_events, beam=99, sweeps=0)
    assert events.shape == (100, n_events) and events.dtype == np.int32
    np.testing.assert_allclose(errors(*problem, events), least_errors(*problem, n_events))


def test_the_beam_is_that_of_a_plain_search_over_distinct_multisets(problem):
    x, codebook = problem
    codes, expected = codebook - codebook.mean(axis=0), []
    for total in 4 * (x - codebook.mean(axis=0)):
        beam = [()]
        for _ in range(4):
            longer = {tuple(sorted((*events, y))) for events in beam for y in range(6)}
            beam = sorted(longer, key=lambda e: np.sum((total - codes[list(e)].sum(0)) ** 2))[:3]
        expected.append(beam[0])
    found = soft.choose_events(x, codebook, 4, beam=3, sweeps=0)
    np.testing.assert_array_equal(np.sort(found), expected)


def test_local_search_ends_where_no_single_change_helps(problem):
    events = np.asarray(soft.choose_events(*problem, 4, sweeps=10))
    for slot, code in itertools.product(range(4), range(6)):
        changed = np.where(np.arange(4) == slot, code, events)
        assert (errors(*problem, events) <= errors(*problem, changed) + 1e-6).all()


def test_far_rows_and_traced_rows_get_the_same_events(problem):
    x, codebook = problem
    expected = soft.choose_events(x, codebook, 4, sweeps=10)
    far = soft.choose_events(x + 1e9, codebook + 1e9, 4, sweeps=10)
    np.testing.assert_array_equal(far, expected)

    def loss(codebook):
        events = soft.choose_events(jnp.asarray(x), codebook, 4, sweeps=10)
        return jnp.sum(soft.mean_code(events, codebook))

    gradient = jax.jit(jax.grad(loss))(jnp.asarray(codebook))
    np.testing.assert_array_equal(4 * gradient[:, 0], np.bincount(np.ravel(expected), minlength=6))


def test_bad_input_is_named(problem):
    x, codebook = problem
    with pytest.raises(ValueError, match="3 features"):
        soft.choose_events(x[:, :3], codebook, 2)
    with pytest.raises(ValueError, match="beam"):
        soft.choose_events(x, codebook, 2, beam=0)
    x[7, 1] = np.nan
    with pytest.raises(ValueError, match="row 7, column 1"):
        soft.choose_events(x, codebook, 2)


def test_far_codes_never_make_a_choice_worse_than_the_nearest_code(rng):
    x, codes = rng.normal(size=(300, 3)), rng.normal(size=(8, 3)) * np.c_[[1] * 6 + [300] * 2]
    error = np.sum((x - codes[np.asarray(soft.choose_events(x, codes, 4))].mean(axis=1)) ** 2, 1)
    nearest = np.sum((x[:, None] - codes) ** 2, axis=2).min(axis=1)
    assert (error <= nearest + 1e-3).all() and error.mean() < 0.95 * nearest.mean()
