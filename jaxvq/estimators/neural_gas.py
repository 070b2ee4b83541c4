"""Neural Gas."""

from typing import Any, Self, final

from jaxtyping import ArrayLike

from .. import graphs, hard
from .._core.data import check_count
from ..recipes import Progress
from ..recipes.annealing import anneal, count_epochs, ends
from .base import AbstractHardQuantizer, all_or_nothing, warn_if_few_distinct
from .seeds import Seed

_BATCH_EPOCHS = 50
_WIDEST = 1.0  # a wider start would undo the spread that k-means++ gives


@final
class NeuralGas(AbstractHardQuantizer):
    """Code vectors that rows attract by their rank in distance, from a k-means++ start.

    After Martinetz, Berkovich and Schulten, "'Neural-Gas' Network for Vector Quantization and its
    Application to Time-Series Prediction".

    Args:
        n_codes: The number of codes.
        n_epochs: Passes over the data: by default 50 in batch, and online 500 steps per code.
        method: "batch" or "online".
        width: The (first, last) number of ranks over which the weight falls by a factor e. By
            default it goes from 1 (less for a few codes) to 0.01.
        learning_rate: The online method's (first, last) rate.
        metric: "euclidean", or "cosine", which scales rows and code vectors to unit length.
        random_state: Seeds the start and the online order.

    Attributes:
        edges_: The pairs of codes that are some training row's nearest two.
    """

    _traceable_fit = "hard.train_batch or hard.train_online, with a hard.NeuralGasRule"

    def __init__(
        self,
        n_codes: int = 32,
        *,
        n_epochs: int | None = None,
        method: str = "batch",
        width: float | tuple[float, float] | None = None,
        learning_rate: float | tuple[float, float] = (0.5, 0.005),
        metric: str = "euclidean",
        random_state: Seed = None,
    ):
        self.n_codes = n_codes
        self.n_epochs = n_epochs
        self.method = method
        self.width = width
        self.learning_rate = learning_rate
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
        """Train the codebook, then join the codes with data between them."""
        dataset, n_codes = (
            self._dataset_to_fit(X, sample_weight),
            check_count(self.n_codes, "n_codes"),
        )
        n_epochs = count_epochs(self.n_epochs, self.method, n_codes, len(dataset), _BATCH_EPOCHS)
        widths = ends(
            (min(n_codes / 10, _WIDEST), 0.01) if self.width is None else self.width, "width"
        )
        rates, key = ends(self.learning_rate, "learning_rate"), self._key()
        start = hard.kmeans_plus_plus(dataset, n_codes, key=key)
        warn_if_few_distinct(dataset, n_codes)
        rule = hard.NeuralGasRule()
        codes = anneal(rule, start, dataset, self.method, n_epochs, widths, rates, key, progress)
        self._keep(dataset, codes, n_epochs)
        self.edges_ = graphs.induced_delaunay(self.codebook_, dataset).edges
        return self

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags
