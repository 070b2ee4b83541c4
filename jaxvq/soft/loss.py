"""The training objective of a model: D1 + D2, with an optional price on bits."""

from collections.abc import Callable
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float, Int, PRNGKeyArray

from .._core.data import Scalar, check_events, check_factor
from .._core.fit import share_of_batch
from .._core.ops import Chunk, Shards, by_shard, compiled, is_traced
from .chain import layers_of
from .coordinates import plain
from .exact import is_exact
from .information import entropy
from .routes import sum_stages
from .stage import AbstractModel, Stage, check_static


class Terms(NamedTuple):
    """D1 and D2 summed over the layers, and the mean Pr(y|x) of each layer's codes in turn."""

    d1: Float[Array, ""]
    d2: Float[Array, ""]
    usage: Float[Array, " codes"]


def loss(
    model: AbstractModel,
    x: Float[ArrayLike, "*batch d"],
    *,
    sample_weight: Float[ArrayLike, "*batch"] | None = None,
    n_events: Scalar | None = None,
    rate: Scalar = 0.0,
    key: PRNGKeyArray | None = None,
) -> Array:
    """D1 + D2 in the squared units of `x`. Jitted, and ready for `eqx.filter_grad`.

    Args:
        model: A `Quantizer` or `Chain`.
        x: One vector, or a batch with any leading axes.
        sample_weight: A weight or a flag for each vector. One of weight 0 may hold anything.
        n_events: In place of the model's own: any real number from 1 to infinity. It may be traced.
        rate: The price of a bit, as a share of the data's variance. It may be traced. It adds
            `rate * variance * n * entropy(<p>)`, for the last layer's events.
        key: For an encoder that takes one. Without it, the encoder runs in inference mode.
    """
    check_static(model, "soft.loss")
    rows, price = model.enter_batch(x, sample_weight), checked_rate(model, rate)
    return _loss(model, rows, checked_events(model, n_events), price, key)


@compiled
def _loss(
    model: AbstractModel, rows: Chunk, n_events: Array | None, rate: Array | None, key: Any
) -> Array:
    value, _ = Objective(rows, len(rows.x), n_events=n_events, rate=rate, key=key).value(model)
    return value * model.frame.scale.astype(value.dtype) ** 2


class Objective(NamedTuple):
    """The loss on one batch, in working units. The rows may be dealt out over devices.

    Attributes:
        rows: A chunk or, with `chosen`, a pool that holds the batch.
        n_rows: How many rows the batch counts for.
        weight: Of each row in `chosen`.
        n_events: In place of the model's own.
    """

    rows: Any
    n_rows: int
    chosen: Int[Array, " batch"] | None = None
    weight: Float[Array, " batch"] | None = None
    n_events: Array | None = None
    rate: Array | None = None
    key: PRNGKeyArray | None = None

    def value(self, model: AbstractModel) -> tuple[Float[Array, ""], Terms]:
        """The loss, and its terms as means."""
        model = plain(model)
        terms = self._means(model, None)
        value, last = terms.d1 + terms.d2, layers_of(model)[-1]
        if self.rate is not None:
            n_events = last.n_events if self.n_events is None else self.n_events
            price = jnp.where(self.rate == 0, 0, self.rate * n_events)  # n may be infinite
            value += price * entropy(terms.usage[-len(last.codes) :])
        return value, terms

    def value_and_gradient(self, model: AbstractModel) -> tuple[tuple[Array, Terms], Any]:
        if self.n_events is not None:
            model = self.constrained(model)
        if self.rate is not None:  # the entropy is no sum over the rows
            return eqx.filter_value_and_grad(self.value, has_aux=True)(model)
        weights, pull_back, fixed = eqx.filter_vjp(_plain_weights, model, has_aux=True)
        terms, gradient = self._means(eqx.combine(weights, fixed), lambda t: t.d1 + t.d2)
        # Another n gives the gradient another structure, but the same leaves.
        (gradient,) = pull_back(jax.tree.structure(weights).unflatten(jax.tree.leaves(gradient)))
        return (terms.d1 + terms.d2, terms), gradient

    def constrained(self, model: AbstractModel) -> AbstractModel:
        return model.constrained(self.n_events)

    def _means(self, model: AbstractModel, gradient_of: Callable | None) -> Any:
        def on_device(shards: Shards, rows: Any, model: AbstractModel, batch: Objective) -> Any:
            def summarise(stages: list[Stage], weight: Array | None) -> Terms:
                if batch.n_events is not None:
                    stages = [stage._replace(n_events=batch.n_events) for stage in stages]
                terms = combined(stages, [stage.sums(weight) for stage in stages])
                return jax.tree.map(lambda a: a / self.n_rows, terms)

            key = batch.key
            if key is not None and shards.axes:
                key = jax.random.fold_in(key, shards.own)
            if batch.chosen is not None:
                rows = share_of_batch(shards, rows, batch.chosen, batch.weight)
            if batch.n_events is not None and is_exact(model):
                model = model.with_events(batch.n_events)
            return None, shards.sum(sum_stages(summarise, model, rows, key, gradient_of))

        return by_shard(on_device, self.rows, model, self._replace(rows=None))[1]


def _plain_weights(model: AbstractModel) -> tuple[Any, Any]:
    return eqx.partition(plain(model), eqx.is_inexact_array)


def combined(stages: list[Stage], each: list[Any]) -> Terms:
    """A model's terms, from the sums of each of its stages."""
    d1, d2, usage = zip(*each, strict=True)

    def total(values: tuple[Array, ...]) -> Array:
        return jnp.stack([s.importance * v for s, v in zip(stages, values, strict=True)]).sum()

    return Terms(total(d1), total(d2), jnp.concatenate(usage))


def checked_events(model: AbstractModel, n_events: Scalar | None) -> Array | None:
    return None if n_events is None else jnp.asarray(check_events(n_events), model.units.dtype)


def checked_rate(model: AbstractModel, rate: Scalar) -> Array | None:
    """The price of a bit, or None if there is known to be none."""
    rate = check_factor(rate, "rate")
    if not is_traced(rate) and rate == 0:
        return None
    if is_exact(layers_of(model)[-1]):
        raise ValueError("The exact encoder ignores the rate term. Use a parametric encoder.")
    return jnp.asarray(rate, model.units.dtype)
