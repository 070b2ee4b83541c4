import numpy as np
import pytest

from jaxvq import soft, theory


def by_definition(x, p, codebook, n):
    spread = np.sum(p * np.sum((x[:, None] - codebook) ** 2, axis=2), axis=1).mean()
    return 2 / n * spread, 2 * (n - 1) / n * np.sum((x - p @ codebook) ** 2, axis=1).mean()


def test_reference_line(reference):
    for n, expected in reference["line"]["by_n"].items():
        d1, d2 = theory.line_distortion(int(n))
        found = {"s": theory.line_overlap(int(n)), "D1": d1, "D2": d2, "D": d1 + d2}
        assert found == pytest.approx(expected, abs=1e-12)


@pytest.mark.parametrize("overlap", [0, 0.2, 0.5, None])
def test_the_line_at_any_overlap(overlap):
    x, codes = theory.line(10_000), np.arange(-1.0, 3)[:, None]
    p = theory.line_probability(x - codes.T, 3, overlap)
    np.testing.assert_allclose(p.sum(axis=1), 1)
    assert theory.line_distortion(3, overlap) == pytest.approx(
        by_definition(x, p, codes, 3), abs=1e-8
    )


def test_the_trapezium_is_the_optimal_encoder():
    x, codes = theory.line(200, 3), np.arange(4.0)[:, None]
    assert soft.duality_gap(x, theory.line_probability(x - codes.T, 5), codes, 5).max() < 1e-12


def test_reference_torus(reference):
    for case in reference["torus"]["cases"]:
        found = [theory.torus_distortion(kind, case["M"], case["n"]) for kind in (1, 2, 3)]
        assert found == pytest.approx(case["D"], abs=1e-11)
    for size, first in reference["torus"]["first_n_where_type3_beats_type2"].items():
        joint = theory.torus_distortion(2, int(size), 1)
        assert first == next(
            n for n in range(1, 99) if theory.torus_distortion(3, int(size), n) < joint
        )


@pytest.mark.parametrize(("kind", "mixing"), [(1, 0), (2, 1), (3, 0)])
def test_each_torus_code_has_its_distortion(kind, mixing):
    x = theory.torus(160)
    p, codebook = theory.torus_code(kind, 16, 20, x)
    total = sum(by_definition(x, p, codebook, 20))
    assert total == pytest.approx(theory.torus_distortion(kind, 16, 20), abs=6e-4)
    np.testing.assert_allclose(soft.optimal_codebook(x, p, 20), codebook, atol=2e-4)
    assert theory.plane_mixing(codebook) == pytest.approx(mixing)


def test_the_circle_and_its_arcs(reference):
    assert theory.arc_radius(8) == pytest.approx(reference["circle"]["by_n"]["1"]["radius"])
    centroid = theory.circle(8000)[:1000].mean(axis=0)
    assert np.linalg.norm(centroid) == pytest.approx(theory.arc_radius(8))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: theory.torus_code(2, 8, 1, theory.torus(4)), "a square number"),
        (lambda: theory.torus_code(3, 9, 1, theory.torus(4)), "an even number"),
        (lambda: theory.torus_code(1, 4, 1, theory.circle(4)), "4 features"),
        (lambda: theory.torus_distortion(4, 16, 1), "kind must"),
        (lambda: theory.line_distortion(0), "n_events must"),
        (lambda: theory.line_probability(0.0, 2, 0.6), "at most 0.5"),
        (lambda: theory.circle(0), "n_points must"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(ValueError, match=message):
        call()
