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
from .screen import Arithmetic, Screen, few_lowest, scores
from .settling import settle

_SPARE_CANDIDATES = 6
_MOST_SPLIT_FEATURES = 256  # past this, three products outlast the table's trip through memory


TwoLowest = Callable[[Array, Array, Array], tuple[Array, Array, Array]]
"""A kernel that does the work of `two_lowest` in float16."""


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
    code, score = few_lowest(scores(rows, codes, bias), 1)
    return code[:, 0], score[:, 0], score[:, 1]


class _Search(NamedTuple):
    x: Float[Array, "rows d"]
    codebook: Float[Array, "codes d"]
    excluded: Int[Array, "rows slots"] | None
    k: int
    gaps: bool
    products: bool

    def run(self, fused: TwoLowest | None) -> Int[Array, "rows k"]:
        first, second = _arithmetic(self.x.shape[1])
        if fused is not None and self.k == 1 and self.excluded is None:
            first = Arithmetic.FLOAT16
            index, sure = self._screen_fused(fused)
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
        # The host waits at every trip of a loop, so the usual number of close calls needs none.
        group = max(256, len(index) // (8 if first is Arithmetic.FLOAT16 else 16))
        few = max(256, group // 16)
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
        operand, lengths = screen.enter(x)
        table = scores(operand, screen.codes, screen.bias)
        return table if excluded is None else _marked(table, excluded, jnp.inf), lengths

    def _screen_tile(
        self, screen: Screen, x: Array, excluded: Array | None = None
    ) -> tuple[Int[Array, "rows k"], Bool[Array, " rows"]]:
        table, lengths = self._table(screen, x, excluded)
        if not is_accelerator():  # a CPU is quicker at two plain passes than at one of three values
            return lowest(table, self.k, screen.margin(lengths))
        code, score = few_lowest(table, self.k)
        return code, screen.is_in_order(lengths, code, score)

    def _screen_fused(self, fused: TwoLowest) -> tuple[Int[Array, "rows 1"], Bool[Array, " rows"]]:
        screen = self._screen(Arithmetic.FLOAT16)
        operand, lengths = screen.enter(self.x)
        code, *score = deferred(
            lambda *given: list(fused(*given)),
            lambda *given: list(two_lowest(*given)),
            *(operand, screen.codes, screen.bias),
            wide=False,
        )
        return code[:, None], screen.is_in_order(lengths, code[:, None], jnp.stack(score, axis=1))

    def _settle_candidates(
        self, screen: Screen, x: Array, excluded: Array | None = None
    ) -> tuple[Int[Array, "rows k"], Bool[Array, " rows"]]:
        """The best of the codes with the lowest scores, and whether no other can be as good."""
        k, (table, lengths) = self.k, self._table(screen, x, excluded)
        code, score = few_lowest(table, min(k + _SPARE_CANDIDATES, len(self.codebook)))
        ceiling = screen.ceiling(lengths, code[:, :k], score[:, :k]).max(axis=1)
        code, listed = jax.lax.sort_key_val(code, score[:, :-1])  # so that ties go to the lowest
        best = settle(x, self.codebook[code], listed == jnp.inf, k, self.products, self.gaps)
        return jnp.take_along_axis(code, best, axis=1), score[:, -1] > ceiling

    def _settle_all(self, _: None, x: Array, excluded: Array | None = None) -> Int[Array, "rows k"]:
        hidden = None
        if excluded is not None:
            hidden = _marked(jnp.zeros((len(x), len(self.codebook)), bool), excluded, True)
        return settle(x, self.codebook[None], hidden, self.k, self.products, self.gaps)


def _arithmetic(n_features: int) -> tuple[Arithmetic, Arithmetic]:
    """Of the first two tiers. A TPU's float32 products have no stated bound."""
    on_gpu = Arithmetic.SPLIT if n_features <= _MOST_SPLIT_FEATURES else Arithmetic.FLOAT16
    choices = {"cpu": (Arithmetic.FLOAT32, Arithmetic.FLOAT64), "gpu": (on_gpu, Arithmetic.FLOAT32)}
    return choices.get(likely_platform(), (Arithmetic.SPLIT, Arithmetic.SPLIT))


def _marked(table: Array, code: Int[Array, "rows slots"], mark: float | bool) -> Array:
    return table.at[jnp.arange(len(table))[:, None], code].set(mark, mode="drop")
