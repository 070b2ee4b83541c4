"""What each `--method` fits, and which figures it prints."""

import re
from typing import Any, NamedTuple

import numpy as np
from sklearn.metrics import mean_squared_error, r2_score

from .. import estimators, graphs, metrics

_EPOCHS = {"max-iter": "n_epochs"}
_GROWING = {"codes": "max_codes"} | _EPOCHS
_STOCHASTIC = {"codes": "n_codes", "events": "n_events", "encoder": "encoder", "shape": "shape"}
# Each method's estimator, and the parameter that each option sets.
_METHODS: dict[str, tuple[type, dict[str, str]]] = {
    "stochastic": (estimators.StochasticVQ, _STOCHASTIC | {"max-iter": "max_iter"}),
    "kmeans": (estimators.KMeans, {"codes": "n_clusters", "max-iter": "max_iter"}),
    "som": (
        estimators.SOM,
        {"shape": "shape", "lattice": "lattice", "toroidal": "toroidal"} | _EPOCHS,
    ),
    "gas": (estimators.NeuralGas, {"codes": "n_codes"} | _EPOCHS),
    "gng": (estimators.GrowingNeuralGas, _GROWING),
    "gcs": (estimators.GrowingCellStructures, _GROWING),
    "grid": (estimators.GrowingGrid, _GROWING),
    "gsom": (estimators.GrowingSOM, _GROWING),
    "recruiting": (estimators.RecruitingRegressor, {"codes": "n_codes"} | _EPOCHS),
}


class Figure(NamedTuple):
    key: str  # in --json
    label: str
    value: float | list[int]


def make_estimator(method: str, options: dict[str, Any], seed: int) -> Any:
    """The estimator with the options that were given, all of which must apply to it."""
    kind, parameters = _METHODS[method]
    given = {option: value for option, value in options.items() if value is not None}
    if "shape" in given:
        given["shape"] = _parse_shape(given["shape"])
    elif method == "som" and "codes" in given:
        given["shape"] = graphs.squarest(given.pop("codes"))
    if unused := given.keys() - parameters.keys():
        flags = ", ".join(f"--{option}" for option in parameters)
        raise ValueError(f"--{min(unused)} does not apply here. --method {method} takes {flags}.")
    settings = {parameters[option]: value for option, value in given.items()}
    return kind(random_state=seed, **settings)


def figures(
    estimator: Any, x: np.ndarray, y: np.ndarray | None, weight: np.ndarray | None
) -> list[Figure]:
    """How the fit went. "error" is the model's objective, as a mean over the rows trained on."""
    common = [
        Figure("iterations", "iterations", int(estimator.n_iter_)),
        Figure("codes", "codes", len(estimator.codebook_)),
    ]
    if isinstance(estimator, estimators.StochasticVQ):
        return common + _stochastic_figures(estimator)
    if y is not None:
        return common + _regression_figures(estimator, x, y, weight)
    return common + _hard_figures(estimator, x, weight)


def _stochastic_figures(estimator: estimators.StochasticVQ) -> list[Figure]:
    result = estimator.evaluation_
    return [
        Figure("codes_in_use", "codes in use", int(result.in_use.sum())),
        Figure("events", "events", estimator.n_events_),
        Figure("d1", "D1", result.d1),
        Figure("d2", "D2", result.d2),
        Figure("error", "D1 + D2", result.loss),
        Figure("kmeans_error", "k-means (n = 1)", estimator.kmeans_loss_),
        Figure("bits", "bits per row", result.bits),
    ]


def _regression_figures(
    estimator: estimators.RecruitingRegressor,
    x: np.ndarray,
    y: np.ndarray,
    weight: np.ndarray | None,
) -> list[Figure]:
    predicted = estimator.predict(x)
    error = mean_squared_error(y, predicted, sample_weight=weight)
    return [
        Figure("error", "mean squared error", float(error)),
        Figure("r2", "R squared", float(r2_score(y, predicted, sample_weight=weight))),
    ]


def _hard_figures(estimator: Any, x: np.ndarray, weight: np.ndarray | None) -> list[Figure]:
    labels = estimator.labels_ if weight is None else estimator.labels_[weight > 0]
    labels = labels[labels >= 0]
    hits = np.bincount(labels)
    found = [
        Figure("codes_in_use", "codes in use", int(np.count_nonzero(hits))),
        Figure("perplexity", "perplexity", metrics.perplexity(hits)),
        Figure("error", "mean squared distance", estimator.inertia_ / len(labels)),
        Figure("inertia", "inertia", estimator.inertia_),
        Figure("quantization_error", "quantisation error", estimator.quantization_error(x, weight)),
    ]
    if hasattr(estimator, "topographic_error"):
        error = estimator.topographic_error(x, weight)
        found.append(Figure("topographic_error", "topographic error", error))
    if hasattr(estimator, "shape_"):
        found.append(Figure("shape", "shape", [int(side) for side in estimator.shape_]))
    elif hasattr(estimator, "edges_"):
        found.append(Figure("edges", "edges", len(estimator.edges_)))
    return found


def _parse_shape(text: str) -> tuple[int, int]:
    if not (sides := re.fullmatch(r"([1-9]\d*)\s*[xX×,]\s*([1-9]\d*)", text)):
        raise ValueError(f"--shape takes rows x columns, such as 8x12, not {text!r}.")
    return int(sides[1]), int(sides[2])
