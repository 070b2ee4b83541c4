"""Pr(y|x) for some rows, as a whole table or as lists of the codes that fire. Both do the same."""

import functools
from typing import NamedTuple, Self, final

import equinox as eqx
import jax
import jax.numpy as jnp
from jax.custom_derivatives import SymbolicZero
from jax.typing import DTypeLike
from jaxtyping import Array, Bool, Float, Int

from . import backends, control
from .arithmetic import distances_to, squared_distances
from .listed_product import listed_product
from .lists import Product, spread_out
from .products import quick_matmul
from .simplex import along_simplex
from .tiles import map_tiles, tile_rows


@final
class Firing(eqx.Module):
    """The codes that fire for each row, and their probabilities.

    Attributes:
        code: Each row's codes, followed by -1 in every slot that is left. A row with more codes
            than slots lists none.
        p: Their probabilities, and 0 in the empty slots.
        n_codes: The size of the codebook.
        may_overflow: Whether a row can have more codes than slots.
    """

    code: Int[Array, "rows width"]
    p: Float[Array, "rows width"]
    n_codes: int = eqx.field(static=True)
    may_overflow: bool = eqx.field(static=True, default=True)

    @classmethod
    def counting(cls, events: Int[Array, "rows n"], n_codes: int, dtype: DTypeLike) -> Self:
        """With 1 for each event, so that a code counts as often as it fired."""
        return cls(events, jnp.ones(events.shape, dtype), n_codes, may_overflow=False)

    @property
    def is_listed(self) -> Bool[Array, " rows"]:
        return self.code[:, 0] >= 0

    def with_p(self, p: Float[Array, "rows width"]) -> Self:
        return type(self)(self.code, p, self.n_codes, self.may_overflow)

    def closed_up(self) -> Self:
        """With any empty slots moved to the end, where the other methods expect them."""

        def sort() -> Self:
            order = jnp.argsort(self.code < 0, axis=1, stable=True)
            code, p = (jnp.take_along_axis(a, order, axis=1) for a in (self.code, self.p))
            return type(self)(code, p, self.n_codes, self.may_overflow)

        has_gap = (self.code[:, :-1] < 0) & (self.code[:, 1:] >= 0)
        return control.cond(has_gap.any(), sort, lambda: self)

    def table(self) -> Float[Array, "rows codes"]:
        """p for every code. A row with NaN is NaN throughout."""
        return spread_out(self.code, self.p, self.n_codes) + 0 * self.p[:, :1]

    def likeliest(self) -> Int[Array, " rows"]:
        """Each row's most probable code; of equals, the lowest."""
        is_top = self.p == self.p.max(axis=1, keepdims=True)
        return jnp.where(is_top, self.code, self.n_codes).min(axis=1)

    def largest(self, k: int) -> tuple[Int[Array, "rows k"], Float[Array, "rows k"]]:
        """The `k` most probable codes and their p, with -1 and 0 once none is left that fires."""
        missing = (0, 0), (0, max(0, k - self.p.shape[1]))
        place, p = DenseFiring(jnp.pad(self.p, missing)).largest(k)
        return jnp.where(place < 0, -1, jnp.take_along_axis(self.code, place, 1, mode="clip")), p

    def times(self, table: Float[Array, "codes d"]) -> Float[Array, "rows d"]:
        """p @ table."""
        return listed_product(Product.ROWS, self.code, self.p, table, self.n_codes)

    def sum_by_code(self, terms: Float[Array, "rows d"]) -> Float[Array, "codes d"]:
        """p.T @ terms."""
        return listed_product(Product.TABLE, self.code, self.p, terms, self.n_codes)

    def usage(self, weight: Float[Array, " rows"] | None) -> Float[Array, " codes"]:
        """weight @ p."""
        return self.sum_by_code(
            jnp.ones_like(self.p[:, :1]) if weight is None else weight[:, None]
        )[:, 0]

    def pairs(self, weight: Float[Array, " rows"]) -> Float[Array, "codes codes"]:
        """The weighted sum of p p^T. It has no reverse derivative."""
        weighted = self.p * weight[:, None]
        return listed_product(Product.PAIRS, self.code, weighted, self.p, self.n_codes)

    def products(
        self, x: Float[Array, "rows d"], table: Float[Array, "codes d"]
    ) -> Float[Array, "rows width"]:
        """x @ table.T, for the listed codes."""
        return listed_product(Product.SHARE, self.code, x, table, self.n_codes)

    def entries(self, values: Float[Array, " codes"]) -> Float[Array, "rows width"]:
        """The listed codes' values."""
        return self.products(jnp.ones_like(self.p[:, :1]), values[:, None])

    def distances(
        self, x: Float[Array, "rows d"], codebook: Float[Array, "codes d"]
    ) -> Float[Array, "rows width"]:
        """Squared, by subtraction."""
        return jax.checkpoint(distances_to)(x, codebook, self.code)


