"""Firing events: drawing them, and reconstructing from them."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, Int, PRNGKeyArray

from .._core.data import as_matrix, check_count
from .._core.ops import (
    AnyArray,
    Firing,
    compiled,
    invalidated,
    is_traced,
    locate,
    map_shards,
    running_total,
)


def sample_events(
    p: Float[ArrayLike, "rows codes"], n_events: int, *, key: PRNGKeyArray
) -> Int[Array, "rows n"]:
    """Draw n independent events from each row of `p`. A code of probability 0 never fires.

    A row that holds no probabilities is an error, or under a trace gives -1.
    """
    events = _sample(as_matrix(p, "p"), check_count(n_events, "n_events"), key)
    if not is_traced(events) and (bad := np.flatnonzero(np.asarray(events)[:, 0] < 0)).size:
        raise ValueError(
            f"Row {bad[0]} of p holds no probabilities: they must be finite, not negative and not "
            "all zero."
        )
    return events


@compiled
def _sample(p: Float[Array, "rows codes"], n_events: int, key: PRNGKeyArray) -> Array:
    fractions = jax.random.uniform(key, (len(p), n_events), jnp.float32)
    return map_shards(lambda rows: events_at(*rows), (p, fractions))


def events_at(
    p: Float[Array, "rows codes"], fractions: Float[Array, "rows n"]
) -> Int[Array, "rows n"]:
    """The events that these uniform numbers draw."""
    running = jax.vmap(running_total)(p)
    is_sound = (p >= 0).all(axis=1) & (running[:, -1] > 0) & jnp.isfinite(running[:, -1])
    return invalidated(jax.vmap(locate)(running, fractions), unless=is_sound)


def mean_code(
    events: Int[ArrayLike, "rows n"], codebook: Float[AnyArray, "codes d"]
) -> Float[AnyArray, "rows d"]:
    """The mean of the events' vectors. One index per row counts as a single event.

    An event outside the codebook is an error, or under a trace gives NaN.
    """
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
    events = events.reshape(len(events), -1)
    if xp is np:
        return sum(codebook[column] for column in events.T) / events.shape[1]  # pyright: ignore
    return _mean_or_nan(events, codebook)


@compiled
def _mean_or_nan(events: Int[Array, "rows n"], codebook: Float[Array, "codes d"]) -> Array:
    def mean(events: Array, codebook: Array) -> Array:
        is_known = ((events >= 0) & (events < len(codebook))).all(axis=1)
        counts = Firing.counting(events, len(codebook), jnp.result_type(codebook, 1.0))
        return invalidated(counts.times(codebook) / events.shape[1], unless=is_known)

    return map_shards(mean, events, codebook)
