"""What sets each cluster apart."""

import math
from typing import NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float, Int

from ...tables.mapping import MappedRows
from ...tables.pipelines import column_names, scaler_of
from ...tables.tails import Bend, Tails, measure_tails

_MOST_TRAITS = 4
_NOTABLE = 0.3  # standard deviations
_MOST_CATEGORIES = 12
_MANY_ROWS = 10  # A value that fewer rows share might point to a person.


class Feature(NamedTuple):
    """A column's typical value over all rows and in each cluster, in its own units."""

    column: int
    name: str
    quartiles: Float[np.ndarray, " 3"]
    cluster_medians: Float[np.ndarray, " clusters"]
    bend: Bend
    spread: float  # the standard deviation after `bend`, without wild values
    explained: float  # the share of that variance that lies between the clusters

    @property
    def median(self) -> float:
        return float(self.quartiles[1])

    def departure(self, values: np.ndarray) -> np.ndarray:
        """From the overall median, in standard deviations."""
        offsets = self.bend(values) - self.bend(self.quartiles[1])
        return np.nan_to_num(offsets / (self.spread or 1))

    @property
    def departures(self) -> Float[np.ndarray, " clusters"]:
        return self.departure(self.cluster_medians)

    def spell(self, value: float) -> str:
        """With the digits that tell rows apart: 0.9967 for a density, 4,202 for a mass."""
        if math.isnan(value):
            return "\N{EN DASH}"
        origin, width = self.bend
        step = self.spread * (math.hypot(width, value - origin) if width else 1)
        decimals = max(0, 1 - math.floor(math.log10(step or 1)))
        return f"{value:z,.{decimals}f}" if decimals < 9 and abs(value) < 1e15 else f"{value:.6g}"


class Category(NamedTuple):
    """A value of a text column that most of a cluster has, and most other rows do not."""

    column: str
    value: str
    share: float
    overall: float


def describe_features(mapped: MappedRows) -> list[Feature]:
    """Every feature, those that differ most between the clusters first."""
    scaler, of_row, features = scaler_of(mapped.model), mapped.of_row, []
    for j, name in enumerate(column_names(mapped.model)):
        tails = Tails() if scaler is None else scaler.tails(j)
        features.append(_describe(j, name, mapped.x[:, j], tails, of_row, mapped.n_clusters))
    return sorted(features, key=lambda feature: -feature.explained)


def describe_label(mapped: MappedRows) -> Feature | None:
    """The label as if it were a feature, if it is a number."""
    labels, of_row = mapped.labels, mapped.of_row
    if labels is None or labels.dtype != float or labels.loc[of_row >= 0].isna().all():
        return None
    values = labels.to_numpy()
    return _describe(-1, str(labels.name), values, measure_tails(values), of_row, mapped.n_clusters)


def medians(
    values: Float[np.ndarray, " rows"], group: Int[np.ndarray, " rows"], n_groups: int
) -> Float[np.ndarray, " groups"]:
    """NaN for a group without any value."""
    by_group = pd.Series(values, dtype=float).groupby(group).median()
    return by_group.reindex(range(n_groups)).to_numpy()


def _describe(
    column: int, name: str, values: np.ndarray, tails: Tails, of_row: np.ndarray, n_clusters: int
) -> Feature:
    counted = ~np.isnan(values) & (of_row >= 0)
    groups, values = of_row[counted], values[counted].astype(np.float64)
    quartiles, typical = np.quantile(values, [0.25, 0.5, 0.75]), medians(values, groups, n_clusters)
    is_ordinary = (tails.floor <= values) & (values <= tails.ceiling)
    groups, bent = groups[is_ordinary], tails.bend(values[is_ordinary])
    sums, variance = np.bincount(groups, bent - bent.mean()), bent.var()
    explained = np.sum(sums**2 / np.bincount(groups).clip(1)) / len(bent) / (variance or 1)
    return Feature(column, name, quartiles, typical, tails.bend, math.sqrt(variance), explained)


def traits(features: list[Feature], cluster: int) -> list[Feature]:
    """The features in which this cluster lies farthest from the overall median."""
    ranked = sorted(features, key=lambda feature: -abs(feature.departures[cluster]))
    return [f for f in ranked[:_MOST_TRAITS] if abs(f.departures[cluster]) >= _NOTABLE]


def categories(text: pd.DataFrame, is_member: Bool[np.ndarray, " rows"]) -> list[Category]:
    """What many members have in common in columns on which the map was not trained."""
    found, n_members = [], int(is_member.sum())
    for name, cells in text.items():
        overall = cells.value_counts(normalize=True)
        if len(overall) <= _MOST_CATEGORIES and n_members:
            value, n = next(cells.loc[is_member].value_counts().items())
            share = n / n_members
            if value and n >= _MANY_ROWS and share >= max(0.6, overall.loc[value] + 0.25):
                found.append(Category(str(name), str(value), share, overall.loc[value]))
    return sorted(found, key=lambda category: category.overall - category.share)[:_MOST_TRAITS]
