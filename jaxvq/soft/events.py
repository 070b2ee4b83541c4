"""Firing events: drawing them, and reconstructing from them."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, Int, PRNGKeyArray

from .._core import AnyArray, as_matrix, check_count, is_traced


def sample_events(
    p: Float[ArrayLike, "rows codes"], n_events: int, *, key: PRNGKeyArray
) -> Int[Array, "rows n"]:
    """Draw n independent events from each row of `p`. A code of probability 0 never fires."""
    return _sample(jnp.asarray(as_matrix(p, "p")), check_count(n_events, "n_events"), key)


@functools.partial(jax.jit, static_argnums=1)
def _sample(p: Float[Array, "rows codes"], n_events: int, key: PRNGKeyArray) -> Array:
    # A parallel cumulative sum can step by a rounding error where p is 0; the maximum cannot.
    running = jax.lax.cummax(jnp.where(p > 0, jnp.cumsum(p, axis=1), 0), axis=1)
    targets = (1 - jax.random.uniform(key, (len(p), n_events), running.dtype)) * running[:, -1:]
    return jax.vmap(jnp.searchsorted)(running, targets)


def mean_code(
    events: Int[ArrayLike, "rows n"], codebook: Float[AnyArray, "codes d"]
) -> Float[AnyArray, "rows d"]:
    """The mean of the codes that fired. One index per row counts as a single event."""
    xp = jnp if is_traced(events, codebook) else np
    events, codebook = xp.asarray(events), xp.asarray(codebook)
    if events.dtype.kind not in "iu" or events.ndim not in (1, 2) or events.size == 0:
        raise ValueError(
            f"Expected integer events of shape (rows, n), got {events.dtype} {events.shape}."
        )
    if xp is np and not 0 <= events.min() <= events.max() < len(codebook):
        raise ValueError(
            f"Events must lie between 0 and {len(codebook) - 1}, "
            f"got {events.min()} to {events.max()}."
        )
    columns = events.reshape(len(events), -1).T
    return sum(codebook[column] for column in columns) / len(columns)  # pyright: ignore
