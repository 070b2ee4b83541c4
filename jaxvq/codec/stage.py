"""Choosing one stage's events, inside a training round and for NumPy's rows."""

import functools
from typing import final

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from .. import soft
from .._core.data import map_blocks
from .._core.ops import Beam, add_terms, beam_search, compiled, wide_beams_are_cheap

# Products in float32 cannot steer a search whose error is below this share of a row's square.
FINEST = 2**-12


@compiled
def quantise(
    x: Float[Array, "rows d"], codebook: Float[Array, "codes d"], n_events: int, beam: int
) -> tuple[Int[Array, "rows n"], Float[Array, "rows d"]]:
    """One stage's events, and what they leave of the rows."""

    def by_searches(x: Array, codebook: Array) -> Array:
        origin = jnp.zeros_like(codebook[0])
        return soft.choose_events(x, codebook, n_events, beam=beam, sweeps=0, origin=origin)

    events = beam_search(x, codebook, n_events, min(beam, len(codebook)), by_searches)
    return events, x - soft.mean_code(events, codebook)


@final
class Stage:
    """`quantise` for rows on the host. On a CPU it compiles nothing, and keeps its tables."""

    def __init__(self, codebook: Float[np.ndarray, "codes d"], n_events: int):
        self._codebook, self._n_events = codebook, n_events
        self._opposites = np.divide(codebook, -n_events, dtype=np.float64)

    def __call__(
        self, x: Float[np.ndarray, "rows d"], beam: int
    ) -> tuple[Int[np.ndarray, "rows n"], Float[np.ndarray, "rows d"]]:
        n, beam = self._n_events, min(beam, len(self._codebook))
        if not wide_beams_are_cheap():
            given = jax.device_put(self._codebook), n, beam
            events = map_blocks(lambda block: quantise(block, *given)[0], x.astype(np.float32))
            return events, self._left(x, events)
        rest = self._left(x, events := self._narrow(x, n, beam))
        if (fine := np.flatnonzero(np.vecdot(rest, rest) < FINEST * np.vecdot(x, x))).size:
            events[fine] = self._wide(x[fine], n, beam)
            rest[fine] = self._left(x[fine], events[fine])
        return events, rest

    def _left(
        self, x: Float[np.ndarray, "rows d"], events: Int[np.ndarray, "rows n"]
    ) -> Float[np.ndarray, "rows d"]:
        rest = np.empty(x.shape, x.dtype)
        add_terms(events.T, self._opposites, x, 1.0, np.zeros(x.shape[1]), rest)
        return rest

    @functools.cached_property
    def _narrow(self) -> Beam:
        return Beam(-self._opposites.astype(np.float32))

    @functools.cached_property
    def _wide(self) -> Beam:
        return Beam(-self._opposites)
