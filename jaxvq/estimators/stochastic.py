"""The stochastic quantiser as a scikit-learn estimator."""

import functools
import math
import warnings
from collections.abc import Callable, Sequence
from typing import Any, Literal, Self, cast, final

import jax
import numpy as np
import scipy.sparse
from jax.tree_util import Partial
from jaxtyping import Array, ArrayLike, Float, Int
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import ClassifierTags

from .. import graphs, soft
from .._core.data import (
    Dataset,
    blocks,
    check_choice,
    check_count,
    check_events,
    check_non_negative,
    map_blocks,
)
from .._core.fit import check_enough_rows, map_rows
from .._core.ops import CHUNK_ELEMENTS, Chunk, Draws, to_host
from ..recipes import Progress
from ..recipes.stochastic import Recipe
from ..recipes.stochastic_pieces import Learned, after_piece, brief
from ..recipes.unmixing import unmix
from ..soft.exact import is_exact
from ..soft.routes import map_stages
from ..soft.sparse_codes import sparse_probabilities
from ..soft.stage import dataset_for
from .base import AbstractCodebookEstimator, all_or_nothing, warn_if_few_distinct
from .seeds import Seed, key_of

_DEFAULT_CODES = 32


@final
class StochasticVQ(AbstractCodebookEstimator):
    """Each row draws `n_events` codes from Pr(y|x), and their vectors' mean rebuilds it.

    Args:
        n_codes: The number of codes: by default 32, or with `shape` one map for each group.
        n_events: The number of events. With 1 the optimum is k-means. It may be infinite.
            "auto" unmixes: with the exact encoder, it takes the number that suits the rows' noise,
            so that the codebook holds the rows' sources and `transform` gives their shares.
        encoder: "piecewise-linear", "softmax" or "sigmoid", trained with Adam; or "exact",
            which is slower to apply and reaches the lowest distortion; or a `soft.Encoder` of
            your own, which is trained with Adam unless it is an exact one.
        shape: Lay the codes on a grid, such as (6, 8), and let events leak to its neighbours.
        leak_width: The width of that Gaussian leak, in grid steps.
        n_groups: Split the codes into groups that fire independently.
        max_iter: The most steps of Adam (default 8,000), or passes of the exact encoder (300).
            Either stops sooner once the loss has settled, and warns if it has not.
        learning_rate: A multiple of the default step, which is set from the data.
        batch_size: The rows in each of Adam's steps: by default one a code, from 256 to 2,048.
        n_init: Train this many times and keep the lowest loss. With "auto" events, each one after
            the first adds a random start.
        sparse_output: `transform` gives a CSR matrix, and builds no table of all rows by codes.
        metric: "euclidean", or "cosine", which scales rows to unit length; with one event, the
            code vectors too.
        random_state: Seeds the fit.

    Attributes:
        codebook_: The code vectors, in the units of X.
        model_: The `soft.Quantizer`.
        n_events_: The number of events, given or chosen.
        labels_: The most probable code of each training row.
        evaluation_: D1, D2, bits and code usage on the training rows.
        kmeans_loss_: The loss with one event and as many codes (k-means), for comparison.
        history_: D1, D2 and code usage at each iteration.
        n_iter_: The iterations run.
        counts_: The weight that each code has fired for, over all pieces.
        total_loss_: The weighted sum of those rows' D1 + D2, each from when it was learned.
        moments_: The exact encoder's running moments, once `partial_fit` has had a second piece.
    """

    _traceable_fit = "soft.Quantizer.init and soft.train"
    _traceable_use = "its model_, a soft.Quantizer"

    def __init__(
        self,
        n_codes: int | None = None,
        n_events: float | Literal["auto"] = 4,
        encoder: str | soft.Encoder = "piecewise-linear",
        *,
        shape: Sequence[int] | None = None,
        leak_width: float = 0.4,
        n_groups: int = 1,
        max_iter: int | None = None,
        learning_rate: float = 1.0,
        batch_size: int | None = None,
        n_init: int = 1,
        sparse_output: bool = False,
        metric: str = "euclidean",
        random_state: Seed = None,
    ):
        self.n_codes = n_codes
        self.n_events = n_events
        self.encoder = encoder
        self.shape = shape
        self.leak_width = leak_width
        self.n_groups = n_groups
        self.max_iter = max_iter
        self.learning_rate = learning_rate
        self.batch_size = batch_size
        self.n_init = n_init
        self.sparse_output = sparse_output
        self.metric = metric
        self.random_state = random_state

    @all_or_nothing
    def fit(
        self,
        X: ArrayLike,
        y: None = None,
        sample_weight: ArrayLike | None = None,
        *,
        progress: Progress | None = None,
    ) -> Self:
        """Train encoder and codebook. A run that blows up raises `soft.DivergenceError`."""
        recipe = self._recipe()
        if not self._fit(recipe, X, sample_weight, progress):
            warnings.warn(
                f"The loss had not settled after max_iter={recipe.max_iter} iterations, so more "
                "may lower it. Raise max_iter.",
                ConvergenceWarning,
                stacklevel=3,
            )
        return self

    @all_or_nothing
    def partial_fit(
        self, X: ArrayLike, y: None = None, sample_weight: ArrayLike | None = None
    ) -> Self:
        """Learn from one more piece of the data. The first needs a row for each code.

        Each later piece moves the model by less, as its share of all the rows falls. One that
        would more than double the loss of all the rows starts a new fit, in which the codes stand
        for the earlier pieces. `labels_`, `evaluation_` and `history_` are those of the last piece.
        """
        if not hasattr(self, "codebook_"):
            self._fit(brief(self._recipe()), X, sample_weight, None)
            return self
        if not hasattr(self, "counts_"):
            raise ValueError(
                "This model was saved by a release that kept no count of its rows, so partial_fit "
                "cannot tell what a new piece should weigh. Fit it again."
            )
        recipe, piece = self._recipe(), self._dataset(X, sample_weight)
        if self._unmixes:
            recipe = recipe._replace(n_events=self.n_events_)
        if recipe.n_codes != len(self.codebook_) or recipe.n_events != self.n_events_:
            raise ValueError("The numbers of codes or events have changed since the fit. Call fit.")
        learned = Learned(self.model_, self.counts_, self.total_loss_, self.moments_)
        key = Draws.of(self._key()).fork(self.n_iter_).key()
        learned, history = after_piece(recipe, learned, piece, key)
        _, self.counts_, self.total_loss_, self.moments_ = to_host(learned)
        with (piece := dataset_for(learned.model, piece)).computing():
            return self._keep(learned.model, history, soft.evaluate(learned.model, piece), piece)

    @property
    def n_events_(self) -> float:
        return cast(float, check_events(self.model_.n_events))

    def predict(self, X: ArrayLike) -> Int[np.ndarray, " rows"]:
        """The most probable code of each row."""
        return self._map(_most_probable, self._dataset(X))

    def predict_proba(self, X: ArrayLike) -> Float[np.ndarray, "rows codes"]:
        """Pr(y|x), with rows that sum to 1."""
        p = self._map(_probabilities, self._dataset(X)).astype(np.float64)
        return np.divide(p, p.sum(axis=1, keepdims=True), out=p)

    def transform(self, X: ArrayLike) -> Float[np.ndarray, "rows codes"] | scipy.sparse.csr_matrix:
        """Pr(y|x), as features: a CSR matrix with `sparse_output`."""
        if self.sparse_output:
            dataset = self._dataset(X)
            return sparse_probabilities(self.model_, dataset)
        return self.predict_proba(X)

    def sample_events(self, X: ArrayLike, random_state: Seed = None) -> Int[np.ndarray, "rows n"]:
        """Draw each row's events. They are fresh at every call, unless `random_state` is given."""
        dataset, key, events = self._dataset(X), key_of(random_state), []
        size = CHUNK_ELEMENTS // len(self.codebook_)
        for number, where in enumerate(blocks(len(dataset), size)):
            part = (
                dataset
                if len(dataset) <= size
                else dataset.select(np.arange(where.start, where.stop))
            )
            draw = functools.partial(
                soft.sample_events,
                n_events=self._whole_events(),
                key=jax.random.fold_in(key, number),
            )
            p = self._map(_probabilities, part)
            events.append(map_blocks(draw, p, 1 << (len(p) - 1).bit_length()))
        return np.concatenate(events)

    def choose_events(self, X: ArrayLike, beam: int = 4) -> Int[np.ndarray, "rows n"]:
        """Choose each row's events, so that the mean of their vectors is as near as can be found.

        They reconstruct the rows better than drawn events do, and are the same at every call.
        `beam` is how many partial choices the search keeps.
        """
        dataset, beam = self._dataset(X), check_count(beam, "beam")
        return self._map(Partial(_chosen, beam, self._whole_events()), dataset)

    def inverse_transform(self, X: Any) -> Float[np.ndarray, "rows d"]:
        """Reconstruct rows from integer events, or from probabilities (their expected value)."""
        self._check_fitted()
        X = scipy.sparse.csr_array(X, dtype=float) if scipy.sparse.issparse(X) else np.asarray(X)
        if X.dtype.kind in "iu":
            return np.asarray(soft.mean_code(X, self.codebook_))
        if X.ndim != 2 or X.shape[1] != len(self.codebook_) or not np.allclose(X.sum(1), 1, 1e-3):
            raise ValueError(
                f"Expected integer events, or rows of {len(self.codebook_)} probabilities that "
                f"sum to 1; got {X.dtype} of shape {X.shape}."
            )
        origin = self.codebook_.mean(axis=0)
        return origin + X @ (self.codebook_ - origin)

    def score(self, X: ArrayLike, y: None = None, sample_weight: ArrayLike | None = None) -> float:
        """-(D1 + D2), as a mean over the rows."""
        dataset = self._dataset(X, sample_weight)
        return -soft.evaluate(self.model_, dataset).loss

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        # scikit-learn reads these wherever there is a `predict_proba`.
        tags.classifier_tags = ClassifierTags()
        return tags

    def _reported(self) -> dict[str, tuple[Any, Any]]:
        return {"codebook_": (np.asarray(self.model_.codebook), self.model_.frame.scale.value)}

    def _fit(
        self, recipe: Recipe, X: ArrayLike, sample_weight: Any, progress: Progress | None
    ) -> bool:
        """Whether the loss has settled."""
        n_init, dataset = check_count(self.n_init, "n_init"), self._dataset_to_fit(X, sample_weight)
        check_enough_rows(dataset, recipe.n_codes)
        warn_if_few_distinct(dataset, recipe.n_codes)

        def report(done: int, history: soft.History) -> None:
            if progress is not None:
                progress(done, recipe.max_iter, float(history.loss.mean()))

        draws = Draws.of(self._key())
        if self._unmixes:  # losses at different n cannot be compared, so the starts share one
            fits = [unmix(recipe, dataset, n_init, draws.key(), report)]
        else:
            fits = [recipe.fit(dataset, draws.fork(i).key(), report) for i in range(n_init)]
        best = min(fits, key=lambda fit: fit.evaluation.loss)
        self.kmeans_loss_ = min(fit.kmeans_loss for fit in fits)
        self.n_iter_, self.counts_, self.total_loss_ = 0, np.zeros(recipe.n_codes), 0.0
        self.moments_ = None
        self._keep(best.model, best.history, best.evaluation, dataset)
        return best.has_settled

    def _keep(
        self, model: soft.Quantizer, history: soft.History, found: soft.Evaluation, dataset: Dataset
    ) -> Self:
        weight = len(dataset) * float(dataset.mean_weight)
        self.model_, self.history_, self.evaluation_ = to_host(model), history, found
        self.n_iter_ += len(history.loss)
        self.counts_ = self.counts_ + weight * found.usage
        self.total_loss_ += weight * found.loss
        self.labels_ = self._map(_most_probable, dataset)
        return self

    def _map(self, function: Callable[[soft.Quantizer, Chunk], Array], dataset: Dataset) -> Any:
        dataset = dataset_for(self.model_, dataset)
        with dataset.computing():
            return map_rows(function, self.model_, dataset, len(self.codebook_), self.model_.units)

    @property
    def _unmixes(self) -> bool:
        return isinstance(self.n_events, str) and self.n_events == "auto"

    def _whole_events(self) -> int:
        if self.n_events_ == math.inf:
            raise ValueError("Infinitely many events cannot be listed. Use transform instead.")
        return self.model_.whole_events()

    def _checked_events(self, n_codes: int, n_groups: int) -> float:
        if isinstance(self.n_events, float) and self.n_events == math.inf:
            return math.inf
        if not self._unmixes:
            return check_count(self.n_events, "n_events")
        if self.encoder != "exact" or self.shape is not None or n_groups > 1 or n_codes < 2:
            raise ValueError(
                'n_events="auto" unmixes the rows, which needs encoder="exact", two codes or more, '
                "and no shape or groups. Set those, or give n_events a number."
            )
        return math.nan  # until `unmix` has chosen

    def _recipe(self) -> Recipe:
        if not callable(self.encoder):
            check_choice(self.encoder, "encoder", soft.ENCODERS)
        n_groups = check_count(self.n_groups, "n_groups")
        units = None if self.shape is None else math.prod(graphs.check_shape(self.shape))
        default = _DEFAULT_CODES if units is None else units * n_groups
        n_codes = check_count(default if self.n_codes is None else self.n_codes, "n_codes")
        if units is not None and n_codes not in (units, units * n_groups):
            raise ValueError(
                f"shape={self.shape} with n_groups={n_groups} holds {default} codes, but "
                f"n_codes={n_codes}. Leave n_codes out."
            )
        if n_codes % n_groups:
            raise ValueError(f"{n_codes} codes do not split into {n_groups} equal groups.")
        default = 300 if self.encoder == "exact" or is_exact(self.encoder) else 8000
        rows = min(max(256, n_codes), 2048)
        return Recipe(
            n_codes,
            self._checked_events(n_codes, n_groups),
            self.encoder,
            None if self.shape is None else graphs.grid(self.shape),
            check_non_negative(self.leak_width, "leak_width"),
            n_groups,
            check_count(default if self.max_iter is None else self.max_iter, "max_iter"),
            check_non_negative(self.learning_rate, "learning_rate"),
            check_count(rows if self.batch_size is None else self.batch_size, "batch_size"),
        )


def _probabilities(model: soft.Quantizer, chunk: Chunk) -> Float[Array, "rows codes"]:
    return map_stages(lambda stage: stage.p, model, chunk.x)


def _most_probable(model: soft.Quantizer, chunk: Chunk) -> Int[Array, " rows"]:
    return map_stages(lambda stage: stage.firing.likeliest(), model, chunk.x).astype(int)


def _chosen(beam: int, n_events: int, model: soft.Quantizer, chunk: Chunk) -> Int[Array, "rows n"]:
    return soft.choose_events(chunk.x, model.codes, n_events, beam=beam).astype(int)
