from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.sparse.csgraph import connected_components
from sklearn.base import clone
from sklearn.cluster import KMeans
from sklearn.exceptions import ConvergenceWarning

import jaxvq

ROOT = Path(__file__).parents[2]
CHAINLINK = ROOT.parent / "shared" / "data" / "Chainlink.data"

KINDS = [jaxvq.GrowingNeuralGas, jaxvq.GrowingCellStructures, jaxvq.GrowingGrid, jaxvq.GrowingSOM]
each_kind = pytest.mark.parametrize("kind", KINDS)


def column(*values, dtype=float):
    return np.array(values, dtype)[:, None]


def assert_separates_the_rings(x):
    gas = jaxvq.GrowingNeuralGas(random_state=0).fit(x)
    count, component = connected_components(gas.graph_.adjacency)
    first, second = component[gas.labels_].reshape(2, -1)
    assert count == 2 and len({*first}) == len({*second}) == 1 and first[0] != second[0]


@pytest.mark.skipif(not CHAINLINK.exists(), reason="needs the FCPS Chainlink data")
def test_gas_separates_chainlink():
    assert_separates_the_rings(np.loadtxt(CHAINLINK))


def test_gas_separates_interlocked_rings(rng):
    angle = rng.uniform(0, 2 * np.pi, 500)
    cos, sin, zero = np.cos(angle), np.sin(angle), 0 * angle
    rings = np.vstack([np.column_stack([cos, sin, zero]), np.column_stack([1 + cos, zero, sin])])
    assert_separates_the_rings(rings + rng.normal(0, 0.05, rings.shape))


@pytest.mark.parametrize("kind, excess", list(zip(KINDS, [1.05, 1.1, 1.6, 1.6], strict=True)))
def test_defaults_quantise_nearly_as_well_as_kmeans(kind, excess, rng):
    x = rng.random((1000, 3)) * [4, 2, 0.1]
    model = kind(random_state=0).fit(x)
    assert 90 <= (size := len(model.codebook_)) <= 100
    assert model.inertia_ < excess * KMeans(size, random_state=0).fit(x).inertia_
    assert np.array_equal(np.unique(model.edges_), np.arange(size))


def test_grid_takes_the_proportions_of_the_data(rng):
    x = rng.random((1000, 3)) * [4, 1, 0]
    grid = jaxvq.GrowingGrid(random_state=0).fit(x)
    assert 2.5 <= max(grid.shape_) / min(grid.shape_) <= 7
    assert np.prod(grid.shape_) == len(grid.codebook_) and grid.topographic_error(x) < 0.05


@pytest.mark.parametrize("dimension", [1, 2, 3])
def test_som_finds_the_dimension_of_the_data(dimension, rng):
    x = rng.random((3000, dimension)) @ np.linalg.qr(rng.normal(size=(3, 3)))[0][:dimension]
    assert len(jaxvq.GrowingSOM(random_state=0).fit(x).shape_) == dimension


def test_one_epoch_still_fills_the_network_and_reports_progress(blobs):
    calls = []
    cells = jaxvq.GrowingCellStructures(n_epochs=1, random_state=0)
    cells.fit(blobs, progress=lambda done, total, _: calls.append((done, total)))
    assert len(cells.codebook_) == 100 and cells.n_iter_ == 1 and calls[-1] == (400, 400)


@each_kind
@pytest.mark.parametrize("shift, dtype", [(0, np.uint8), (1e6, np.float32), (1e13, float)])
def test_neither_integers_nor_a_far_origin_change_the_codes(kind, shift, dtype):
    x = column(0, 1, 5, 70, 72, 79, 170, 171, 174, 246, 254, 255)
    expected = kind(4, random_state=0).fit(x).codebook_
    codes = kind(4, random_state=0).fit((x + shift).astype(dtype)).codebook_
    np.testing.assert_allclose(codes.astype(float) - shift, expected, rtol=0, atol=0.1)


def test_gas_strands_no_code_between_distant_groups(rng):
    x = np.repeat(column(0, 1e9), 50, axis=0) + rng.random((100, 1))
    gas = jaxvq.GrowingNeuralGas(4, random_state=0).fit(x)
    assert len(set(gas.labels_)) == 4 and gas.inertia_ < 0.75 * 100 * np.var(x % 1)


@each_kind
def test_weights_count_and_zero_weights_do_not(kind):
    x, weight = column(0, 2, 10, 12, 20, 30, 1000), [1, 1, 1, 3, 2, 2, 0]
    codes = np.sort(kind(4, random_state=0).fit(x, sample_weight=weight).codebook_[:, 0])
    assert codes[1] == pytest.approx(11.5, abs=0.1) and codes[-1] < 30.01


@each_kind
def test_few_distinct_rows_warn_and_are_matched(kind):
    with pytest.warns(ConvergenceWarning, match="Only 2 distinct rows"):
        model = kind(4, random_state=0).fit(column(1, 1, 1, 5, 5, 5))
    assert np.isfinite(model.codebook_).all() and model.inertia_ < 1e-6


@each_kind
def test_a_seed_fixes_the_model_and_a_file_keeps_it(kind, blobs, tmp_path):
    table = pd.DataFrame(blobs, columns=["a", "b", "c"])
    model = kind(n_epochs=10, random_state=7).fit(table)
    jaxvq.save(model, tmp_path / "model.npz")
    for other in clone(model).fit(table), jaxvq.load(tmp_path / "model.npz"):
        assert np.array_equal(other.codebook_, model.codebook_)
        assert np.array_equal(other.edges_, model.edges_)
        assert np.array_equal(other.predict(table), model.labels_)
        assert getattr(other, "shape_", None) == getattr(model, "shape_", None)
        with pytest.raises(ValueError, match=r"Expected \['a', 'b', 'c'\]"):
            other.predict(table[["b", "a", "c"]])


@pytest.mark.parametrize("kind, least", list(zip(KINDS, [2, 3, 4, 2], strict=True)))
def test_bad_input_is_named(kind, least, blobs):
    with pytest.raises(ValueError, match=f"max_codes .* at least {least}"):
        kind(least - 1).fit(blobs)
    with pytest.raises(ValueError, match="max_codes must be at most 4096"):
        kind(10**9).fit(blobs)
    with pytest.raises(ValueError, match="n_epochs"):
        kind(n_epochs=0).fit(blobs)
    with pytest.raises(ValueError, match="NaN at row 1, column 1"):
        kind(4).fit([[0, 0], [1, np.nan], [8, 9], [9, 9]])
