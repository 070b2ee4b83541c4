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
sys.exit(pytest.main(["-qrf", "-k", "not minibatch", "-p", "no:cacheprovider", "--pyargs", tests]))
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


def test_only_private_names_and_wording_differ(tmp_path):
    run = subprocess.run(
        [sys.executable, "-c", SWAPPED], cwd=tmp_path, capture_output=True, text=True
    )
    assert int(re.findall(r"(\d+) passed", run.stdout)[-1]) > 60
    assert set(re.findall(r"^FAILED \S*::(\w+)", run.stdout, re.M)) <= PRIVATE_NAMES | WORDING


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
