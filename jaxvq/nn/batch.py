"""The rows of one call, which may be masked and may lie on several devices."""

from collections.abc import Callable, Hashable
from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, DTypeLike, Float, Int, PRNGKeyArray

from .._core.fit import Farthest
from .._core.ops import Firing, Shards

_HEADROOM = 1e4  # a row's square must stay finite when this many are summed


class Batch(NamedTuple):
    """This device's rows. Every method answers for the valid rows of all devices together."""

    x: Float[Array, "rows d"]
    valid: Bool[Array, " rows"]
    shards: Shards

    @classmethod
    def of(
        cls,
        z: Float[Array, "*batch d"],
        mask: Bool[Array, "*batch"],
        dtype: DTypeLike,
        shards: Shards,
    ) -> Self:
        """Masked rows are invalid. So are those whose squares overflow and would spoil a sum."""
        x = z.reshape(-1, z.shape[-1]).astype(dtype)
        valid = mask.ravel() & jnp.isfinite(_HEADROOM * jnp.sum(x**2, axis=1))
        return cls(jnp.where(valid[:, None], x, 0), valid, shards)

    def size(self) -> Int[Array, ""]:
        return self.shards.sum(self.valid.sum())

    def mean(self, terms: Float[Array, "rows ..."]) -> Float[Array, "..."]:
        """Zero if no row is valid."""
        return self.shards.sum(self._kept(terms).sum(axis=0)) / jnp.maximum(self.size(), 1)

    def scatter(self, origin: Float[Array, " d"]) -> Float[Array, ""]:
        """The mean squared distance from a point."""
        return self.mean(jnp.sum(self._kept(self.x - origin) ** 2, axis=1))

    def sum_by_code(
        self, terms: Float[Array, "rows ..."], events: Int[Array, "rows n"], n_codes: int
    ) -> Float[Array, "codes ..."]:
        """Each row's term, added to a code once for every time that the row fired it."""
        counts = Firing.counting(events, n_codes, terms.dtype)
        sums = counts.sum_by_code(self._kept(terms).reshape(len(terms), -1))
        return self.shards.sum(sums.reshape(n_codes, *terms.shape[1:]))

    def hits(self, events: Int[Array, "rows n"], n_codes: int) -> Float[Array, " codes"]:
        """How often each code fired."""
        return self.sum_by_code(jnp.ones_like(self.x[:, 0]), events, n_codes)

    def draw(self, chance: Float[Array, " rows"], count: int, key: PRNGKeyArray) -> Farthest:
        """Up to `count` rows without replacement, the same however the batch is split.

        The rows with the largest ratio of `chance` to exponential noise are a weighted sample.
        That ratio is returned as `error`, so it is zero for a row that had no chance.
        """
        noise = self.own_share(jax.random.exponential, key)
        score = self._kept(chance / (noise + jnp.finfo(noise.dtype).eps))
        drawn = _highest(self.x, score, count)
        if not self.shards.axes:
            return drawn
        rows, score = (self.shards.stack(a) for a in (drawn.rows, drawn.error))
        return _highest(rows.reshape(-1, rows.shape[2]), score.ravel(), count)

    def own_share(self, sampler: Callable, key: PRNGKeyArray, *shape: int) -> Array:
        """This device's part of what `sampler` draws for the rows of all devices."""
        return sampler(key, (self.shards.size, len(self.x), *shape))[self.shards.own]

    def _kept(self, terms: Array) -> Array:
        return jnp.where(jnp.expand_dims(self.valid, range(1, terms.ndim)), terms, 0)


def perplexity(hits: Float[Array, " codes"]) -> Float[Array, ""]:
    return jnp.exp(jax.scipy.special.entr(hits / jnp.maximum(hits.sum(), 1)).sum())


def with_axis(shards: Shards, axis_name: Hashable | None) -> Shards:
    """The axes of the batch's mesh, and any that the user has named."""
    named = axis_name if isinstance(axis_name, tuple) else (axis_name,)
    return Shards((*(name for name in named if name is not None), *shards.axes))


def _highest(rows: Float[Array, "rows d"], score: Float[Array, " rows"], count: int) -> Farthest:
    score, index = jax.lax.top_k(score, min(count, len(score)))
    return Farthest(rows[index], score)
