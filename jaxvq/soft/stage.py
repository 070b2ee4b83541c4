"""What every model reduces to: one or more stages, each a quantiser's view of a batch."""

import abc
from collections.abc import Callable
from typing import Any, NamedTuple, Self

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float

from .._core.data import (
    FINE_CELL,
    Dataset,
    Frame,
    Units,
    as_matrix,
    check_features,
    check_finite,
    metric_named,
)
from .._core.ops import compiled, control, is_traced, is_tracing, matmul, scatter_of_codes, voided
from .objectives import spread_of, weigh


class Stage(NamedTuple):
    """A layer's input, probabilities and codebook, in that layer's working units.

    `fine` marks cells so small beside the data's spread that D1's usual form would cancel.
    """

    x: Float[Array, "rows d"]
    p: Float[Array, "rows codes"]
    codebook: Float[Array, "codes d"]
    n_events: int
    importance: float = 1.0
    fine: bool = False

    def errors(self) -> Float[Array, " rows"]:
        """D1 + D2 of each row."""
        d1, d2, _ = self._terms(lambda table: table)
        return d1 + d2

    def sums(self, weight: Float[Array, " rows"] | None = None) -> tuple[Array, Array, Array]:
        """D1, D2 and p, each summed over the rows, from matrix products alone."""
        return self._terms(lambda a: (a if weight is None else weight[:, None] * a).sum(axis=0))

    def _terms(self, total: Callable[[Array], Array]) -> tuple[Array, Array, Array]:
        """D1, D2 and p, with `total` applied to each table of the rows."""
        x, p, codebook = self[:3]
        mean, usage = matmul(p, codebook), total(p)
        miss = total((x - mean) ** 2).sum(axis=-1)

        def true_spread(p: Array, codebook: Array, miss: Array) -> Array:
            return miss + total(scatter_of_codes(p, codebook)[:, None])[..., 0]

        if self.fine:
            return *weigh(true_spread(p, codebook, miss), miss, self.n_events), usage
        spread = spread_of(total(x * (x - 2 * mean)), usage, codebook)
        # A traced start cannot know that its cells are fine, so the value is mended if it cancels.
        # A branch in the gradient would double its time.
        *given, rough = jax.lax.stop_gradient((p, codebook, miss, spread))
        cancels = spread.sum() < FINE_CELL**2 * jnp.sum(usage * jnp.sum(codebook**2, axis=1))
        mended = control.cond(cancels, lambda: true_spread(*given), lambda: rough)
        return *weigh(mended + (spread - rough), miss, self.n_events), usage


class AbstractModel(eqx.Module):
    """A `Quantizer` or a `Chain`: whatever `loss`, `train` and `evaluate` accept."""

    frame: eqx.AbstractVar[Frame]
    codes: eqx.AbstractVar[Float[Array, "codes d"]]
    metric: eqx.AbstractVar[str]

    @abc.abstractmethod
    def stages(self, x: Float[Array, "rows d"]) -> list[Stage]:
        """Run the layers on rows that are already in working units."""

    @abc.abstractmethod
    def constrained(self) -> Self:
        """With the codes back on the metric's surface, where one code stands for a row."""

    @property
    def units(self) -> Units:
        dtype = jax.dtypes.canonicalize_dtype(self.codes.dtype)
        return Units(self.frame, dtype, metric_named(self.metric))

    def enter(self, x: Float[ArrayLike, "rows d"]) -> Float[Array, "rows d"]:
        """The user's rows in working units."""
        x, units = as_matrix(x), self.units
        check_features(x, self.codes.shape[1])
        if not is_tracing(x):
            check_finite(x)
            units.metric.check(lambda: ~x.any(axis=1), "x")
        entered = jnp.asarray(units.enter(units.metric.enter(x)))
        # Under a trace infinity becomes NaN, or an encoder that saturates would hide it.
        return (
            voided(entered, unless=jnp.isfinite(entered).all(axis=1)) if is_traced(x) else entered
        )

    def source(
        self, x: ArrayLike | Dataset, sample_weight: ArrayLike | None = None, beside: Any = None
    ) -> Dataset:
        """The user's rows, checked once for any number of calls that take them in place of x."""
        dataset = Dataset.of(x, sample_weight, self.metric, beside=(self, beside))
        check_features(dataset.reader.rows, self.codes.shape[1])
        return dataset

    def probabilities(self, x: Float[ArrayLike, "rows d"]) -> Float[Array, "rows codes"]:
        """Pr(y|x) for one event; in a chain, that of the last layer."""
        return run_stages(self, self.enter(x))[-1].p


@compiled
def run_stages(model: AbstractModel, x: Float[Array, "rows d"]) -> list[Stage]:
    """`model.stages`, compiled once for all its callers."""
    return model.stages(x)
