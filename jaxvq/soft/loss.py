"""The training objective of a model: D1 + D2, with an optional price on bits."""

from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float

from .._core.data import check_non_negative
from .._core.ops import Chunk, Shards, by_shard, compiled
from .chain import layers_of
from .exact import is_exact
from .information import entropy
from .stage import AbstractModel, Stage


class Terms(NamedTuple):
    """D1 and D2 summed over the layers, and the mean Pr(y|x) of each layer's codes in turn."""

    d1: Float[Array, ""]
    d2: Float[Array, ""]
    usage: Float[Array, " codes"]


def loss(model: AbstractModel, x: Float[ArrayLike, "rows d"], *, rate: float = 0.0) -> Array:
    """D1 + D2 in the squared units of `x`. Jitted, and ready for `eqx.filter_grad`.

    Args:
        model: A `Quantizer` or `Chain`.
        x: A batch of rows.
        rate: The price of a bit, as a share of the data's variance. It adds
            `rate * variance * n * entropy(<p>)`, for the last layer's events.
    """
    check_rate(model, rate)
    return _loss(model, model.enter(x), rate or None)


@compiled
def _loss(model: AbstractModel, x: Float[Array, "rows d"], rate: float | None) -> Array:
    value, _ = objective(model, terms_on_mesh(model, Chunk(x, None)), len(x), rate)
    return value * model.frame.scale.astype(x.dtype) ** 2


def objective(
    model: AbstractModel, sums: Terms, n_rows: int, rate: Array | float | None
) -> tuple[Float[Array, ""], Terms]:
    """The loss in working units, and its terms as means, from their sums over so many rows."""
    d1, d2, usage = (total / n_rows for total in sums)
    value, last = d1 + d2, layers_of(model)[-1]
    if rate is not None:
        value += rate * last.n_events * entropy(usage[-len(last.codes) :])
    return value, Terms(d1, d2, usage)


def terms_of(model: AbstractModel, chunk: Chunk) -> Terms:
    return sum_terms(model.stages(chunk.x), chunk.weight)


def terms_on_mesh(model: AbstractModel, chunk: Chunk) -> Terms:
    """The same for rows that may be dealt out over devices."""

    def on_device(shards: Shards, chunk: Chunk, model: AbstractModel) -> tuple[None, Terms]:
        return None, shards.sum(terms_of(model, chunk))

    return by_shard(on_device, chunk, model)[1]


def sum_terms(stages: list[Stage], weight: Float[Array, " rows"] | None) -> Terms:
    """The terms, summed over the rows."""
    d1, d2, usage = zip(*(stage.sums(weight) for stage in stages), strict=True)

    def total(values: tuple[Array, ...]) -> Array:
        return jnp.stack([s.importance * v for s, v in zip(stages, values, strict=True)]).sum()

    return Terms(total(d1), total(d2), jnp.concatenate(usage))


def check_rate(model: AbstractModel, rate: float) -> None:
    if check_non_negative(rate, "rate") and is_exact(model):
        raise ValueError("The exact encoder ignores the rate term. Use a parametric encoder.")
