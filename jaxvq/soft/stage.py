"""What every model reduces to: one or more stages, each a quantiser's view of a batch."""

import abc
from typing import NamedTuple

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float

from .._core import Frame, Source, as_matrix, check_features, matmul, squared_distances
from .objectives import weigh


class Stage(NamedTuple):
    """A layer's input, probabilities and codebook, in that layer's working units.

    `fine` marks cells so small beside the data's spread that D1's usual form would cancel.
    """

    x: Float[Array, "rows d"]
    p: Float[Array, "rows codes"]
    codebook: Float[Array, "codes d"]
    n_events: int
    importance: float = 1.0
    fine: bool = False

    def errors(self) -> Float[Array, " rows"]:
        """D1 + D2 of each row."""
        mean = matmul(self.p, self.codebook)
        miss = jnp.sum((self.x - mean) ** 2, axis=1)
        if self.fine:
            spread = miss + self._scatter().sum(axis=1)
        else:
            norms = matmul(self.p, jnp.sum(self.codebook**2, axis=1))
            spread = jnp.sum(self.x * (self.x - 2 * mean), axis=1) + norms
        d1, d2 = weigh(spread, miss, self.n_events)
        return d1 + d2

    def sums(self, weight: Float[Array, " rows"] | None = None) -> tuple[Array, Array, Array]:
        """D1, D2 and p, each summed over the rows, from matrix products alone."""

        def total(table: Array, axis: int | None = None) -> Array:
            return jnp.sum(table if weight is None else weight[:, None] * table, axis)

        mean, usage = matmul(self.p, self.codebook), total(self.p, axis=0)
        miss = total((self.x - mean) ** 2)
        if self.fine:
            spread = miss + total(self._scatter())
        else:
            spread = total(self.x * (self.x - 2 * mean)) + jnp.sum(
                usage[:, None] * self.codebook**2
            )
        return *weigh(spread, miss, self.n_events), usage

    def _scatter(self) -> Float[Array, "rows codes"]:
        """Each row adds up to the variance of the code that fires, and no term is negative."""
        return self.p * matmul(self.p, squared_distances(self.codebook, self.codebook)) / 2


class AbstractModel(eqx.Module):
    """A `Quantizer` or a `Chain`: whatever `loss`, `train` and `evaluate` accept."""

    frame: eqx.AbstractVar[Frame]
    codes: eqx.AbstractVar[Float[Array, "codes d"]]

    @abc.abstractmethod
    def stages(self, x: Float[Array, "rows d"]) -> list[Stage]:
        """Run the layers on rows that are already in working units."""

    def enter(self, x: Float[ArrayLike, "rows d"]) -> Float[Array, "rows d"]:
        """The user's rows in working units."""
        x = as_matrix(x)
        check_features(x, self.codes.shape[1])
        return jnp.asarray(self.frame.enter(x, self.codes.dtype))

    def source(self, x: ArrayLike | Source, sample_weight: ArrayLike | None = None) -> Source:
        """The user's rows, checked, to be served in working units."""
        source = Source.of(x, sample_weight)
        check_features(source.rows, self.codes.shape[1])
        return source.framed(self.frame, self.codes.dtype, width=len(self.codes))

    def probabilities(self, x: Float[ArrayLike, "rows d"]) -> Float[Array, "rows codes"]:
        """Pr(y|x) for one event; in a chain, that of the last layer."""
        return run_stages(self, self.enter(x))[-1].p


@eqx.filter_jit
def run_stages(model: AbstractModel, x: Float[Array, "rows d"]) -> list[Stage]:
    """`model.stages`, compiled once for all its callers."""
    return model.stages(x)
