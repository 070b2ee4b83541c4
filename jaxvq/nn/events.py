"""How a layer picks the n events of each vector."""

import abc
from typing import NamedTuple, final

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, PRNGKeyArray

from .. import soft
from .._core.ops import DenseFiring, search
from ..soft.stage import Stage


class Fired(NamedTuple):
    """Each row's events and, if they were drawn independently, the Pr(y|x) they came from."""

    events: Int[Array, "rows n"]
    p: Float[Array, "rows codes"] | None = None

    def distortion(
        self, x: Float[Array, "rows d"], codebook: Float[Array, "codes d"]
    ) -> Float[Array, " rows"]:
        """D1 + D2 of each row: twice the squared error, or for drawn events its expectation."""
        if self.p is None:
            return 2 * jnp.sum((x - soft.mean_code(self.events, codebook)) ** 2, axis=1)
        return expected_distortion(x, self.p, codebook, self.events.shape[1])


def expected_distortion(
    x: Float[Array, "rows d"], p: Float[Array, "rows codes"], codebook: Array, n_events: int
) -> Float[Array, " rows"]:
    """D1 + D2 of each row, for events drawn from p."""
    origin = jax.lax.stop_gradient(codebook.mean(axis=0))
    return Stage(x - origin, DenseFiring(p), codebook - origin, n_events).errors()


class AbstractEvents(eqx.Module):
    """A way to pick events. No gradient passes through the choice."""

    @abc.abstractmethod
    def __call__(
        self,
        x: Float[Array, "rows d"],
        codebook: Float[Array, "codes d"],
        n_events: int,
        key: PRNGKeyArray | None,
    ) -> Fired:
        """`n_events` codes for each row, whose mean will stand for it."""


@final
class ChosenEvents(AbstractEvents):
    """Events whose mean lies near the vector: the nearest code, or `soft.choose_events`."""

    def __call__(
        self,
        x: Float[Array, "rows d"],
        codebook: Float[Array, "codes d"],
        n_events: int,
        key: PRNGKeyArray | None,
    ) -> Fired:
        if n_events == 1:
            return Fired(search(x, codebook)[0])
        return Fired(soft.choose_events(x, codebook, n_events))


@final
class SampledEvents(AbstractEvents):
    """Independent events, drawn from the Pr(y|x) that minimises D1 + D2.

    That optimum has no temperature, so it is as soft as the spacing of the codes calls for at any
    scale. With one event it is the nearest code.

    Attributes:
        inference: Choose the events instead, which needs no key. `eqx.nn.inference_mode` sets it.
    """

    inference: bool = False

    def __call__(
        self,
        x: Float[Array, "rows d"],
        codebook: Float[Array, "codes d"],
        n_events: int,
        key: PRNGKeyArray | None,
    ) -> Fired:
        if self.inference:
            return ChosenEvents()(x, codebook, n_events, key)
        if key is None:
            raise ValueError("Sampled events need a key: call layer(z, state, key=key).")
        p = soft.optimal_probabilities(x, codebook, n_events).astype(x.dtype)
        return Fired(soft.sample_events(p, n_events, key=key), p)
