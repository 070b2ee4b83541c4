"""What sets each cluster apart."""

import math
from typing import NamedTuple

import numpy as np
import pandas as pd

from ...estimators.pipelines import feature_names
from .mapping import MappedRows

_MOST_TRAITS = 4
_NOTABLE = 0.3  # standard deviations
_MOST_CATEGORIES = 12


class Feature(NamedTuple):
    """A column's mean and spread over all rows, and its mean in each cluster."""

    column: int
    name: str
    mean: float
    spread: float
    cluster_means: np.ndarray
    explained: float  # the share of its variance that lies between the clusters

    @property
    def departures(self) -> np.ndarray:
        """Each cluster's mean, in standard deviations from the overall one."""
        return np.nan_to_num((self.cluster_means - self.mean) / (self.spread or 1))

    def spell(self, value: float) -> str:
        """With the digits that tell rows apart: 0.9967 for a density, 4,202 for a mass."""
        if math.isnan(value):
            return "\N{EN DASH}"
        decimals = max(0, 1 - math.floor(math.log10(self.spread or 1)))
        return f"{value:z,.{decimals}f}" if decimals < 9 and abs(value) < 1e15 else f"{value:.6g}"


class Category(NamedTuple):
    """A value of a text column that most of a cluster has, and most other rows do not."""

    column: str
    value: str
    share: float
    overall: float


def describe_features(mapped: MappedRows) -> list[Feature]:
    """Every feature, those that differ most between the clusters first."""
    names = feature_names(mapped.model) or [f"x{j}" for j in range(mapped.x.shape[1])]
    of_row = mapped.of_row
    features = [
        _describe(column, name, mapped.x[:, column], of_row, mapped.n_clusters)
        for column, name in enumerate(names)
    ]
    return sorted(features, key=lambda feature: -feature.explained)


def describe_label(mapped: MappedRows) -> Feature | None:
    """The label as if it were a feature, if it is a number."""
    labels, of_row = mapped.labels, mapped.of_row
    if labels is None or labels.dtype != float or labels.loc[of_row >= 0].isna().all():
        return None
    return _describe(-1, str(labels.name), labels.to_numpy(), of_row, mapped.n_clusters)


def _describe(
    column: int, name: str, values: np.ndarray, of_row: np.ndarray, n_clusters: int
) -> Feature:
    counted = ~np.isnan(values) & (of_row >= 0)
    groups, values = of_row[counted], values[counted].astype(np.float64)
    sizes, mean, variance = np.bincount(groups, minlength=n_clusters), values.mean(), values.var()
    offsets = np.bincount(groups, values - mean, n_clusters) / np.where(sizes, sizes, np.nan)
    explained = np.nansum(sizes * offsets**2) / len(values) / (variance or 1)
    return Feature(column, name, mean, math.sqrt(variance), mean + offsets, explained)


def traits(features: list[Feature], cluster: int) -> list[Feature]:
    """The features in which this cluster lies farthest from the overall mean."""
    ranked = sorted(features, key=lambda feature: -abs(feature.departures[cluster]))
    return [f for f in ranked[:_MOST_TRAITS] if abs(f.departures[cluster]) >= _NOTABLE]


def categories(text: pd.DataFrame, is_member: np.ndarray) -> list[Category]:
    """What the members have in common in the text columns, on which the map was not trained."""
    found = []
    for name, cells in text.items():
        overall = cells.value_counts(normalize=True)
        if len(overall) <= _MOST_CATEGORIES and is_member.sum() >= 5:
            value, share = next(cells.loc[is_member].value_counts(normalize=True).items())
            if value and share >= max(0.6, overall.loc[value] + 0.25):
                found.append(Category(str(name), str(value), share, overall.loc[value]))
    return sorted(found, key=lambda category: category.overall - category.share)[:_MOST_TRAITS]
