"""The distortions D1 and D2, and the codebook that minimises them, on plain arrays."""

import itertools
from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float

from .._core.data import Scalar, as_matrix, check_events, check_features, runs_in_float64
from .._core.ops import AnyFiring, DenseFiring, matmul, squared_distances, sum_shards


@runs_in_float64
def distortion(
    x: Float[ArrayLike, "rows d"],
    p: Float[ArrayLike, "rows codes"],
    codebook: Float[ArrayLike, "codes d"],
    n_events: Scalar,
) -> tuple[Float[Array, ""], Float[Array, ""]]:
    r"""D1 and D2 for n independent events, as means over the rows.

    $D_1 = \frac{2}{n} \langle \sum_y p_y \|x - c_y\|^2 \rangle$ and
    $D_2 = \frac{2(n-1)}{n} \langle \|x - \sum_y p_y c_y\|^2 \rangle$. Their sum is twice the
    expected squared error of reconstructing x by the mean of its events' vectors.
    """
    (x, p, codebook), n_events = checked(x, p, codebook), check_events(n_events)
    origin = jax.lax.stop_gradient(codebook.mean(axis=0))
    x, codebook = x - origin, codebook - origin
    mass, mean = p.sum(axis=1), matmul(p, codebook)
    spread = spread_of(x * (mass[:, None] * x - 2 * mean), p, codebook)
    # Zero in value: it restores the part of dD2/dp, normal to the simplex, that centring removed.
    mean = mean + (mass - jax.lax.stop_gradient(mass))[:, None] * origin
    return weigh(spread.mean(), jnp.sum((x - mean) ** 2, axis=1).mean(), n_events)


@runs_in_float64
def correlated_distortion(
    x: Float[ArrayLike, "rows d"],
    joint: Float[ArrayLike, "rows codes codes ..."],
    codebook: Float[ArrayLike, "codes d"],
    n_events: Scalar | None = None,
) -> tuple[Float[Array, ""], Float[Array, ""]]:
    r"""D1 and D2 for events that depend on each other. This D2 can be negative.

    $D_2 = \frac{2(n-1)}{n} \langle \sum_{ab} \Pr(a, b | x) (x - c_a) \cdot (x - c_b) \rangle$.

    Args:
        x: The rows.
        joint: Pr(y1, y2, ... | x), one axis per event. It is symmetrised over event order.
        codebook: The codes.
        n_events: The number of events, if `joint` is only the marginal of some of them.
    """
    joint = jnp.asarray(joint)
    events = range(1, joint.ndim)
    if len(events) < 2 or len(set(joint.shape[1:])) > 1:
        raise ValueError(f"Expected a table of shape (rows, codes, codes, ...), got {joint.shape}.")
    n_events = check_events(len(events) if n_events is None else n_events)
    others = [set(events) - set(two) for two in itertools.combinations(events, 2)]
    pairs = jnp.stack([joint.sum(axis=tuple(axes)) for axes in others]).mean(axis=0)
    x, p, codebook = checked(x, (pairs.sum(axis=1) + pairs.sum(axis=2)) / 2, codebook)
    origin = codebook.mean(axis=0)
    x, codebook = x - origin, codebook - origin
    spread = spread_of(x * (x - 2 * matmul(p, codebook)), p, codebook).mean()
    apart = jnp.sum(pairs.mean(axis=0) * squared_distances(codebook, codebook))
    return weigh(spread, spread - apart / 2, n_events)


@runs_in_float64
def optimal_codebook(
    x: Float[ArrayLike, "rows d"], p: Float[ArrayLike, "rows codes"], n_events: Scalar
) -> Float[Array, "codes d"]:
    r"""The codebook that minimises D1 + D2 for the given probabilities.

    It solves $(\mathrm{diag}\langle p \rangle + (n-1) \langle p p^T \rangle) C
    = n \langle p x^T \rangle$. A code that never fires is put at the mean of the rows.
    """
    (x, p, _), n_events = checked(x, p, None), check_events(n_events)
    origin = x.mean(axis=0)
    return origin + sum_shards(_sum_moments, (x - origin, p)).solve(n_events)


