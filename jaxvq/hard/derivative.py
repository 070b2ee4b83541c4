"""The derivative of a k-means fit. With the labels held, each centre is a weighted mean."""

import functools

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from .._core.data import AbstractMetric
from .._core.ops import Chunk, cells_of, sum_shards

Fit = tuple[Float[Array, "codes d"], Float[Array, ""]]
"""The centres and the inertia."""


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def as_means(
    metric: AbstractMetric,
    fit: Fit,
    labels: Int[Array, " rows"],
    x: Float[Array, "rows d"],
    weight: Float[Array, " rows"] | None,
) -> Fit:
    """The fit as it is, with its derivative by these rows and weights."""
    return fit


@as_means.defjvp
def _as_means_jvp(metric: AbstractMetric, primals: tuple, tangents: tuple) -> tuple[Fit, Fit]:
    fit, labels = as_means(metric, *primals), primals[1]

    def sum_cells(rows: tuple, codebook: Array) -> tuple:
        x, labels, weight = rows
        return cells_of(Chunk(x, weight), codebook, labels)[0][:3]

    def refitted(x: Array, weight: Array | None) -> Fit:
        weight = jnp.ones_like(x[:, 0]) if weight is None else weight.astype(x.dtype)
        mass, offset, error = sum_shards(sum_cells, (x, labels, weight), fit[0])
        means = metric.project(fit[0] + offset / jnp.where(mass > 0, mass, 1)[:, None])
        # The centres minimise the inertia, so their own move adds nothing to its first derivative.
        return jnp.asarray(means, fit[0].dtype), error.sum().astype(fit[1].dtype)

    return fit, jax.jvp(refitted, primals[2:], tangents[2:])[1]
