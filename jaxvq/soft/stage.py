"""What every model reduces to: one or more stages, each a quantiser's view of a batch."""

import abc
import math
from collections.abc import Callable
from typing import Any, NamedTuple, Self

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float, PRNGKeyArray

from .._core.data import (
    FINE_CELL,
    Dataset,
    Frame,
    Scalar,
    Units,
    as_matrix,
    check_features,
    check_finite,
    metric_named,
    real_array,
)
from .._core.ops import AnyFiring, compiled, control, is_traced, is_tracing, matmul, voided
from .objectives import weigh


class Stage(NamedTuple):
    """A layer's input, probabilities and codebook, in that layer's working units.

    `fine` marks cells so small beside the data's spread that D1's usual form would cancel.
    """

    x: Float[Array, "rows d"]
    firing: AnyFiring
    codebook: Float[Array, "codes d"]
    n_events: Scalar
    importance: float = 1.0
    fine: bool = False

    @property
    def p(self) -> Float[Array, "rows codes"]:
        return self.firing.table()

    def errors(self) -> Float[Array, " rows"]:
        """D1 + D2 of each row."""
        return jnp.add(*self.row_terms())

    def row_terms(self) -> tuple[Float[Array, " rows"], Float[Array, " rows"]]:
        """D1 and D2 of each row."""
        lengths = self.firing.times(jnp.sum(self.codebook**2, axis=1, keepdims=True))[:, 0]
        return self._terms(lambda table: table.sum(axis=1), lengths)

    def sums(self, weight: Float[Array, " rows"] | None = None) -> tuple[Array, Array, Array]:
        """D1, D2 and p, each summed over the rows."""

        def total(table: Array) -> Array:
            return (table if weight is None else matmul(weight, table)).sum()

        usage = self.firing.usage(weight)
        return *self._terms(total, jnp.sum(usage * jnp.sum(self.codebook**2, axis=1))), usage

    def _terms(self, total: Callable[[Array], Array], lengths: Array) -> tuple[Array, Array]:
        """D1 and D2, from a way to add up a table, and that total of p |c|^2."""
        x, firing, codebook = given = self[:3]
        mean = firing.times(codebook)
        miss = total((x - mean) ** 2)

        def true_spread(x: Array, firing: AnyFiring, codebook: Array) -> Array:
            return total(firing.p * firing.distances(x, codebook))

        if self.fine:
            return weigh(true_spread(*given), miss, self.n_events)
        spread = total(x * (x - 2 * mean)) + lengths
        # A traced start cannot know that its cells are fine, so the value is mended if it cancels.
        # A branch in the gradient would double its time.
        given, rough = jax.lax.stop_gradient((given, spread))
        cancels = spread.sum() < FINE_CELL**2 * lengths.sum()
        mended = control.cond(cancels, lambda: true_spread(*given), lambda: rough)
        return weigh(mended + (spread - rough), miss, self.n_events)


class AbstractModel(eqx.Module):
    """A `Quantizer` or a `Chain`: whatever `loss`, `train` and `evaluate` accept."""

    frame: eqx.AbstractVar[Frame]
    codes: eqx.AbstractVar[Float[Array, "codes d"]]
    metric: eqx.AbstractVar[str]

    @abc.abstractmethod
    def stages(
        self, x: Float[Array, "rows d"], key: PRNGKeyArray | None = None, listed: bool = False
    ) -> list[Stage]:
        """Run the layers on rows that are already in working units.

        With `listed`, a model of one layer hands over lists of the codes that fire, if it can.
        """

    @abc.abstractmethod
    def with_events(self, n_events: Scalar) -> Self:
        """The same weights with another number of events, in every layer and exact encoder."""

    @abc.abstractmethod
    def constrained(self, n_events: Scalar | None = None) -> Self:
        """With the codes back on the metric's surface, if n is 1: by default the model's own n."""

    @property
    def units(self) -> Units:
        dtype = jax.dtypes.canonicalize_dtype(self.codes.dtype)
        return Units(self.frame, dtype, metric_named(self.metric))

    def enter(self, x: Float[ArrayLike, "*batch d"]) -> Float[Array, "*batch d"]:
        """The user's rows in working units."""
        given, units = real_array(x), self.units
        x = as_matrix(_as_rows(given))
        check_features(x, self.codes.shape[1])
        if not is_tracing(x):
            check_finite(x)
            units.metric.check(lambda: ~x.any(axis=1), "x")
        entered = jnp.asarray(units.enter(units.metric.enter(x)))
        if is_traced(x):  # infinity becomes NaN, or an encoder that saturates would hide it
            entered = voided(entered, unless=jnp.isfinite(entered).all(axis=1))
        return entered.reshape(given.shape)

    def source(
        self, x: ArrayLike | Dataset, sample_weight: ArrayLike | None = None, beside: Any = None
    ) -> Dataset:
        """The user's rows, checked once for any number of calls that take them in place of x."""
        dataset = Dataset.of(x, sample_weight, self.metric, beside=(self, beside))
        check_features(dataset.reader.rows, self.codes.shape[1])
        return dataset.for_precision(self.codes.dtype)

    def probabilities(
        self, x: Float[ArrayLike, "*batch d"], *, key: PRNGKeyArray | None = None
    ) -> Float[Array, "*batch codes"]:
        """Pr(y|x) for one event; in a chain, that of the last layer.

        `key` is for an encoder that takes one. Without it, the encoder runs in inference mode.
        """
        rows = self.enter(x)
        p = run_stages(self, _as_rows(rows), key)[-1].p
        return p.reshape(*rows.shape[:-1], p.shape[1])


def check_static(model: Any, name: str) -> None:
    if not isinstance(model, AbstractModel):
        raise TypeError(
            f"{name} takes a Quantizer or a Chain, not a {type(model).__name__}. "
            "For a SequenceQuantizer, use model.cost(sequences)."
        )


@compiled
def run_stages(
    model: AbstractModel, x: Float[Array, "rows d"], key: PRNGKeyArray | None = None
) -> list[Stage]:
    """`model.stages`, compiled once for all its callers."""
    return model.stages(x, key)


def _as_rows(x: Any) -> Any:
    return x.reshape(math.prod(x.shape[:-1]), x.shape[-1]) if x.ndim else x