class Moments(NamedTuple):
    """The weighted sums of p, p p^T and p x^T that fix the best codebook."""

    usage: Float[Array, " codes"]
    pairs: Float[Array, "codes codes"]
    pull: Float[Array, "codes d"]

    @classmethod
    def of(
        cls, x: Float[Array, "rows d"], firing: AnyFiring, weight: Float[Array, " rows"]
    ) -> Self:
        pull = firing.sum_by_code(weight[:, None] * x)
        return cls(firing.usage(weight), firing.pairs(weight), pull)

    def leaked(self, leak: Float[Array, "codes codes"] | None) -> Self:
        """The moments of p L."""
        if leak is None:
            return self
        leak = (leak / leak.sum(axis=1, keepdims=True, dtype=self.usage.dtype)).T
        pairs = matmul(matmul(leak, self.pairs), leak.T)
        return type(self)(matmul(leak, self.usage), pairs, matmul(leak, self.pull))

    def system(
        self, n_events: Scalar
    ) -> tuple[Float[Array, "codes codes"], Float[Array, "codes d"]]:
        """A and B, where the best codebook solves A C = B."""
        # For an infinite n the matrix may be singular, and the limit picks the least D1.
        n_events = jnp.minimum(n_events, jnp.finfo(self.usage.dtype).eps ** -0.5)
        return (jnp.diag(self.usage) + (n_events - 1) * self.pairs) / n_events, self.pull

    def solve(self, n_events: Scalar) -> Float[Array, "codes d"]:
        """The best codebook, with zeros for codes that never fire."""
        matrix, pull = self.system(n_events)
        # So scaled, the eigenvalues stay near 1 however rarely a code fires.
        scale = jax.lax.rsqrt(jnp.where(self.usage > 0, jnp.diagonal(matrix), 1))[:, None]
        matrix = jnp.where(jnp.eye(len(scale), dtype=bool), 1, scale * matrix * scale.T)
        return scale * jax.scipy.linalg.solve(matrix, scale * pull, assume_a="pos")


def _sum_moments(rows: tuple[Array, Array]) -> Moments:
    x, p = rows
    return Moments.of(x, DenseFiring(p), jnp.ones(len(x)))


def spread_of(
    row_terms: Float[Array, "rows d"],
    p: Float[Array, "rows codes"],
    codebook: Float[Array, "codes d"],
) -> Float[Array, " rows"]:
    """The expected squared distance from the vector of the code that fires, for each row.

    `row_terms` is x (x - 2 p C). This is D1's matrix form, which cancels far from the origin.
    """
    return row_terms.sum(axis=-1) + jnp.sum(p * jnp.sum(codebook**2, axis=1), axis=-1)


def weigh(spread: Array, miss: Array, n_events: Scalar) -> tuple[Array, Array]:
    """D1 and D2 from the mean squared distance to a code vector, and that to their mean."""
    return 2 / n_events * spread, (2 - 2 / n_events) * miss


def checked(x: ArrayLike, p: ArrayLike, codebook: ArrayLike | None) -> tuple[Array, Array, Array]:
    """The arrays, once their shapes are known to agree."""
    x, p = jnp.asarray(as_matrix(x)), jnp.asarray(as_matrix(p, "p"))
    if codebook is None:
        codebook = jnp.zeros((p.shape[1], x.shape[1]))
    codebook = jnp.asarray(as_matrix(codebook, "codebook"))
    check_features(x, codebook.shape[1])
    if p.shape != (len(x), len(codebook)):
        raise ValueError(
            f"Expected p of shape (rows, codes) = {(len(x), len(codebook))}, got {p.shape}."
        )
    return x, p, codebook
