"""The estimators inside scikit-learn's own machinery."""

import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator

import jaxvq

ESTIMATORS = [
    jaxvq.KMeans(3),
    jaxvq.SOM((2, 2)),
    jaxvq.NeuralGas(3),
    jaxvq.StochasticVQ(4, max_iter=40),  # the sparse checks expect four columns of probabilities
    jaxvq.GrowingNeuralGas(3),
    jaxvq.GrowingCellStructures(3),
    jaxvq.GrowingGrid(4),
    jaxvq.GrowingSOM(4),
    jaxvq.RecruitingRegressor(3),
]
# scikit-learn excuses its own KMeans from these: seeds are drawn differently from repeated rows.
EXCUSED = {
    f"check_sample_weight_equivalence_on_{kind}_data": "random starts"
    for kind in ("dense", "sparse")
}


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "estimator",
    [
        pytest.param(e, marks=pytest.mark.slow if "Growing" in type(e).__name__ else ())
        for e in ESTIMATORS
    ],
    ids=lambda estimator: type(estimator).__name__,
)
def test_check_estimator(estimator):
    results = check_estimator(estimator, expected_failed_checks=EXCUSED, on_fail=None)
    assert {r["check_name"]: r["exception"] for r in results if r["status"] == "failed"} == {}


@pytest.mark.parametrize(
    ("estimator", "grid"),
    [
        (jaxvq.KMeans(random_state=0), {"kmeans__n_clusters": [2, 5]}),
        (jaxvq.SOM(), {"som__shape": [(1, 2), (3, 3)]}),
    ],
)
def test_a_grid_search_over_a_pipeline_of_data_frames(blobs, estimator, grid):
    table = pd.DataFrame(blobs, columns=["a", "b", "c"], index=np.arange(400) + 7)
    before = table.copy()
    pipeline = make_pipeline(StandardScaler(), estimator).set_output(transform="pandas")
    search = pickle.loads(pickle.dumps(GridSearchCV(pipeline, grid, cv=2).fit(table)))
    assert search.best_params_ == {name: values[-1] for name, values in grid.items()}
    distances = search.transform(table)
    assert distances.index.equals(table.index) and distances.columns[0].endswith("0")
    np.testing.assert_array_equal(distances.to_numpy().argmin(axis=1), search.predict(table))
    pd.testing.assert_frame_equal(table, before)
