"""The one place that chooses between XLA and a kernel, for each operation that has both."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from . import cpu, xla
from .chunk import Cells, Chunk
from .devices import known_platform, likely_platform
from .lists import Wanted
from .tiles import zeros_of

CHUNK_ELEMENTS = 2**23
SMALLEST_CHUNK = 512

Notes: TypeAlias = Any
"""What a backend learns of a chunk in one search and uses in the next. Others only carry it."""

rank_products = xla.rank_products
plain_listed_product = xla.listed_product


def search_backend() -> str:
    """What searches now: the CPU kernel's build ("avx512", "avx2" or "baseline"), or "xla"."""
    return (likely_platform() == "cpu" and cpu.build()) or "xla"


class Layout(NamedTuple):
    """The rows in a chunk, and whether anything reads its padding, which must then be real rows."""

    rows: int
    reads_padding: bool = True


def layout(n_rows: int, n_features: int, n_devices: int) -> Layout:
    """The chunks in which so many rows are searched best."""
    if n_devices == 1 and _has_kernel():
        return Layout(cpu.chunk_rows(n_rows, n_features), reads_padding=False)
    return Layout(n_devices * table_rows(n_rows // n_devices, n_features))


def table_rows(n_rows: int, width: int) -> int:
    """How many rows to take at once, of one of a few sizes, to build a table this wide."""
    rows, limit = SMALLEST_CHUNK, min(n_rows // 2, CHUNK_ELEMENTS // width)
    while rows * 8 <= limit:
        rows *= 8
    return rows


def borrow(rows: np.ndarray, capacity: int, k: int) -> Any:
    """The host's own memory as the `x` of a chunk for `nearest`, or None if it must be copied."""
    return cpu.borrow(rows, capacity) if _has_kernel() and k <= cpu.MOST_RANKS else None


def blank_notes(rows: int, n_codes: int, n_features: int) -> tuple[Notes, int]:
    """Notes to start a chunk's passes with, or None if none would pay; and their most bytes."""
    if _has_kernel() and cpu.notes_pay(n_codes, n_features):
        return cpu.Notes(), cpu.Notes.size(rows, n_codes, n_features)
    return None, 0


def rank(
    x: Float[Array, "rows d"],
    codebook: Float[Array, "codes d"],
    excluded: Int[Array, "rows slots"] | None,
    k: int,
    gaps: bool,
) -> Int[Array, "rows k"]:
    """The `k` nearest codes. Entries of `excluded` past the last code exclude nothing."""
    serves = k <= cpu.MOST_RANKS and jnp.result_type(x, codebook).itemsize >= 4
    forms = (functools.partial(form, k=k, gaps=gaps) for form in (cpu.rank, xla.rank))
    return _choose(serves, *forms, x, codebook, excluded)


def nearest(
    chunk: Chunk, codebook: Float[Array, "codes d"], k: int, notes: Notes
) -> tuple[Int[Array, "rows k"], Float[Array, "rows k"], Notes]:
    """The `k` nearest codes to a chunk's real rows, their squared distances, and the next notes."""

    def in_kernel() -> Any:
        return cpu.nearest(chunk, codebook, k, notes)

    def in_xla() -> Any:
        real = chunk if chunk.size is None else chunk.window(0, len(chunk.x))
        return *xla.nearest(real, codebook, k), notes

    return _choose(k <= cpu.MOST_RANKS, in_kernel, in_xla)


def sum_cells(
    chunk: Chunk, codebook: Float[Array, "codes d"], notes: Notes
) -> tuple[Cells, Float[Array, " rows"], Notes]:
    """The sums when the nearest code wins, each row's squared distance, and the next notes."""

    def in_kernel() -> Any:
        return cpu.sum_cells(chunk, codebook, notes)

    def in_xla() -> Any:
        # Notes exist only where the kernel was expected, and both forms must have one type.
        return *xla.sum_cells(chunk, codebook), notes and zeros_of(jax.eval_shape(in_kernel)[2])

    return _choose(True, in_kernel, in_xla)


def mix(
    x: Float[Array, "rows d"],
    codebook: Float[Array, "codes d"],
    surcharge: Float[Array, " codes"] | None,
    n_events: Any,
    width: int,
    tolerance: float,
) -> tuple[Int[Array, "rows width"], Float[Array, "rows width"]]:
    """Each row's firing codes and their best probabilities: see `xla.active_set`."""
    settings = {"n_events": n_events, "width": width, "tolerance": tolerance}
    serves = width > 1 and len(codebook) <= cpu.MOST_MIXED
    in_kernel = functools.partial(cpu.mix, **settings)
    in_xla = functools.partial(xla.solve, **settings, rank=rank)
    return _choose(serves, in_kernel, in_xla, x, codebook, surcharge)


def listing_pays(n_codes: int, width: int) -> bool:
    """Whether lists of this width are quicker to work with than the whole table."""
    return _has_kernel() or n_codes >= 16 * width


def leading_logits(
    x: Float[Array, "rows d"],
    weight: Float[Array, "codes d"],
    bias: Float[Array, " codes"],
    **settings: Any,
) -> tuple[Int[Array, "rows width"], Float[Array, "rows width"]]:
    """See `firing.leading_logits`."""
    forms = (functools.partial(backend.leading_logits, **settings) for backend in (cpu, xla))
    return _choose(x.dtype.itemsize >= 4, *forms, x, weight, bias)


def listed_product(
    code: Int[Array, "rows width"], a: Array, b: Array, *, wanted: Wanted, n_codes: int
) -> Array:
    """See `Wanted`."""
    settings = {"wanted": wanted, "n_codes": n_codes}
    forms = (functools.partial(backend.listed_product, **settings) for backend in (cpu, xla))
    return _choose(a.dtype in (np.float32, np.float64), *forms, code, a, b)


def sparse_product(
    values: Float[Array, " entries"],
    columns: Int[Array, " entries"],
    starts: Int[Array, " rows"],
    stops: Int[Array, " rows"],
    table: Float[Array, "d codes"],
) -> Float[Array, "rows codes"]:
    """Some of a `SparseRows`' rows times a float64 table."""
    given = values, columns, starts, stops, table
    return _choose(True, cpu.sparse_product, xla.sparse_product, *given)


def _has_kernel() -> bool:
    return search_backend() != "xla"


def _choose(serves: bool, in_kernel: Callable, in_xla: Callable, *arrays: Any) -> Any:
    if not (serves and _has_kernel()):
        return in_xla(*arrays)
    if known_platform() == "cpu":
        return in_kernel(*arrays)
    return jax.lax.platform_dependent(*arrays, cpu=in_kernel, default=in_xla)
