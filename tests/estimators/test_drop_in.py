"""scikit-learn's own tests of its KMeans, from the installed package, with the class swapped."""

import re
import subprocess
import sys

import numpy as np
import pytest
from sklearn import cluster

from jaxvq import KMeans

SWAPPED = """
import sys, pytest, sklearn.cluster, jaxvq
sklearn.cluster.KMeans = jaxvq.KMeans
tests = "sklearn.cluster.tests.test_k_means"
sys.exit(pytest.main(["-qrfE", "-k", "not minibatch", "-p", "no:cacheprovider", "--pyargs", tests]))
"""
PRIVATE_NAMES = {
    "test_kmeans_init_auto_with_initial_centroids",
    "test_n_init_auto",
    "test_sample_weight_init",
    "test_sample_weight_zero",
}
WORDING = {
    "test_kmeans_warns_less_centers_than_unique_points",
    "test_relocating_with_duplicates",
    "test_warning_elkan_1_cluster",
    "test_warning_n_init_precomputed_centers",
    "test_wrong_params",
}


@pytest.mark.slow
def test_only_private_names_and_wording_differ(tmp_path):
    run = subprocess.run(
        [sys.executable, "-c", SWAPPED], cwd=tmp_path, capture_output=True, text=True
    )
    assert int(re.findall(r"(\d+) passed", run.stdout)[-1]) > 60
    assert (
        set(re.findall(r"^(?:FAILED|ERROR) \S*::(\w+)", run.stdout, re.M))
        <= PRIVATE_NAMES | WORDING
    )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"n_clusters": 1, "algorithm": "elkan"}, "one cluster"),
        ({"init": np.eye(8, 3), "n_init": 3}, "one start"),
    ],
)
def test_the_same_settings_warn(blobs, options, message):
    with pytest.warns(RuntimeWarning, match=message):
        KMeans(**options).fit(blobs)


def test_an_empty_centre_takes_its_row_from_the_old_cell(blobs, rng):
    start, weight = np.vstack([blobs[:4], np.full((1, 3), 99)]), rng.uniform(1, 2, 400)
    ours, theirs = (
        kind(5, init=start, max_iter=1).fit(blobs, sample_weight=weight).cluster_centers_
        for kind in (KMeans, cluster.KMeans)
    )
    np.testing.assert_allclose(ours, theirs, atol=1e-12)


def test_a_function_for_the_start_gets_a_copy_in_floats():
    def spoil(X, n_clusters, random_state):
        X -= 200
        return X[[0, 4]] + 200

    x = np.uint8([[0], [16], [32], [64], [128], [15]])
    centres = KMeans(2, init=spoil, n_init=1).fit(x).cluster_centers_
    assert centres[:, 0] == pytest.approx([25.4, 128]) and x[4] == 128


def test_weights_may_be_given_by_position(blobs, rng):
    weight, model = rng.lognormal(0, 3, 400), KMeans(7, random_state=0)
    expected = model.fit(blobs, None, weight).transform(blobs)
    np.testing.assert_array_equal(model.fit_transform(blobs, None, weight), expected)
    np.testing.assert_array_equal(model.fit_predict(blobs, None, weight), expected.argmin(axis=1))


def test_a_heavy_row_leaves_its_cell_too():
    model = KMeans(3, init=[[1], [20.5], [99]], max_iter=1)
    model.fit(np.c_[[0.0, 1, 5, 20, 21]], sample_weight=[1, 1, 3, 1, 1])
    assert model.cluster_centers_[:, 0] == pytest.approx([0.5, 20.5, 5])


@pytest.mark.parametrize(
    ("centres", "message"),
    [(np.empty((0, 3)), "empty"), (np.full((2, 3), np.nan), "NaN"), (np.ones((2, 9)), "features")],
)
def test_edited_centres_are_checked(blobs, centres, message):
    model = KMeans(2).fit(blobs)
    model.cluster_centers_ = centres
    for method in model.predict, model.transform, model.score:
        with pytest.raises(ValueError, match=message):
            method(blobs)
