import subprocess
import sys

import equinox as eqx
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.integrate
import scipy.special

from jaxvq import hard, theory

UNIFORM = theory.PiecewiseConstant()


def close(estimate, expected, tolerance=1e-11):
    np.testing.assert_allclose(np.squeeze(estimate.value), expected, rtol=0, atol=tolerance)


def column(*values):
    return np.array(values, float)[:, None]


@pytest.mark.parametrize("shape", ["uniform", "step"])
def test_reference_energies(reference, rules, w, name, shape):
    etas, case = reference["energies_1d"]["eta"], reference["energies_1d"][shape]
    expected, given = case[name], (rules[name], w, theory.PiecewiseConstant(**case["density"]))
    close(theory.energy(*given), expected["E"])
    close(theory.mean_update(*given), expected["G"])
    close(theory.energy_gradient(*given), expected["grad_E"], 2e-9)
    for eta, value in zip(etas, expected["E_eta"], strict=True):
        close(theory.cellular_energy(*given, eta), value)
    jacobian = theory.update_jacobian(*given).value
    assert np.abs(jacobian - jacobian.T).max() == pytest.approx(expected["asymmetry"], abs=2e-9)
    wide, thin = (theory.tube_energy(*given, eta).value for eta in etas[-2:])
    slope = np.log(wide / thin) / np.log(etas[-2] / etas[-1])
    assert slope == pytest.approx(expected["slope"], abs=1e-4)


def test_reference_coincident_prototypes(reference, rules, name):
    for t, expected in zip(
        [-1e-12, 0, 1e-12], reference["coincident_prototypes"][name], strict=True
    ):
        close(
            theory.energy(rules[name], column(0.3 - t, 0.3 + t, 0.6, 0.9), UNIFORM), expected, 1e-10
        )


def test_reference_density_jump(reference):
    case, rule = reference["density_jump"], hard.KMeansRule()
    density = theory.PiecewiseConstant([0, 2])
    for t, value, slope in zip(case["t"], case["E"], case["dE_dt"], strict=True):
        close(theory.energy(rule, column(t - 1, 1), density), value)
        gradient = theory.energy_gradient(rule, column(t - 1, 1), density, step=1e-6)
        assert gradient.value[0, 0] == pytest.approx(slope, abs=1e-7)
    energies = [
        theory.cellular_energy(rule, column(t - 1, 1), density, 0.2).value
        for t in -0.2 + np.array([-1e-7, 0, 1e-7])
    ]
    np.testing.assert_allclose(np.diff(energies) / 1e-7, case["E_eta_slopes"], atol=1e-6)


def test_jumps_are_found_wherever_they_lie(rules, w):
    """Each prototype holds the interval of radius r round it."""
    close(theory.energy(rules["reach"], w, UNIFORM), len(w) * 0.1**3 / 3, 1e-14)
    close(theory.mean_update(rules["reach"], w, UNIFORM), 0, 1e-14)


def test_the_observable_rule_on_a_line(rules, w):
    """A prototype is seen from up to 1 / 2(1 - gamma) of the way to each neighbour."""
    codes = np.sort(w[:, 0])
    reach = np.diff(codes) / (2 * (1 - 0.4))
    sides = np.concatenate([reach, reach, [codes[0], 1 - codes[-1]]])
    close(theory.energy(rules["gamma"], w, UNIFORM), np.sum(sides**3) / 6, 1e-14)


def test_a_smooth_rule_against_scipy(rules, w):
    def cost(v):
        squared = (v - w[:, 0]) ** 2
        return scipy.special.softmax(-64 * squared) @ squared / 2

    expected = scipy.integrate.quad(cost, 0, 1, epsabs=1e-14, epsrel=1e-14)[0]
    close(theory.energy(rules["softmax"], w, UNIFORM), expected, 1e-13)


def test_a_wall_adds_its_term_to_the_gradient(rules, w):
    """Half the fall of the cost across a wall goes to each of the wall's two prototypes."""
    rule, order = rules["som"], w[:, 0].argsort()
    expected = -theory.mean_update(rule, w, UNIFORM).value[:, 0]
    for pair in zip(order, order[1:], strict=False):
        wall = w[list(pair)].mean()
        before, after = theory.psi_table(rule, w, column(wall - 1e-9, wall + 1e-9))
        expected[list(pair)] += (before - after) @ (wall - w[:, 0]) ** 2 / 4
    close(theory.energy_gradient(rule, w, UNIFORM), expected, 1e-9)


