"""One integer for each vector and stage, and how evenly the stages use their codes."""

import itertools
import math
from collections.abc import Hashable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from .._core.ops import Shards, by_shard, compiled
from .batch import perplexity, with_axis


class Usage(NamedTuple):
    """How a layer's codes are used. For a layer made of others, the first axis is the stage.

    Attributes:
        counts: How often each code fired. A stage with fewer codes than others ends in zeros.
        perplexity: From 1, when one code fires, to the number of codes, when all fire equally.
        in_use: The share of the codes that fired at all.
    """

    counts: Int[Array, "*stages codes"]
    perplexity: Float[Array, "*stages"]
    in_use: Float[Array, "*stages"]


class Alphabet(NamedTuple):
    r"""One stage's tokens: the multisets of `n_events` among `n_codes`.

    Sorted events $y_0 \le y_1 \le \dots$ have the token $\sum_i \binom{y_i + i}{i + 1}$.
    """

    n_codes: int
    n_events: int

    @property
    def size(self) -> int:
        return math.comb(self.n_codes + self.n_events - 1, self.n_events)

    def tokens(self, events: Int[Array, "*batch n"]) -> Int[Array, "*batch"]:
        first, *rest = jnp.unstack(jnp.sort(events, axis=-1), axis=-1)
        terms = (table[event] for table, event in zip(self._binomials(), rest, strict=True))
        is_known = ((events >= 0) & (events < self.n_codes)).all(axis=-1)
        return jnp.where(is_known, sum(terms, start=first), -1)

    def events(self, tokens: Int[Array, "*batch"]) -> Int[Array, "*batch n"]:
        """An unknown token gives events outside the codebook, which decode to NaN."""
        left, events = tokens, []
        for table in reversed(self._binomials()):
            events.insert(0, jnp.searchsorted(table, left, side="right") - 1)
            left = left - table[events[0]]
        is_known = (tokens >= 0) & (tokens <= self.size - 1)
        unknown = jnp.where(tokens == -1, -1, self.n_codes)
        found = jnp.where(is_known[..., None], jnp.stack([left, *events], -1), unknown[..., None])
        return found.astype(jnp.int32)

    def _binomials(self) -> list[Int[Array, " codes"]]:
        """The terms of every event but the first, which is its own term."""
        if self.size - 1 > jnp.iinfo(dtype := jnp.result_type(int)).max:
            raise ValueError(
                f"{self.n_events} events among {self.n_codes} codes make {self.size:,} tokens, too "
                f"many for {dtype}. Use fewer events in more stages, or let the prior predict each "
                "event of jnp.sort(codes)."
            )
        tables = []
        for _ in range(self.n_events - 1):
            tables.append(np.cumsum(tables[-1] if tables else np.arange(self.n_codes)))
        return [jnp.asarray(table, dtype) for table in tables]


Alphabets = tuple[Alphabet, ...]


@compiled
def tokens_of(events: Int[Array, "*batch events"], stages: Alphabets) -> Array:
    """The stages' events lie side by side, and so do their tokens."""

    def on_device(_: Shards, events: Array) -> tuple[Array, None]:
        return jnp.stack([stage.tokens(own) for stage, own in by_stage(events, stages)], -1), None

    return by_shard(on_device, events, batch_axes=events.ndim - 1)[0]


@compiled
def events_of(tokens: Int[Array, "*batch stages"], stages: Alphabets) -> Array:
    def on_device(_: Shards, tokens: Array) -> tuple[Array, None]:
        events = [stage.events(tokens[..., i]) for i, stage in enumerate(stages)]
        return jnp.concatenate(events, axis=-1), None

    return by_shard(on_device, tokens, batch_axes=tokens.ndim - 1)[0]


@compiled
def usage_of(events: Int[Array, "*batch events"], stages: Alphabets) -> Usage:
    sizes = np.array([stage.n_codes for stage in stages])

    def count(stage: Alphabet, events: Array) -> Int[Array, " codes"]:
        is_known = (events >= 0) & (events < stage.n_codes)
        return jnp.zeros(sizes.max(), int).at[events].add(is_known.astype(int))

    def on_device(shards: Shards, events: Array) -> tuple[None, Array]:
        return None, shards.sum(jnp.stack([count(*each) for each in by_stage(events, stages)]))

    counts = by_shard(on_device, events, batch_axes=events.ndim - 1)[1]
    return Usage(counts, jax.vmap(perplexity)(counts), (counts > 0).sum(axis=1) / sizes)


def by_stage(events: Array, stages: Alphabets) -> list[tuple[Alphabet, Array]]:
    edges = list(itertools.accumulate(stage.n_events for stage in stages[:-1]))
    return list(zip(stages, jnp.split(events, edges, axis=-1), strict=True))


def usage_loss(
    p: Float[Array, "*batch codes"], *, axis_name: Hashable | None = None
) -> Float[Array, ""]:
    r"""How unevenly M codes are used: $\log M - H(\bar p)$, where $\bar p$ is the mean Pr(y|x).

    It runs from 0, when all are used equally, to $\log M$, when one is used alone.

    Args:
        p: Such as `SoftQuantizer.probabilities` gives. Rows of zeros, as of masked vectors, count
            for nothing.
        axis_name: The `shard_map`, `pmap` or `vmap` axis over which the batch is split.
    """
    p = jnp.asarray(p)
    if not p.ndim or not jnp.issubdtype(p.dtype, jnp.floating):
        raise ValueError(
            f"Expected probabilities of shape (..., n_codes), got {p.dtype} of shape {p.shape}. "
            "Pass layer.probabilities(z, state); for codes, see layer.usage(codes)."
        )
    totals = p.sum(axis=range(p.ndim - 1), dtype=jnp.promote_types(p.dtype, jnp.float32))
    totals = with_axis(Shards(), axis_name).sum(totals)
    shares = totals / jnp.where(totals.any(), totals.sum(), 1)
    least = jnp.finfo(shares.dtype).eps ** 2  # at zero the slope of the entropy is infinite
    return jnp.sum(shares * jnp.log(len(shares) * jnp.maximum(shares, least)))
