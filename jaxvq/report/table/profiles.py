"""What sets each cluster apart."""

import math
from typing import NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float, Int

from ...tables.mapping import MappedRows
from ...tables.pipelines import column_names, is_standardised, scaler_of
from ...tables.tails import Bend, Tails, measure_tails

_MOST_TRAITS = 4
_NOTABLE = 0.3  # standard deviations
_BEYOND_CHANCE = 3.5  # standard errors
_MOST_CATEGORIES = 12
_MANY_ROWS = 10  # A value that fewer rows share might point to a person.


class Feature(NamedTuple):
    """A column's typical value over all rows and in each cluster, in its own units."""

    column: int
    name: str
    quartiles: Float[np.ndarray, " 3"]
    cluster_medians: Float[np.ndarray, " clusters"]
    is_rating: bool  # with so few levels that a median would hide most differences
    overall: float  # the median, or a rating's mean
    typical: Float[np.ndarray, " clusters"]  # the same for each cluster
    signs: Float[np.ndarray, " clusters"]  # whether its mean is higher or lower; 0 if by chance
    bend: Bend
    spread: float  # the standard deviation after `bend`, without wild values
    explained: float  # the share of that variance that lies between the clusters
    is_noise: bool = False
    weight: float = 1.0  # below 1 if it is so narrow beside the others that the map hardly saw it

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

    @property
    def leads(self) -> Float[np.ndarray, " clusters"]:
        """How far each cluster stands out, in standard deviations; 0 if it does not."""
        leads = np.nan_to_num(self.bend(self.typical) - self.bend(np.array(self.overall)))
        leads *= self.weight / (self.spread or 1)
        return np.where(leads * self.signs >= _NOTABLE, leads, 0)

    def typical_of(self, values: np.ndarray, group: np.ndarray, n_groups: int) -> np.ndarray:
        return _by_group(values, group, n_groups, "mean" if self.is_rating else "median")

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
    of_row[list(mapped.wild_rows)] = -1  # One of them would outweigh all the other rows.
    for j, name in enumerate(column_names(mapped.model)):
        tails = Tails() if scaler is None else scaler.tails(j)
        feature = _describe(j, name, mapped.x[:, j], tails, of_row, mapped.n_clusters)
        features.append(feature._replace(is_noise=j in mapped.noise_columns))
    if not is_standardised(mapped.model):
        usual = math.hypot(*(feature.spread for feature in features)) / math.sqrt(len(features))
        features = [f._replace(weight=min(f.spread / (usual or 1), 1)) for f in features]
    return sorted(features, key=lambda feature: -feature.explained * feature.weight**2)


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
    return _by_group(values, group, n_groups, "median")


def _by_group(values: np.ndarray, group: np.ndarray, n_groups: int, statistic: str) -> np.ndarray:
    by_group = pd.Series(values, dtype=float).groupby(group).agg(statistic)
    return np.asarray(by_group.reindex(range(n_groups)))


def _describe(
    column: int, name: str, values: np.ndarray, tails: Tails, of_row: np.ndarray, n_clusters: int
) -> Feature:
    counted = ~np.isnan(values) & (of_row >= 0)
    groups, values = of_row[counted], values[counted].astype(np.float64)
    quartiles, middles = np.quantile(values, [0.25, 0.5, 0.75]), medians(values, groups, n_clusters)
    is_ordinary = (tails.floor <= values) & (values <= tails.ceiling)
    groups, values = groups[is_ordinary], values[is_ordinary]
    bent, sizes = tails.bend(values), np.bincount(groups, minlength=n_clusters).clip(1)
    shifts, variance = np.bincount(groups, bent - bent.mean(), n_clusters) / sizes, bent.var()
    explained = float(sizes @ shifts**2) / len(bent) / (variance or 1)
    chance = np.sqrt(variance * max(1 - explained, 0) * abs(1 / sizes - 1 / len(bent)))
    signs = np.sign(shifts) * (abs(shifts) > _BEYOND_CHANCE * chance)

    n_levels = len(pd.unique(values))
    is_rating = not tails.bend.width and n_levels <= min(_MOST_CATEGORIES, len(values) / 2)
    overall = values.mean() if is_rating else quartiles[1]
    typical = _by_group(values, groups, n_clusters, "mean") if is_rating else middles
    return Feature(
        column, name, quartiles, middles, is_rating, overall, typical, signs, tails.bend,
        math.sqrt(variance), explained,
    )  # fmt: skip


def traits(features: list[Feature], cluster: int) -> list[Feature]:
    """The features in which this cluster stands out most."""
    telling = (feature for feature in features if not feature.is_noise)
    ranked = sorted(telling, key=lambda feature: -abs(feature.leads[cluster]))
    return [feature for feature in ranked[:_MOST_TRAITS] if feature.leads[cluster]]


def dividing_names(features: list[Feature], is_noise: bool) -> list[str]:
    """The first few features, either of the noise or of the rest, in which a cluster stands out."""
    return [f.name for f in features if f.is_noise == is_noise and f.leads.any()][:3]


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