def test_a_box_knows_its_error():
    """Four square cells, under the density 2 v_0, which leaves E as it is for a uniform one."""
    w = np.array([[0.25, 0.25], [0.25, 0.75], [0.75, 0.25], [0.75, 0.75]])
    box = theory.Box([0, 0], [1, 1], lambda v: v[:, 0], n_points=2**14)
    energy, update = (f(hard.KMeansRule(), w, box) for f in (theory.energy, theory.mean_update))
    assert abs(energy.value - 1 / 48) < 4 * energy.error < 1e-4
    assert (np.abs(update.value - [1 / 96, 0]) < 4 * update.error).all()
    assert update.error.max() < 1e-4


def test_rows_give_their_mean_and_its_standard_error(rules, plane, rng):
    x = rng.uniform(size=(1003, 2))
    costs = np.min(np.sum((x[:, None] - plane) ** 2, axis=2), axis=1) / 2
    energy = theory.energy(rules["kmeans"], plane, x)
    close(energy, costs.mean(), 1e-15)
    assert energy.error == pytest.approx(costs.std() / np.sqrt(len(x)), rel=0.5)
    close(theory.energy(rules["som"], plane, x), hard.energy(rules["som"], plane, x))


def test_the_tube_on_a_line(w):
    close(theory.tube_measure(w, UNIFORM, 0.01), 0.03)
    close(theory.tube_measure(w, UNIFORM, 0.01, walls="bisectors"), 0.06)
    close(theory.tube_measure(w, UNIFORM, 5), 1)
    close(theory.tube_measure(column(0.3, 0.3, 0.7), UNIFORM, 0.01), 0.01)


def test_the_tube_in_a_square():
    w = np.array([[0.3, 0.4], [0.7, 0.6]])
    area = theory.tube_measure(w, theory.Box([0, 0], [1, 1]), 0.1)
    assert abs(area.value - 0.1 * np.sqrt(1.25)) < 4 * area.error < 2e-3


def test_the_tube_follows_walls_and_not_whole_bisectors(plane, rng):
    """A point is in the tube if the circle of radius eta / 2 round it reaches another cell."""
    x = rng.uniform(size=(300, 2))
    around = x[:, None] + 0.05 * theory.circle(360)
    winners = np.sum((around[:, :, None] - plane) ** 2, axis=3).argmin(axis=2)
    np.testing.assert_array_equal(theory.in_tube(plane, x, 0.1), np.ptp(winners, axis=1) > 0)


class Returning(eqx.Module):
    function: object

    def psi(self, prototypes, v):
        return self.function(prototypes[:, 0], v[0])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda w: theory.energy("som", w, UNIFORM), "Expected a rule"),
        (lambda w: theory.energy(hard.KMeansRule, w, UNIFORM), "Expected a rule"),
        (lambda w: theory.energy(Returning(lambda w, v: v), w, UNIFORM), "one weight per"),
        (lambda w: theory.energy(Returning(lambda w, v: jnp.log(w - v)), w, UNIFORM), "not finite"),
        (lambda w: theory.energy(Returning(lambda w, v: w * v * 1e9 % 1), w, UNIFORM), "too rough"),
        (lambda w: theory.energy(hard.KMeansRule(), w[:, 0], UNIFORM), "reshape"),
        (lambda w: theory.energy(hard.KMeansRule(), w * np.nan, UNIFORM), "NaN"),
        (lambda w: theory.energy(hard.KMeansRule(), w, np.ones((5, 2))), "has 2 features"),
        (lambda w: theory.cellular_energy(hard.KMeansRule(), w, UNIFORM, -1), "eta must"),
        (lambda w: theory.energy_gradient(hard.KMeansRule(), w, UNIFORM, step=0), "step must"),
        (lambda w: theory.tube_measure(w, UNIFORM, 0.1, walls="all"), "walls must"),
        (lambda w: theory.PiecewiseConstant([1, 0]), "rising"),
        (lambda w: theory.PiecewiseConstant([0, 1], [1, 2]), "one per piece"),
        (lambda w: theory.PiecewiseConstant([0, 1, 2], [1, -1]), "never negative"),
        (lambda w: theory.Box([0, 0], [1, 0]), "low < high"),
        (lambda w: theory.Box([0, 0], [1, 1], lambda v: v), "one per point"),
    ],
)
def test_bad_input(w, call, message):
    with pytest.raises(ValueError, match=message):
        call(w)


def test_it_is_float64_without_a_setting_or_a_heavy_import():
    code = (
        "import sys, jax; from jaxvq import hard, theory\n"
        "e = theory.energy(hard.KMeansRule(), [[0.5]], theory.PiecewiseConstant())\n"
        "assert abs(e.value - 1 / 24) < 1e-16 and not jax.config.jax_enable_x64\n"
        "assert not {'sklearn', 'pandas', 'matplotlib'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)
