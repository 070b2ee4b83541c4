"""What a rule is, and the two families that have a fast batch form."""

import abc
from typing import Protocol

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, Int

from .._core.ops import AnyArray, is_traced, matmul, sum_pairwise

_PRODUCT_SUMS_FASTER = jax.__version_info__ < (0, 12)  # from there on, it is three times slower


class Rule(Protocol):
    r"""An Equinox module with this method is a rule: $w_p \mathrel{+}= \alpha \psi_p (v - w_p)$."""

    def psi(
        self, prototypes: Float[Array, "codes d"], v: Float[Array, " d"], /
    ) -> Float[Array, " codes"]:
        """How strongly the datum `v` draws each prototype."""
        ...


class AbstractUnitFreeRule(eqx.Module):
    """A rule that only compares distances. Neither offset nor units change its psi, so online
    training may centre and scale the rows, and take its steps in float32."""


class AbstractWinnerRule(AbstractUnitFreeRule):
    """A rule whose psi depends only on which prototype wins, so batches sum per winner first."""

    @abc.abstractmethod
    def winner(self, distances: Float[Array, " codes"]) -> Int[Array, ""]:
        """The winner for one datum, from its squared distances."""

    @abc.abstractmethod
    def winners(
        self, prototypes: Float[Array, "codes d"], x: Float[Array, "rows d"]
    ) -> Int[Array, " rows"]:
        """The same for a batch, by the search."""

    @abc.abstractmethod
    def reach(self, winner: Int[Array, ""], n_codes: int) -> Float[Array, " codes"]:
        """psi, given the winner."""

    def psi(
        self, prototypes: Float[ArrayLike, "codes d"], v: Float[ArrayLike, " d"]
    ) -> Float[Array, " codes"]:
        distances = distances_from(prototypes, v)
        return self.reach(self.winner(distances), len(distances)).astype(distances.dtype)


class AbstractRankRule(AbstractUnitFreeRule):
    """A rule whose psi falls with rank, so batches look only at the ranks whose weight counts."""

    @abc.abstractmethod
    def weigh(self, rank: Float[Array, " codes"], winner: Int[Array, ""]) -> Float[Array, " codes"]:
        """psi, given each prototype's number of strictly nearer ones."""

    def weigh_listed(
        self, rank: Float[Array, " few"], index: Int[Array, " few"], n_codes: int
    ) -> Float[Array, " few"]:
        """The same for only the nearest few prototypes, which `index` lists from the winner on."""
        ranks = jnp.full(n_codes, jnp.inf, rank.dtype).at[index].set(rank)
        return self.weigh(ranks, index[0])[index]

    def psi(
        self, prototypes: Float[ArrayLike, "codes d"], v: Float[ArrayLike, " d"]
    ) -> Float[Array, " codes"]:
        distances = distances_from(prototypes, v)
        if len(distances) <= 1024:  # comparing all pairs beats sorting
            rank = sum_pairwise((distances < distances[:, None]).astype(distances.dtype))
        else:
            rank = jnp.searchsorted(jnp.sort(distances), distances).astype(distances.dtype)
        return self.weigh(rank, jnp.argmin(distances)).astype(distances.dtype)


def distances_from(
    prototypes: Float[ArrayLike, "codes d"], v: Float[ArrayLike, " d"]
) -> Float[Array, " codes"]:
    """Squared distances from one datum. NumPy input is subtracted before JAX narrows it."""
    xp, dtype = (jnp, None) if is_traced(prototypes, v) else (np, float)
    w, datum = xp.asarray(prototypes, dtype), xp.asarray(v, dtype)
    if w.ndim != 2 or datum.shape != w.shape[1:]:
        raise ValueError(
            f"Expected prototypes (codes, d) and one datum (d,), got {w.shape} and "
            f"{datum.shape}. For a batch, use jax.vmap(rule.psi, (None, 0))."
        )
    squares = jnp.asarray(1.0 * datum - w) ** 2
    # Ties must stay ties. A product rounds the rows past its last full block in another way; and
    # the barrier gives every comparison the same roundings.
    if _PRODUCT_SUMS_FASTER and len(w) % 16 == 0:
        return jax.lax.optimization_barrier(matmul(squares, np.ones(w.shape[1], squares.dtype)))
    return jax.lax.optimization_barrier(sum_pairwise(squares))


def setting(value: ArrayLike, name: str, most: float = np.inf) -> AnyArray:
    """A rule's width or factor as an array, so that a new value compiles nothing.

    A value out of range is an error, or under a trace becomes NaN.
    """
    if is_traced(value):
        array = jnp.asarray(value)
        return jnp.where((array >= 0) & (array <= most), array, jnp.nan)
    array = np.asarray(value, np.float64)
    if not (np.isfinite(array) & (array >= 0) & (array <= most)).all():
        limit = "finite and at least 0" if most == np.inf else f"between 0 and {most:g}"
        raise ValueError(f"{name} must be {limit}, got {value}.")
    return array


def per_code(values: AnyArray, name: str, n_codes: int) -> Float[Array, " codes"]:
    if values.shape != (n_codes,):
        raise ValueError(f"Expected {n_codes} {name}, one per prototype; got shape {values.shape}.")
    return jnp.asarray(values)


def check_rule(rule: Rule, prototypes: AnyArray) -> None:
    """Name the usual mistakes in a rule of the user's own."""
    if not (isinstance(rule, eqx.Module) and (hasattr(type(rule), "psi") or hasattr(rule, "psi"))):
        raise ValueError(f"Expected a rule: an instance of an eqx.Module with psi. Got {rule!r}.")
    if not isinstance(rule, AbstractUnitFreeRule):
        zeros = np.zeros(prototypes.shape, np.float32)
        shape = eqx.filter_eval_shape(rule.psi, zeros, zeros[0]).shape
        if shape != (len(prototypes),):
            raise ValueError(
                f"psi must give one weight per prototype, {len(zeros)}; it gave {shape}."
            )
