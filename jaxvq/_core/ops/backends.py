"""The one place that chooses between XLA and a kernel, for each operation that has both."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from . import cpu, gpu, xla
from .arithmetic import distances_to
from .chunk import Cells, Chunk, Halves, cells_of, halves_of
from .devices import known_platform, likely_platform
from .lists import Product
from .precision import array_module
from .programs import compiled
from .sizes import chunk_rows
from .tiles import zeros_of

Notes: TypeAlias = Any
"""What a backend learns of a chunk in one search and uses in the next. Others only carry it."""

distance_table = cpu.distances
plain_listed_product = xla.listed_product


def search_backend() -> str:
    """What searches now: "xla", the GPU kernel "hopper", or the CPU kernel's build, which is
    "avx512", "avx2" or "baseline"."""
    if likely_platform() == "gpu" and gpu.kernel_for(1):
        return "hopper"
    return (likely_platform() == "cpu" and cpu.build()) or "xla"


class Layout(NamedTuple):
    """The rows in a chunk, and whether anything reads its padding, which must then be real rows."""

    rows: int
    reads_padding: bool = True


def layout(n_rows: int, n_features: int, n_devices: int) -> Layout:
    """The chunks in which so many rows are searched best."""
    if n_devices == 1 and _has_kernel():
        return Layout(cpu.chunk_rows(n_rows, n_features), reads_padding=False)
    return Layout(n_devices * chunk_rows(-(-n_rows // n_devices), n_features))


def runs_directly(k: int = 1) -> bool:
    """Whether the search, its sums and `distance_table` take NumPy arrays, and compile nothing."""
    return known_platform() == "cpu" and _has_kernel() and k <= cpu.MOST_RANKS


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
    forms = (functools.partial(form, k=k, gaps=gaps) for form in (cpu.rank, _rank_in_xla))
    return _choose(serves, *forms, x, codebook, excluded)


def rank_products(
    x: Float[Array, "rows d"], codebook: Float[Array, "codes d"], k: int
) -> Int[Array, "rows k"]:
    """The `k` codes whose products with each row are largest."""
    return _rank_in_xla(x, codebook, None, k, products=True)


def nearest(
    chunk: Chunk, codebook: Float[Array, "codes d"], k: int, notes: Notes
) -> tuple[Int[Array, "rows k"], Float[Array, "rows k"], Notes]:
    """The `k` nearest codes to a chunk's real rows, their squared distances, and the next notes."""

    def in_kernel() -> Any:
        return cpu.nearest(chunk, codebook, k, notes)

    def in_xla() -> Any:
        # Chunks that were laid out for the kernel have padding that is not real rows.
        x = chunk.window(0, len(chunk.x)).x if _has_kernel() and chunk.size is not None else chunk.x
        index = _rank_in_xla(x, codebook, None, k, chunk.gaps)
        return index, distances_to(x, codebook, index, chunk.gaps), notes

    return _choose(k <= cpu.MOST_RANKS, in_kernel, in_xla)


def sum_cells(
    chunk: Chunk, codebook: Float[Array, "codes d"], notes: Notes
) -> tuple[Cells, Float[Array, " rows"], Notes]:
    """The sums when the nearest code wins, each row's squared distance, and the next notes."""

    def in_kernel() -> Any:
        return cpu.sum_cells(chunk, codebook, notes)

    def in_xla() -> Any:
        winner = _rank_in_xla(chunk.x, codebook, None, 1, chunk.gaps)[:, 0]
        # Notes exist only where the kernel was expected, and both forms must have one type.
        return *cells_of(chunk, codebook, winner), notes and zeros_of(jax.eval_shape(in_kernel)[2])

    return _choose(True, in_kernel, in_xla)


def sum_halves(chunk: Chunk, code: Int[Any, " rows"], codebook: Any, axes: Any) -> Halves:
    """See `halves_of`. The kernel serves only NumPy's arrays, and spares them a program."""
    is_direct = array_module(chunk.x, code, codebook, axes) is np and runs_directly()
    return (cpu.sum_halves if is_direct else halves_of)(chunk, code, codebook, axes)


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


def list_width(n_codes: int, wanted: int, least: int) -> int | None:
    """The slots to give a list, within these bounds; or None if the whole table is quicker."""
    return wanted if _has_kernel() else xla.list_width(n_codes, wanted, least, _is_fused())


def list_cost(n_codes: int, width: int) -> float:
    """About what a training step costs by such lists, as a share of its cost by the table."""
    return xla.list_cost(n_codes, width, _is_fused())


def leading_logits(
    x: Float[Array, "rows d"],
    weight: Float[Array, "codes d"],
    bias: Float[Array, " codes"],
    **settings: Any,
) -> tuple[Int[Array, "rows width"], Float[Array, "rows width"]]:
    """See `firing.leading_logits`."""
    in_kernel = functools.partial(cpu.leading_logits, **settings)
    in_xla = functools.partial(xla.leading_logits, **settings, kernel_for=_gpu_kernel_for)
    return _choose(x.dtype.itemsize >= 4, in_kernel, in_xla, x, weight, bias)


def listed_product(
    code: Int[Array, "rows width"], a: Array, b: Array, *, wanted: Product, n_codes: int
) -> Array:
    """See `Product`."""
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


def beam_search(
    x: Float[Array, "rows d"],
    codebook: Float[Array, "codes d"],
    n_events: int,
    width: int,
    in_xla: Callable[[Array, Array], Array],
) -> Int[Array, "rows n"]:
    """Events whose mean code is near each row. `in_xla` finds them by nearest-code searches."""
    in_kernel = functools.partial(cpu.beam_search, n_events=n_events, width=width)
    return _choose(x.dtype == codebook.dtype == np.float32, in_kernel, in_xla, x, codebook)


def wide_beams_are_cheap() -> bool:
    """Whether `beam_search` takes a row's products once, and not once for each partial choice."""
    return _has_kernel()


def _on_host(in_kernel: Callable, in_xla: Callable) -> Callable:
    """For arrays that lie on the host and stay there, the kernel serves beside any accelerator."""
    return functools.wraps(in_xla)(lambda *given: (in_kernel if cpu.build() else in_xla)(*given))


add_terms = _on_host(cpu.add_terms, xla.add_terms)
best_path = _on_host(cpu.best_path, xla.best_path)
scan_records = _on_host(cpu.scan, xla.scan)


def _has_kernel() -> bool:
    return likely_platform() == "cpu" and cpu.build() is not None


def _is_fused() -> bool:
    """Whether a kernel would find the leading logits."""
    return likely_platform() == "gpu" and gpu.kernel_for(2) is not None


def _gpu_kernel_for(count: int) -> xla.Kernel | None:
    return gpu.kernel_for(count) if known_platform() == "gpu" else None


def _rank_in_xla(
    x: Array, codebook: Array, excluded: Any, k: int, gaps: bool = False, products: bool = False
) -> Int[Array, "rows k"]:
    return compiled(xla.rank)(x, codebook, excluded, k, gaps, products, _gpu_kernel_for)


def _choose(serves: bool, in_kernel: Callable, in_xla: Callable, *arrays: Any) -> Any:
    if not (serves and _has_kernel()):
        return in_xla(*arrays)
    if known_platform() == "cpu":
        return in_kernel(*arrays)
    return jax.lax.platform_dependent(*arrays, cpu=in_kernel, default=in_xla)
