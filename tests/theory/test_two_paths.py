import numpy as np
import pytest

from jaxvq import hard, theory


@pytest.fixture
def x(rng):
    return rng.uniform(size=(500, 2))


@pytest.mark.parametrize("name", ["kmeans", "heskes"])
def test_the_exact_encoder_with_one_event_is_a_rule(rules, plane, x, name):
    both = theory.bridge(rules[name], plane, x)
    np.testing.assert_allclose(both.probabilities, both.psi, atol=1e-14)
    assert both.soft_energy == pytest.approx(both.hard_energy, rel=1e-12)
    assert both.soft_energy == pytest.approx(hard.energy(rules[name], plane, x), rel=1e-12)


def test_a_leak_changes_the_winner_so_it_is_not_kohonens_rule(rules, plane, x):
    leaked = theory.bridge(rules["heskes"], plane, x).probabilities
    assert (leaked.argmax(axis=1) != theory.psi_table(rules["som"], plane, x).argmax(axis=1)).any()
    with pytest.raises(ValueError, match="not KohonenRule"):
        theory.bridge(rules["som"], plane, x)


def test_a_softmax_energy_falls_to_the_hard_one(rules, plane, x):
    betas = np.geomspace(1, 1e4, 5)
    softer = np.array([theory.softmax_energy(plane, x, beta) for beta in betas])
    excess = softer - hard.energy(rules["kmeans"], plane, x)
    assert (np.diff(excess) < 0).all() and 0 < excess[-1] < 1e-7
    assert (excess <= np.log(len(plane)) / (2 * betas)).all()
    as_a_rule = theory.energy(rules["softmax"], plane, x).value
    assert theory.softmax_energy(plane, x, 64) == pytest.approx(as_a_rule, rel=1e-12)
