"""The exact search in XLA: the reference, and what runs on accelerators.

It has three tiers. A quick screen decides most rows. The close calls get a second look, all
together: on a CPU a screen in float64, and elsewhere an exact measure of their few candidates. Rows
that are still in doubt are measured against every code.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from .. import control
from ..arithmetic import lowest, near_one
from ..deferred import deferred
from ..devices import is_accelerator, likely_platform
from ..tiles import map_tiles, revisit, revisit_some, tile_rows
from .screen import Arithmetic, Screen, scores
from .selection import few_lowest, two_lowest_in_one_pass
from .settling import settle

_SPARE_CANDIDATES = 6
_MOST_SPLIT_FEATURES = 256  # past this, three products outlast the table's trip through memory
_MOST_FUSED_SPLIT_FEATURES = 42  # and past this, they outlast a fused kernel's ranking


TwoLowest = Callable[[Array, Array, Array], tuple[Array, Array, Array]]
"""A kernel that does the work of `two_lowest`, on operands of 16 bits."""


def rank(
    x: Float[Array, "rows d"],
    codebook: Float[Array, "codes d"],
    excluded: Int[Array, "rows slots"] | None,
    k: int,
    gaps: bool = False,
    products: bool = False,
    fused: Callable[[], TwoLowest | None] = lambda: None,
) -> Int[Array, "rows k"]:
    """The `k` nearest codes to each row, or those with the largest `products`, best first.

    `fused` gives any kernel for the first tier, once the platform is known.
    """
    dtype = jnp.result_type(x, codebook, jnp.float32)
    x, codebook = jnp.asarray(x, dtype), jnp.asarray(codebook, dtype)
    if products:
        x = near_one(x, jnp.abs(x).max(axis=1, keepdims=True))
        codebook = near_one(codebook, jnp.abs(codebook).max())

    def run(x: Array, codebook: Array, excluded: Array | None = None) -> list[Array]:
        return [_Search(x, codebook, excluded, k, gaps, products).run(fused())]

    def like(x: Array, codebook: Array, excluded: Array | None = None) -> list[Array]:
        return [jnp.repeat(x[:, :1] + codebook[:1, :1], k, axis=1).astype(jnp.int32)]

    given = () if excluded is None else (excluded,)
    return deferred(run, like, x, codebook, *given, wide=True)[0]


def two_lowest(
    rows: Float[Array, "rows d"], codes: Float[Array, "codes d"], bias: Float[Array, " codes"]
) -> tuple[Int[Array, " rows"], Float[Array, " rows"], Float[Array, " rows"]]:
    """Of bias + rows @ codes.T: a code with the lowest score, that score, and the next lowest."""
    return two_lowest_in_one_pass(scores(rows, codes, bias))


class _Search(NamedTuple):
    x: Float[Array, "rows d"]
    codebook: Float[Array, "codes d"]
    excluded: Int[Array, "rows slots"] | None
    k: int
    gaps: bool
    products: bool

    def run(self, fused: TwoLowest | None) -> Int[Array, "rows k"]:
        fused = fused if self.k == 1 and self.excluded is None else None
        first, second = _arithmetic(self.x.shape[1], fused is not None)
        if fused is not None:
            index, sure = self._screen_fused(fused, self._screen(first))
        else:
            index, sure = self._map(self._screen_tile, self._screen(first), self._tile_rows)
        screen = self._screen(second)

        def second_look(rows: Array) -> tuple[Array, Array]:
            if second is Arithmetic.FLOAT64:  # it leaves nothing but ties in doubt
                return self._some(rows)._map(self._screen_tile, screen, self._tile_rows)
            width = max(len(self.codebook), (self.k + _SPARE_CANDIDATES) * self.x.shape[1])
            return self._some(rows)._map(self._settle_candidates, screen, tile_rows(width))

        def to_the_end(rows: Array) -> Array:
            found, sure = second_look(rows)
            return revisit(~sure, found, lambda some: among_all(rows[some]), few)

        def among_all(rows: Array) -> Array:
            return self._some(rows)._map(self._settle_all, None, tile_rows(self.codebook.size))

        if not is_accelerator():
            few = max(8, tile_rows(self.codebook.size) // 4)
            return revisit(~sure, index, to_the_end, max(few, self._tile_rows // 4))
        # The host waits at every trip of a loop, so the first close calls go without one.
        group = max(256, min(len(index) // 16, self._tile_rows))
        few = max(64, group // 16)
        index, sure = revisit_some(~sure, (index, sure), second_look, group)
        return control.cond(
            ~sure.all(), lambda: revisit(~sure, index, to_the_end, group), lambda: index
        )

    @property
    def _tile_rows(self) -> int:
        rows = tile_rows(max(self.codebook.shape))
        # On a CPU, XLA is slow at the product of many rows of few features.
        return rows if is_accelerator() else min(2 * rows, max(512, 8 * self.x.shape[1]))

    def _screen(self, arithmetic: Arithmetic) -> Screen:
        return Screen.of(self.codebook, arithmetic, self.products)

    def _some(self, rows: Int[Array, " some"]) -> "_Search":
        excluded = None if self.excluded is None else self.excluded[rows]
        return self._replace(x=self.x[rows], excluded=excluded)

    def _map(self, function: Callable, screen: Screen | None, rows: int) -> Any:
        given = () if self.excluded is None else (self.excluded,)
        return map_tiles(functools.partial(function, screen), rows, self.x, *given)

    def _table(self, screen: Screen, x: Array, excluded: Array | None) -> tuple[Array, Array]:
        operand, doubt = screen.enter(x)
        table = scores(operand, screen.codes, screen.bias)
        return table if excluded is None else _marked(table, excluded, jnp.inf), doubt

    def _screen_tile(
        self, screen: Screen, x: Array, excluded: Array | None = None
    ) -> tuple[Int[Array, "rows k"], Bool[Array, " rows"]]:
        table, doubt = self._table(screen, x, excluded)
        if not is_accelerator():  # a CPU is quicker at two plain passes than at one of three values
            return lowest(table, self.k, screen.margin(doubt))
        code, score = _leaders(table, self.k)
        return code, screen.is_in_order(doubt, code, score)

    def _screen_fused(
        self, fused: TwoLowest, screen: Screen
    ) -> tuple[Int[Array, "rows 1"], Bool[Array, " rows"]]:
        operand, doubt = screen.enter(self.x)
        code, *score = deferred(
            lambda *given: list(fused(*given)),
            lambda *given: list(two_lowest(*given)),
            *(operand, screen.codes, screen.bias),
            wide=False,
        )
        return code[:, None], screen.is_in_order(doubt, code[:, None], jnp.stack(score, axis=1))

    def _settle_candidates(
        self, screen: Screen, x: Array, excluded: Array | None = None
    ) -> tuple[Int[Array, "rows k"], Bool[Array, " rows"]]:
        """The best of the codes with the lowest scores, and whether no other can be as good."""
        k, (table, doubt) = self.k, self._table(screen, x, excluded)
        code, score = _leaders(table, min(k + _SPARE_CANDIDATES, len(self.codebook)))
        ceiling = screen.ceiling(doubt, code[:, :k], score[:, :k]).max(axis=1)
        code, listed = jax.lax.sort_key_val(code, score[:, :-1])  # so that ties go to the lowest
        best = settle(x, self.codebook[code], listed == jnp.inf, k, self.products, self.gaps)
        return jnp.take_along_axis(code, best, axis=1), score[:, -1] > ceiling

    def _settle_all(self, _: None, x: Array, excluded: Array | None = None) -> Int[Array, "rows k"]:
        hidden = None
        if excluded is not None:
            hidden = _marked(jnp.zeros((len(x), len(self.codebook)), bool), excluded, True)
        return settle(x, self.codebook[None], hidden, self.k, self.products, self.gaps)


def _arithmetic(n_features: int, is_fused: bool) -> tuple[Arithmetic, Arithmetic]:
    """Of the first two tiers. A TPU's float32 products have no stated bound."""
    if likely_platform() == "cpu":
        return Arithmetic.FLOAT32, Arithmetic.FLOAT64
    if likely_platform() != "gpu":
        return Arithmetic.SPLIT, Arithmetic.SPLIT
    if n_features > _MOST_SPLIT_FEATURES:
        return Arithmetic.FLOAT16, Arithmetic.FLOAT32
    if is_fused and n_features > _MOST_FUSED_SPLIT_FEATURES:
        return Arithmetic.FLOAT16, Arithmetic.SPLIT
    return Arithmetic.SPLIT, Arithmetic.FLOAT32


def _leaders(
    table: Float[Array, "rows codes"], k: int
) -> tuple[Int[Array, "rows k"], Float[Array, "rows k+1"]]:
    """The codes of the `k` lowest scores; and those scores and the next, which may be infinite."""
    if k == 1:
        code, *score = two_lowest_in_one_pass(table)
        return code[:, None], jnp.stack(score, axis=1)
    code, score = few_lowest(table, min(k + 1, table.shape[1]))
    missing = k + 1 - score.shape[1]
    return code[:, :k], jnp.pad(score, ((0, 0), (0, missing)), constant_values=jnp.inf)


def _marked(table: Array, code: Int[Array, "rows slots"], mark: float | bool) -> Array:
    return table.at[jnp.arange(len(table))[:, None], code].set(mark, mode="drop")
