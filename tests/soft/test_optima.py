"""Training from random starts reaches the optima that theory gives."""

import jax
import numpy as np
import optax
import pytest

from jaxvq import soft


def midpoints(count):
    return (np.arange(count) + 0.5) / count


def circle(count):
    angle = 2 * np.pi * midpoints(count)
    return np.column_stack([np.cos(angle), np.sin(angle)])


def torus(side):
    return np.hstack([np.repeat(circle(side), side, axis=0), np.tile(circle(side), (side, 1))])


def best_of(starts, x, n_codes, n, **options):
    fits = [
        soft.alternate(soft.Quantizer.init(x, n_codes, n, "exact", key=key), x, **options)
        for key in jax.random.split(jax.random.key(0), starts)
    ]
    return min(fits, key=lambda fit: fit[1].loss[-1])[0]


@pytest.mark.parametrize("n", [1, 2, 3, 5, 20])
def test_the_line(reference, n):
    """A segment has ends, so the unbounded line is its middle cell, scaled to unit length."""
    model = best_of(2, 6 * midpoints(2000)[:, None], 6, n, tol=1e-7, max_iter=1000)
    left, right = np.sort(model.codebook[:, 0])[2:4]
    cell = left + (right - left) * midpoints(2000)[:, None]
    loss = soft.evaluate(model, cell).loss / (right - left) ** 2
    assert loss == pytest.approx(reference["line"]["by_n"][str(n)]["D"], rel=1e-3)
    np.testing.assert_allclose(np.diff(np.sort(model.codebook[:, 0])), right - left, rtol=0.03)


@pytest.mark.slow
@pytest.mark.parametrize("n", [1, 2, 5, 20])
def test_the_circle(reference, n):
    model, expected = best_of(3, circle(2000), 8, n, tol=1e-8), reference["circle"]["by_n"][str(n)]
    assert soft.evaluate(model, circle(10_001)).loss == pytest.approx(expected["D"], rel=1e-3)
    np.testing.assert_allclose(
        np.linalg.norm(model.codebook, axis=1), expected["radius"], rtol=1e-3
    )


@pytest.mark.slow
@pytest.mark.parametrize(
    ("n_codes", "n", "best"),
    [(16, 20, 0.11332), (16, 2, 0.59669), (8, 20, 0.30642), (36, 2, 0.26239)],
)
def test_the_torus(n_codes, n, best):
    model = best_of(6, torus(45), n_codes, n, tol=1e-5, max_iter=200)
    assert soft.evaluate(model, torus(128)).loss == pytest.approx(best, rel=0.01)


@pytest.mark.slow
@pytest.mark.parametrize("n", [50, 100])
def test_a_factorial_code_emerges_under_softmax(reference, key, n):
    x, expected = torus(48), reference["torus_softmax"]["by_n"][str(n)]
    start = soft.Quantizer.init(x, 8, n, "softmax", key=key)
    model, _ = soft.train(start.plain(), x, optax.lbfgs(), steps=800, key=key)
    assert soft.evaluate(model, x).loss == pytest.approx(expected["D"], rel=1e-4)
    in_each_plane = np.sort(np.linalg.norm(model.codebook.reshape(8, 2, 2), axis=2))
    np.testing.assert_allclose(in_each_plane, [[0, expected["radius"]]] * 8, atol=0.02)
