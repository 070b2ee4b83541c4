"""The quantiser for sequences as a scikit-learn estimator."""

import dataclasses
from typing import Any, Self, final

import numpy as np
from jaxtyping import Float

from .. import soft
from .._core.data import Dataset, check_choice, check_count, check_untraced
from .._core.ops import on_host, to_host
from ..recipes import Progress
from ..recipes.sequence import fit_causal, fit_paths
from ..soft.noise import NOISES
from ..soft.sequence_quantizer import check_encoder
from ..soft.sequences import Sequences, is_list
from .base import AbstractEstimator, all_or_nothing, warn_if_few_distinct
from .inputs import validated
from .seeds import Seed

_ROUNDS, _STEPS = 100, 300


@final
class SequenceVQ(AbstractEstimator):
    """Cuts recordings into recurring states. Each step gets a code, and a change costs bits.

    Its methods take a list of (steps, features) arrays or tables, and give a list. One bare array
    or table is one sequence, and gives one result. It works on the CPU, in float64.

    Args:
        n_codes: The number of codes, or states.
        n_events: The events that each step fires. More than one need a causal encoder.
        encoder: "exact" finds the best path through each whole sequence. "softmax",
            "piecewise-linear" and "sigmoid" are causal: they read no later step. The default is
            "exact" for one event, and "softmax" for more.
        sigma: The size of the noise, in the units of the data. The codes change less often as it
            grows. By default it is learned.
        noise: For the exact encoder. "learned" noise has a covariance that the states share, a
            scale for each, and heavy tails; it finds states, whatever the features' units.
            "round" noise is Gaussian and alike in every feature; it gives the least squared error.
        allow_missing: Let the exact encoder take NaN as a missing value, and bridge it.
        max_iter: The most rounds of the exact encoder (default 100), or the steps of Adam (300).
        n_init: Fit this many times, and keep the fewest bits.
        random_state: Seeds the fit.

    Attributes:
        codebook_: The codes, in the units of the data.
        transitions_: Row a has the probability of each code after code a.
        initial_: The probability of each code at the start of a sequence.
        sigma_: The size of the noise, learned or given: the geometric mean of its widths.
        covariance_: Of the noise, apart from its tails. A state's is this times its scale squared.
        scales_: How much wider than the usual each state's noise is.
        labels_: The code of each training step.
        cost_: The `soft.Cost` of a training step: its distortions and bits.
        model_: The `soft.SequenceQuantizer`.
        n_iter_: The rounds or steps run.
    """

    _traceable_fit = "soft.SequenceQuantizer"

    def __init__(
        self,
        n_codes: int = 8,
        n_events: int = 1,
        encoder: str | None = None,
        *,
        sigma: float | None = None,
        noise: str = "learned",
        allow_missing: bool = False,
        max_iter: int | None = None,
        n_init: int = 1,
        random_state: Seed = None,
    ):
        self.n_codes = n_codes
        self.n_events = n_events
        self.encoder = encoder
        self.sigma = sigma
        self.noise = noise
        self.allow_missing = allow_missing
        self.max_iter = max_iter
        self.n_init = n_init
        self.random_state = random_state

    @all_or_nothing
    def fit(self, X: Any, y: Any = None, *, progress: Progress | None = None) -> Self:
        """Learn the codes, their transitions and the noise. `progress` gets the bits a step."""
        _check_no_lengths(X, y)
        n_codes, n_events = (check_count(getattr(self, n), n) for n in ("n_codes", "n_events"))
        encoder = self.encoder or ("exact" if n_events == 1 else "softmax")
        check_choice(encoder, "encoder", soft.ENCODERS)
        check_choice(self.noise, "noise", NOISES)
        check_encoder(is_exact := encoder == "exact", n_events, self.allow_missing)
        default = _ROUNDS if is_exact else _STEPS
        max_iter = check_count(default if self.max_iter is None else self.max_iter, "max_iter")
        n_init, sequences = check_count(self.n_init, "n_init"), self._sequences(X, reset=True)
        sequences.check_columns()
        rows = Dataset.of(sequences.rows, allow_nan=sequences.has_gaps)
        if len(rows) < n_codes:
            raise ValueError(f"Cannot learn {n_codes} codes from only {len(rows)} steps.")
        warn_if_few_distinct(rows, n_codes)
        key, noise = self._key(), self.noise if is_exact else "round"

        def watch(done: int, latest: soft.Cost) -> None:
            if progress is not None:
                progress(done, max_iter, float(latest.bits[-1]))

        with on_host(True, "cpu"):
            if is_exact:
                settings = self.sigma, max_iter, n_init, key, watch
                model, n_iter = fit_paths(sequences, n_codes, noise, *settings)
            else:
                start, _ = fit_paths(sequences, n_codes, noise, self.sigma, _ROUNDS, n_init, key)
                model, n_iter = fit_causal(
                    start, sequences, n_events, encoder, max_iter, key, watch
                )
            model = dataclasses.replace(model, allow_missing=bool(self.allow_missing))
            self.model_, self.n_iter_ = to_host(model), n_iter
            self.labels_, cost = self.model_.path_and_cost(sequences)
        self.cost_ = soft.Cost(*map(float, cost))
        return self

    def fit_predict(self, X: Any, y: Any = None) -> Any:
        """Fit, and return each step's code."""
        return self.fit(X, y).labels_

    def predict(self, X: Any) -> Any:
        """The code of each step: that of the best path, or a causal encoder's most probable."""
        sequences = self._sequences(X)
        with on_host(True, "cpu"):
            return self.model_.path(sequences)

    def predict_proba(self, X: Any) -> Any:
        """Pr(y|x) at each step: for the exact encoder, given the whole sequence."""
        sequences = self._sequences(X)
        with on_host(True, "cpu"):
            return self.model_.probabilities(sequences)

    def cost(self, X: Any) -> soft.Cost:
        """The distortions and the bits of a step, on average."""
        sequences = self._sequences(X)
        with on_host(True, "cpu"):
            return soft.Cost(*map(float, self.model_.cost(sequences)))

    def score(self, X: Any, y: Any = None) -> float:
        """Minus the description length of a step, in bits."""
        _check_no_lengths(X, y)
        return -self.cost(X).bits

    @property
    def covariance_(self) -> Float[np.ndarray, "d d"]:
        shape = self._noise.covariance / np.exp(2 * self._noise.log_sigma)
        return float(self.model_.sigma) ** 2 * shape

    @property
    def scales_(self) -> Float[np.ndarray, " codes"]:
        return np.exp(self._noise.log_scales)

    @property
    def _noise(self) -> soft.Noise:
        noise = self.model_.noise
        return soft.Noise.round(*self.model_.codebook.shape) if noise is None else noise.thawed()

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = bool(self.allow_missing)
        return tags

    def _reported(self) -> dict[str, tuple[Any, Any]]:
        model, scale = self.model_, self.model_.quantizer.frame.scale.value
        return {
            "codebook_": (model.codebook, scale),
            "sigma_": (float(model.sigma), scale),
            "transitions_": (model.prior.transitions, 1),
            "initial_": (model.prior.initial, 1),
        }

    def _sequences(self, X: Any, reset: bool = False) -> Sequences:
        if not reset:
            self._check_fitted()
        check_untraced("SequenceVQ", self._traceable_fit, X)
        if is_list(X):
            X = [self._columns(x, number, reset and number == 0) for number, x in enumerate(X)]
        elif np.ndim(X) == 2:
            X = validated(self, X, reset)
        sequences = Sequences.of(X, bool(self.allow_missing))
        if not is_list(X) and np.ndim(X) == 3:
            validated(self, sequences.rows, reset)
        return sequences

    def _columns(self, sequence: Any, number: int, reset: bool) -> Any:
        if np.ndim(sequence) != 2:
            return sequence  # for `Sequences` to refuse
        try:
            return validated(self, sequence, reset)
        except ValueError as error:
            raise ValueError(f"In sequence {number}: {error}") from None


def _check_no_lengths(X: Any, y: Any) -> None:
    """hmmlearn takes them where scikit-learn has y."""
    if y is not None and not is_list(X) and len(y) != len(X):
        raise ValueError("SequenceVQ takes no lengths. Pass a list with each sequence in it.")
