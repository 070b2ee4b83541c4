"""The quantiser for sequences as a scikit-learn estimator."""

import functools
import warnings
from typing import Any, Self, final

import numpy as np
from jaxtyping import Float
from sklearn.exceptions import ConvergenceWarning

from .. import soft
from .._core.data import check_choice, check_count, check_untraced
from .._core.ops import host_generator, on_host, to_host
from ..recipes import Progress
from ..recipes.sequence import fit_causal, fit_paths
from ..soft.sequence_quantizer import check_sequence_events
from ..soft.sequences import Sequences, is_list
from .base import AbstractEstimator, all_or_nothing
from .inputs import validated
from .kmeans import KMeans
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
        sigma: The noise that each feature is taken to have, in the units of the data. The codes
            change less often as it grows. By default it is learned.
        max_iter: The most rounds of the exact encoder (default 100), or the steps of Adam (300).
        n_init: Fit this many times, and keep the fewest bits.
        random_state: Seeds the fit.

    Attributes:
        codebook_: The codes, in the units of the data.
        transitions_: Row a has the probability of each code after code a.
        initial_: The probability of each code at the start of a sequence.
        sigma_: The noise that was learned or given.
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
        max_iter: int | None = None,
        n_init: int = 1,
        random_state: Seed = None,
    ):
        self.n_codes = n_codes
        self.n_events = n_events
        self.encoder = encoder
        self.sigma = sigma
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
        check_sequence_events(n_events, is_exact := encoder == "exact")
        default = _ROUNDS if is_exact else _STEPS
        max_iter = check_count(default if self.max_iter is None else self.max_iter, "max_iter")
        n_init, sequences = check_count(self.n_init, "n_init"), self._sequences(X, reset=True)
        sequences.check_size(n_codes)
        seeds = host_generator(key := self._key())

        def cluster(rows: np.ndarray, is_given: bool) -> tuple[np.ndarray, np.ndarray]:
            with warnings.catch_warnings():
                if not is_given:  # the averages may have fewer distinct rows than the user's
                    warnings.simplefilter("ignore", ConvergenceWarning)
                kmeans = KMeans(n_codes, random_state=seeds).fit(rows)
            return kmeans.codebook_, kmeans.labels_

        def watch(done: int, latest: soft.Cost) -> None:
            if progress is not None:
                progress(done, max_iter, float(latest.bits[-1]))

        with on_host(True, "cpu"):
            paths = functools.partial(fit_paths, cluster, sequences, n_codes, self.sigma)
            if is_exact:
                model, n_iter = paths(max_iter, n_init, key, watch)
            else:
                start, _ = paths(_ROUNDS, n_init, key)
                model, n_iter = fit_causal(
                    start, sequences, n_events, encoder, max_iter, key, watch
                )
        self.model_, self.n_iter_ = to_host(model), n_iter
        self.cost_, self.labels_ = self._cost(sequences), self._labels(sequences)
        return self

    def fit_predict(self, X: Any, y: Any = None) -> Any:
        """Fit, and return each step's code."""
        return self.fit(X, y).labels_

    def predict(self, X: Any) -> Any:
        """The code of each step: that of the best path, or a causal encoder's most probable."""
        return self._labels(self._sequences(X))

    def predict_proba(self, X: Any) -> Any:
        """Pr(y|x) at each step. The exact encoder gives ones and zeros."""
        return self._probabilities(self._sequences(X))

    def cost(self, X: Any) -> soft.Cost:
        """The distortions and the bits of a step, on average."""
        return self._cost(self._sequences(X))

    def score(self, X: Any, y: Any = None) -> float:
        """Minus the description length of a step, in bits."""
        _check_no_lengths(X, y)
        return -self.cost(X).bits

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
            return Sequences.of([self._columns(x, n, reset and n == 0) for n, x in enumerate(X)])
        if np.ndim(X) == 2:
            return Sequences.of(validated(self, X, reset))
        validated(self, (sequences := Sequences.of(X)).rows, reset)
        return sequences

    def _columns(self, sequence: Any, number: int, reset: bool) -> Any:
        if np.ndim(sequence) != 2:
            return sequence  # for `Sequences` to refuse
        try:
            return validated(self, sequence, reset)
        except ValueError as error:
            raise ValueError(f"In sequence {number}: {error}") from None

    def _probabilities(self, sequences: Sequences) -> Any:
        with on_host(True, "cpu"):
            return self.model_.probabilities(sequences)

    def _labels(self, sequences: Sequences) -> Any:
        p: Float[np.ndarray, "... codes"] | list = self._probabilities(sequences)
        return [each.argmax(axis=-1) for each in p] if isinstance(p, list) else p.argmax(axis=-1)

    def _cost(self, sequences: Sequences) -> soft.Cost:
        with on_host(True, "cpu"):
            return soft.Cost(*map(float, self.model_.cost(sequences)))


def _check_no_lengths(X: Any, y: Any) -> None:
    """hmmlearn takes them where scikit-learn has y."""
    if y is not None and not is_list(X) and len(y) != len(X):
        raise ValueError("SequenceVQ takes no lengths. Pass a list with each sequence in it.")
