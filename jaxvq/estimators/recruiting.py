"""Regression by local linear maps."""

from typing import Any, Self, final

import numpy as np
from jaxtyping import ArrayLike, Float, PRNGKeyArray
from sklearn.base import MultiOutputMixin, RegressorMixin
from sklearn.utils.validation import check_array

from .. import graphs, hard
from .._core.data import Dataset, check_choice, check_count
from ..hard.local_maps import RecruitingRule
from ..recipes import Progress
from ..recipes.annealing import count_epochs
from .base import AbstractEstimator, all_or_nothing, warn_if_few_distinct
from .seeds import Seed

_RATES = 0.5, 0.005
_MAP_RATES = 0.5, 0.01
_LAST_WIDTH = {"gas": 0.1, "som": 0.2}


@final
class RecruitingRegressor(MultiOutputMixin, RegressorMixin, AbstractEstimator):
    """A piecewise-linear function whose pieces gather where it is hardest to fit.

    Args:
        n_codes: The number of pieces.
        rule: "gas" moves the code vectors by their rank in distance; "som" keeps a lattice.
        recruit: Let a code with a large error draw the others to it. With False the codes follow
            the density of X alone.
        n_epochs: Passes over the data: by default enough for 500 steps per code.
        random_state: Seeds the start and the order of the rows.

    Attributes:
        codebook_: The centre of each piece, in the units of X.
        offsets_: The prediction at each centre: (codes,), or (codes, outputs) for a 2-D y.
        slopes_: Its gradient there: (codes, d), or (codes, outputs, d).
        n_iter_: The epochs run.
    """

    _traceable_fit = "hard.train_online, with a recruiting rule"

    def __init__(
        self,
        n_codes: int = 32,
        rule: str = "gas",
        recruit: bool = True,
        *,
        n_epochs: int | None = None,
        random_state: Seed = None,
    ):
        self.n_codes = n_codes
        self.rule = rule
        self.recruit = recruit
        self.n_epochs = n_epochs
        self.random_state = random_state

    @all_or_nothing
    def fit(
        self,
        X: ArrayLike,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        *,
        progress: Progress | None = None,
    ) -> Self:
        """Place the code vectors and learn their maps."""
        check_choice(self.rule, "rule", _LAST_WIDTH)
        check_choice(self.recruit, "recruit", (True, False))
        dataset, n_codes = (
            self._dataset_to_fit(X, sample_weight),
            check_count(self.n_codes, "n_codes"),
        )
        targets, key = _targets(y), self._key()
        n_epochs = count_epochs(self.n_epochs, "online", n_codes, len(dataset), 0)
        steps = n_epochs * len(dataset)
        columns = targets.reshape(len(targets), -1)
        rule, start, width = self._begin(dataset, n_codes, key)
        warn_if_few_distinct(dataset, n_codes)
        maps = hard.train_local_maps(
            rule,
            start,
            dataset,
            columns,
            learning_rate=hard.decay(*_RATES, steps),
            map_rate=hard.decay(*_MAP_RATES, steps),
            width=hard.decay(width, _LAST_WIDTH[self.rule], steps),
            steps=steps,
            key=key,
            recruit=bool(self.recruit),
            progress=progress and (lambda done: progress(done, steps, np.nan)),
        ).refined(dataset, columns)
        self.codebook_, self.n_iter_ = np.asarray(maps.prototypes), n_epochs
        self.offsets_ = np.reshape(maps.offsets, (n_codes, *targets.shape[1:]))
        self.slopes_ = np.reshape(maps.slopes, (*self.offsets_.shape, -1))
        return self

    def predict(self, X: ArrayLike) -> Float[np.ndarray, "rows ..."]:
        """The value of each row under its nearest code's map, shaped as y was."""
        dataset = self._dataset(X)
        offsets = self.offsets_.reshape(len(self.codebook_), -1)
        maps = hard.LocalMaps(self.codebook_, offsets, self.slopes_.reshape(*offsets.shape, -1))
        return maps.predict(dataset).reshape(len(dataset), *self.offsets_.shape[1:])

    def _begin(
        self, dataset: Dataset, n_codes: int, key: PRNGKeyArray
    ) -> tuple[RecruitingRule, Float[ArrayLike, "codes d"], float]:
        """The rule, the start, and the first width."""
        equal = np.ones(n_codes)
        if self.rule == "gas":
            start = hard.kmeans_plus_plus(dataset, n_codes, key=key)
            return hard.RecruitingNeuralGasRule(equal), start, max(n_codes / 4, _LAST_WIDTH["gas"])
        rows, columns = graphs.squarest(n_codes) if dataset.n_features > 1 else (1, n_codes)
        lattice = graphs.rectangular(rows, columns)
        rule = hard.RecruitingKohonenRule(lattice, equal, metric="geometry")
        return rule, hard.principal_plane(dataset, lattice), columns / 4


def _targets(y: Any) -> Float[np.ndarray, "rows ..."]:
    if y is None:
        raise ValueError("RecruitingRegressor requires y to be passed, but the target y is None.")
    targets = check_array(y, ensure_2d=False, ensure_all_finite=False, input_name="y")
    return np.asarray(targets, np.float64)
