import numpy as np
import pytest

from jaxvq import theory

DESCENDING = {"kmeans", "neural_gas", "heskes"}
CONTINUOUS = {"kmeans", "heskes"}


def answers(found):
    questions = found.gradient_field, found.descends_energy, found.equal_limits, found.continuous
    return [answer.holds for answer in questions]


def expected(name):
    return [name in DESCENDING] * 3 + [name in CONTINUOUS]


@pytest.mark.parametrize(
    "density",
    # In the last, a wall lies exactly on a jump of the density.
    [
        None,
        theory.PiecewiseConstant([0, 0.4, 1], [3, 8]),
        theory.PiecewiseConstant([0, 0.48, 1], [3, 8]),
    ],
)
def test_on_a_line(rules, w, name, density):
    found = theory.diagnose(rules[name], w, density)
    assert answers(found) == expected(name)
    assert found.tube_order.value == pytest.approx(1, abs=0.005)


@pytest.mark.slow
def test_in_a_square(rules, plane, name):
    found = theory.diagnose(rules[name], plane, theory.Box([0, 0], [1, 1], n_points=2**16))
    assert answers(found) == expected(name)
    assert found.tube_order.value == pytest.approx(1, abs=0.1)


@pytest.mark.parametrize(("origin", "unit"), [(0, 1e-6), (0, 1e6), (1e5, 1)])
@pytest.mark.parametrize("name", ["som", "heskes"])
def test_units_change_no_answer(rules, w, name, origin, unit):
    density = theory.PiecewiseConstant([origin, origin + unit])
    assert answers(theory.diagnose(rules[name], origin + unit * w, density)) == expected(name)


def test_a_fixed_point_is_no_special_case(rules):
    assert answers(theory.diagnose(rules["kmeans"], theory.line(4))) == [True] * 4


def test_a_users_rule_can_descend_something_other_than_its_energy(rules, w):
    """Soft k-means descends the free energy, a log-sum-exp."""
    assert answers(theory.diagnose(rules["softmax"], w)) == [True, False, True, True]


def test_few_rows_leave_the_question_open(rules, plane, rng):
    found = theory.diagnose(rules["som"], plane, rng.uniform(size=(200, 2)))
    assert found.gradient_field.holds is None and not found.gradient_field
    assert "undecided" in str(found)


def test_the_evidence(reference, rules, w):
    found, known = theory.diagnose(rules["som"], w), reference["energies_1d"]["uniform"]["som"]
    np.testing.assert_allclose(found.update.value[:, 0], known["G"], atol=1e-11)
    np.testing.assert_allclose(found.gradient.value[:, 0], known["grad_E"], atol=2e-9)
    miss = np.linalg.norm(np.add(known["G"], known["grad_E"]))
    assert found.descends_energy.discrepancy == pytest.approx(miss, rel=1e-6)
    assert len(found.meetings) == 6 and len(str(found).splitlines()) == 5


def test_prototypes_that_cannot_tell(rules, w):
    with pytest.raises(ValueError, match="at least 3"):
        theory.diagnose(rules["kmeans"], w[:2])
    with pytest.raises(ValueError, match="Prototypes 1 and 3 coincide"):
        theory.diagnose(rules["kmeans"], w[[0, 1, 2, 1]])
    with pytest.raises(ValueError, match="No data lies near a wall"):
        theory.diagnose(rules["som"], w + 10)
