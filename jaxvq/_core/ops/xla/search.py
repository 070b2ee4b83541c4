"""The exact search in XLA: the reference, and what runs on accelerators.

It has three tiers. A quick screen decides most rows. The close calls get a second look, all
together: on a CPU a screen in float64, and elsewhere an exact measure of their few candidates. Rows
that are still in doubt are measured against every code.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from .. import control
from ..arithmetic import lowest, near_one
from ..deferred import deferred
from ..devices import is_accelerator, likely_platform
from ..tiles import map_tiles, revisit, revisit_some, tile_rows
from .leaders import LEAST_KERNEL_ROWS, Kernel, KernelFor, leaders_by, leaders_in, worthwhile
from .screen import Arithmetic, Screen, scores
from .selection import sort_short
from .settling import settle

_SPARE_CANDIDATES, _SPARE_FROM_KERNEL = 6, 2
_MOST_SPLIT_FEATURES = 256  # past this, three products outlast the table's trip through memory
_MOST_FUSED_SPLIT_FEATURES = 42  # and past this, they outlast a fused kernel's ranking


Found = tuple[Int[Array, "rows k"], Bool[Array, " rows"]]
"""The best codes so far, and the rows for which those are sure."""


def rank(
    x: Float[Array, "rows d"],
    codebook: Float[Array, "codes d"],
    excluded: Int[Array, "rows slots"] | None,
    k: int,
    gaps: bool = False,
    products: bool = False,
    kernel_for: KernelFor = lambda *_: None,
) -> Int[Array, "rows k"]:
    """The `k` nearest codes to each row, or those with the largest `products`, best first."""
    dtype = jnp.result_type(x, codebook, jnp.float32)
    x, codebook = jnp.asarray(x, dtype), jnp.asarray(codebook, dtype)
    if products:
        x = near_one(x, jnp.abs(x).max(axis=1, keepdims=True))
        codebook = near_one(codebook, jnp.abs(codebook).max())

    def run(*arrays: Array) -> list[Array]:
        hidden = None if excluded is None else arrays[1]
        return [_Search(arrays[0], arrays[-1], hidden, k, gaps, products, kernel_for).run()]

    def like(*arrays: Array) -> list[Array]:
        return [jnp.repeat(arrays[0][:, :1] + arrays[-1][:1, :1], k, axis=1).astype(jnp.int32)]

    rows = (x,) if excluded is None else (x, excluded)
    return deferred(run, like, *rows, codebook, wide=True, by_row=len(rows))[0]


class _Search(NamedTuple):
    x: Float[Array, "rows d"]
    codebook: Float[Array, "codes d"]
    excluded: Int[Array, "rows slots"] | None
    k: int
    gaps: bool
    products: bool
    kernel_for: KernelFor

    def run(self) -> Int[Array, "rows k"]:
        kernel = self._kernel(Arithmetic.SPLIT, self.k)
        first, second = _arithmetic(self.x.shape[1], kernel is not None)
        screen = self._screen(first)
        index, sure = self._screened(screen) if kernel is None else self._by_kernel(kernel, screen)

        def look_again(screen: Screen, rows: Array) -> Found:
            if screen.arithmetic is Arithmetic.FLOAT64:  # it leaves nothing but ties in doubt
                return self._some(rows)._screened(screen)
            return self._some(rows)._settled_among_candidates(screen)

        def to_the_end(group: int, few: int) -> Array:
            finer = self._screen(second)

            def decide(rows: Array) -> Array:
                found, sure = look_again(finer, rows)
                return revisit(~sure, found, lambda some: self._some(rows[some])._settled(), few)

            return revisit(~sure, index, decide, group)

        if not is_accelerator():
            few = max(8, tile_rows(self.codebook.size) // 4)
            return to_the_end(max(few, self._tile_rows // 4), few)
        # The host waits at every trip of a loop, so the first close calls go without one.
        group = max(256, min(len(index) // 16, self._tile_rows))
        group = group if kernel is None else max(LEAST_KERNEL_ROWS, len(index) // 32)
        index, sure = revisit_some(~sure, (index, sure), lambda r: look_again(screen, r), group)
        return control.cond(
            ~sure.all(), lambda: to_the_end(group, max(64, min(group // 16, 1024))), lambda: index
        )

    @property
    def _tile_rows(self) -> int:
        rows = tile_rows(max(self.codebook.shape))
        # On a CPU, XLA is slow at the product of many rows of few features.
        return rows if is_accelerator() else min(2 * rows, max(512, 8 * self.x.shape[1]))

    def _kernel(self, arithmetic: Arithmetic, count: int) -> Kernel | None:
        serves = self.excluded is None and arithmetic in (Arithmetic.FLOAT16, Arithmetic.SPLIT)
        return (
            worthwhile(self.kernel_for, len(self.x), len(self.codebook), count) if serves else None
        )

    def _screen(self, arithmetic: Arithmetic) -> Screen:
        return Screen.of(self.codebook, arithmetic, self.products)

    def _some(self, rows: Int[Array, " some"]) -> "_Search":
        excluded = None if self.excluded is None else self.excluded[rows]
        return self._replace(x=self.x[rows], excluded=excluded)

    def _map(self, function: Callable, rows: int) -> Any:
        """`function(x, excluded)` on tiles of so many rows."""
        if self.excluded is None:
            return map_tiles(lambda x: function(x, None), rows, self.x)
        return map_tiles(function, rows, self.x, self.excluded)

    def _screened(self, screen: Screen) -> Found:
        def tile(x: Array, excluded: Array | None) -> Found:
            operand, doubt = screen.enter(x)
            table = _table(screen, operand, excluded)
            if not is_accelerator():  # two plain passes are quicker there than one of three values
                return lowest(table, self.k, screen.margin(doubt))
            code, score = leaders_in(table, self.k)
            return code, screen.is_in_order(doubt, code, score)

        return self._map(tile, self._tile_rows)

    def _by_kernel(self, kernel: Kernel, screen: Screen) -> Found:
        """It names a few more codes at no cost, and those settle most of the close calls."""
        k, (operand, doubt) = self.k, screen.enter(self.x)
        spare = min(_SPARE_FROM_KERNEL, len(self.codebook) - k)
        code, score = leaders_by(kernel, operand, screen.codes, screen.bias, k, spare)
        sure = screen.is_in_order(doubt, code[:, :k], score[:, : k + 1])

        def settled(rows: Array) -> Found:
            return self._best_of(screen, self.x[rows], doubt[rows], code[rows], score[rows])

        return revisit_some(~sure, (code[:, :k], sure), settled, len(code) // 4)

    def _settled_among_candidates(self, screen: Screen) -> Found:
        n_codes, d = self.codebook.shape
        count = min(self.k + _SPARE_CANDIDATES, n_codes)
        kernel = self._kernel(screen.arithmetic, count)

        def tile(x: Array, excluded: Array | None) -> Found:
            operand, doubt = screen.enter(x)
            if kernel is None:
                leaders = leaders_in(_table(screen, operand, excluded), count)
            else:
                leaders = leaders_by(kernel, operand, screen.codes, screen.bias, count, 0)
            return self._best_of(screen, x, doubt, *leaders)

        return self._map(tile, tile_rows(max(count * d, n_codes if kernel is None else 0)))

    def _best_of(self, screen: Screen, x: Array, doubt: Array, code: Array, score: Array) -> Found:
        """The best of the codes with the lowest scores, and whether no other can be as good."""
        ceiling = screen.ceiling(doubt, code[:, : self.k], score[:, : self.k])
        # In the order of the codes, so that ties go to the lowest.
        code = sort_short(jnp.where(score[:, :-1] == jnp.inf, -1, code))[0]
        best = settle(x, self.codebook[code], code < 0, self.k, self.products, self.gaps)
        return jnp.take_along_axis(code, best, axis=1), (score[:, -1:] > ceiling).all(axis=1)

    def _settled(self) -> Int[Array, "rows k"]:
        """Among all the codes."""

        def tile(x: Array, excluded: Array | None) -> Array:
            hidden = None
            if excluded is not None:
                hidden = _marked(jnp.zeros((len(x), len(self.codebook)), bool), excluded, True)
            return settle(x, self.codebook[None], hidden, self.k, self.products, self.gaps)

        return self._map(tile, tile_rows(self.codebook.size))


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


def _table(screen: Screen, operand: Array, excluded: Array | None) -> Float[Array, "rows codes"]:
    table = scores(operand, screen.codes, screen.bias)
    return table if excluded is None else _marked(table, excluded, jnp.inf)


def _marked(table: Array, code: Int[Array, "rows slots"], mark: float | bool) -> Array:
    return table.at[jnp.arange(len(table))[:, None], code].set(mark, mode="drop")
