"""What every model reduces to: one or more stages, each a quantiser's view of a batch."""

import abc
import math
from typing import Any, NamedTuple, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, PRNGKeyArray

from .._core.data import (
    Dataset,
    Frame,
    Scalar,
    Units,
    as_matrix,
    check_features,
    check_finite,
    check_weights,
    metric_named,
    real_array,
)
from .._core.ops import (
    AnyFiring,
    Chunk,
    array_module,
    compiled,
    detached,
    invalidated,
    is_traced,
    is_tracing,
)
from .terms import row_terms, summed_terms

_FAR = 1e4  # in working units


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
        return row_terms(*self[:4], self.fine)

    def sums(self, weight: Float[Array, " rows"] | None = None) -> tuple[Array, Array, Array]:
        """D1, D2 and p, each summed over the rows. The first has the derivative of D1 + D2, and
        the second none."""
        weight = jnp.ones_like(self.x[:, 0]) if weight is None else weight
        usage = self.firing.usage(weight)
        per_event = 1 / jnp.asarray(self.n_events, self.codebook.dtype)
        return *summed_terms(*self[:3], per_event, weight, usage, self.fine), usage


class AbstractModel(eqx.Module):
    """A `Quantizer` or a `Chain`: whatever `loss`, `train` and `evaluate` accept."""

    frame: eqx.AbstractVar[Frame]
    codes: eqx.AbstractVar[Float[Array, "codes d"]]
    metric: eqx.AbstractVar[str]

    @property
    @abc.abstractmethod
    def outline(self) -> jax.ShapeDtypeStruct:
        """The shape and precision of `codes`, which need not be worked out for that."""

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
        dtype = jax.dtypes.canonicalize_dtype(self.outline.dtype)
        return Units(self.frame, dtype, metric_named(self.metric))

    def enter(self, x: Float[ArrayLike, "*batch d"]) -> Float[Array, "*batch d"]:
        """The user's rows in working units."""
        given, units = real_array(x), self.units
        x = as_matrix(_as_rows(given))
        check_features(x, self.outline.shape[-1])
        if not is_tracing(x):
            check_finite(x)
            units.metric.check(lambda: ~x.any(axis=1), "x")
        entered = jnp.asarray(units.enter(units.metric.enter(x)))
        if is_traced(x):  # infinity becomes NaN, or an encoder that saturates would hide it
            entered = invalidated(entered, unless=jnp.isfinite(entered).all(axis=1))
        return entered.reshape(given.shape)

    def enter_batch(
        self, x: Float[ArrayLike, "*batch d"], sample_weight: Float[ArrayLike, "*batch"] | None
    ) -> Chunk:
        """The same as a table, with weights of mean 1. A row of no weight may hold anything."""
        if sample_weight is None:
            return Chunk(_as_rows(self.enter(x)), None)
        x, weight = real_array(x), real_array(sample_weight, "sample_weight")
        if weight.shape != x.shape[:-1]:
            raise ValueError(
                f"Expected sample_weight of shape {x.shape[:-1]}, one for each vector; got "
                f"{weight.shape}."
            )
        check_features(_as_rows(x), self.outline.shape[-1])
        if not is_traced(weight) and weight.any():
            weight = check_weights(weight.ravel(), weight.size)
        weight, filler = (
            weight.ravel().astype(float),
            self.frame.origin.value + self.frame.scale.value,
        )
        xp = array_module(x, weight, filler)
        # An ordinary row stays, since its weight has a gradient at 0 too.
        with np.errstate(invalid="ignore", over="ignore"):
            size = xp.abs(self.units.enter(self.units.metric.enter(detached(_as_rows(x)))))
        is_padding = (weight == 0) & ~(size < _FAR).all(axis=1)
        rows = self.enter(xp.where(is_padding[:, None], filler, _as_rows(x)))
        weight = xp.where(weight >= 0, weight / xp.where(weight.any(), weight.mean(), 1), jnp.nan)
        return Chunk(rows, jnp.asarray(weight, rows.dtype))

    def probabilities(
        self, x: Float[ArrayLike, "*batch d"], *, key: PRNGKeyArray | None = None
    ) -> Float[Array, "*batch codes"]:
        """Pr(y|x) for one event; in a chain, that of the last layer.

        `key` is for an encoder that takes one. Without it, the encoder runs in inference mode.
        """
        rows = self.enter(x)
        p = run_stages(self, _as_rows(rows), key)[-1].p
        return p.reshape(*rows.shape[:-1], p.shape[1])


def dataset_for(
    model: AbstractModel,
    x: ArrayLike | Dataset,
    sample_weight: ArrayLike | None = None,
    other_inputs: Any = None,
) -> Dataset:
    """The user's rows, checked for this model."""
    dataset = Dataset.of(x, sample_weight, model.metric, other_inputs=(model, other_inputs))
    check_features(dataset.reader.rows, model.outline.shape[-1])
    return dataset.for_precision(model.outline.dtype)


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