class DenseFiring(NamedTuple):
    """The same for a whole table."""

    p: Float[Array, "rows codes"]

    def with_p(self, p: Float[Array, "rows codes"]) -> Self:
        return type(self)(p)

    def table(self) -> Float[Array, "rows codes"]:
        return self.p

    def likeliest(self) -> Int[Array, " rows"]:
        return self.p.argmax(axis=1).astype(jnp.int32)

    def largest(self, k: int) -> tuple[Int[Array, "rows k"], Float[Array, "rows k"]]:
        p, code = jax.lax.top_k(self.p, k)
        return jnp.where(p > 0, code, -1), p

    def times(self, table: Float[Array, "codes d"]) -> Float[Array, "rows d"]:
        return quick_matmul(self.p, table)

    def sum_by_code(self, terms: Float[Array, "rows d"]) -> Float[Array, "codes d"]:
        return quick_matmul(self.p.T, terms)

    def usage(self, weight: Float[Array, " rows"] | None) -> Float[Array, " codes"]:
        return (self.p if weight is None else weight[:, None] * self.p).sum(axis=0)

    def pairs(self, weight: Float[Array, " rows"]) -> Float[Array, "codes codes"]:
        return self.sum_by_code(self.p * weight[:, None])

    def products(
        self, x: Float[Array, "rows d"], table: Float[Array, "codes d"]
    ) -> Float[Array, "rows codes"]:
        return quick_matmul(x, table.T)

    def entries(self, values: Float[Array, " codes"]) -> Float[Array, "1 codes"]:
        return values[None]

    def distances(
        self, x: Float[Array, "rows d"], codebook: Float[Array, "codes d"]
    ) -> Float[Array, "rows codes"]:
        measure = jax.checkpoint(lambda x: squared_distances(x, codebook))
        return map_tiles(measure, tile_rows(codebook.size), x)


AnyFiring = Firing | DenseFiring


def leading_logits(
    x: Float[Array, "rows d"],
    weight: Float[Array, "codes d"],
    bias: Float[Array, " codes"],
    width: int,
    reach: float,
    pooled: bool,
) -> tuple[Int[Array, "rows width"], Float[Array, "rows width"]]:
    """Lists of the codes whose logits x @ weight.T + bias lie above a level, and by how much.

    A row's level is `reach` below its largest logit or, if `pooled`, where the heights above it
    add up to `reach`. In the first case derivatives hold the level still, so use the heights only
    as a softmax does. The rows must be those of one device.
    """
    if weight.shape != (expected := (len(bias), x.shape[1])):
        raise ValueError(f"Expected weights of shape (codes, d) = {expected}, got {weight.shape}.")
    dtype = jnp.result_type(x, weight, bias)
    return _leading(*(jnp.asarray(a, dtype) for a in (x, weight, bias)), width, reach, pooled)


@functools.partial(jax.custom_jvp, nondiff_argnums=(3, 4, 5))
def _leading(
    x: Array, weight: Array, bias: Array, width: int, reach: float, pooled: bool
) -> tuple[Array, Array]:
    return backends.leading_logits(x, weight, bias, width=width, reach=reach, pooled=pooled)


@functools.partial(_leading.defjvp, symbolic_zeros=True)
def _leading_jvp(width: int, reach: float, pooled: bool, primals: tuple, tangents: tuple) -> tuple:
    (x, weight, bias), (dx, dweight, dbias) = primals, tangents
    code, height = _leading(*primals, width, reach, pooled)
    listed = Firing(code, height, len(bias))
    change = jnp.zeros_like(height) if isinstance(dbias, SymbolicZero) else listed.entries(dbias)
    for pair in (dx, weight), (x, dweight):
        if not any(isinstance(a, SymbolicZero) for a in pair):
            change += listed.products(*pair)
    if pooled:
        change = along_simplex(code >= 0, change)
    return (code, height), (SymbolicZero(jax.typeof(code).to_tangent_aval()), change)
