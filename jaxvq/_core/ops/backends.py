"""The one place that chooses between XLA and a kernel, for each operation that has both."""

import functools
import os
import warnings
from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias, TypeVar, cast

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from . import cpu, gpu, xla
from .arithmetic import distances_to
from .chunk import Cells, Chunk, cells_of, halves_of
from .devices import known_platform, likely_platform
from .precision import array_module
from .programs import compiled
from .sizes import chunk_rows
from .tiles import zeros_of

Notes: TypeAlias = Any
"""What a backend learns of a chunk in one search and uses in the next. Others only carry it."""

_Form = TypeVar("_Form", bound=Callable)

# From so many values on, with so few codes, the lack of the CPU kernel costs a noticeable time.
_MANY_VALUES, _FEW_CODES = 2**20, 256

Beam = cpu.Beam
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
    _note_if_slow(n_rows * n_features)
    if n_devices == 1 and _has_kernel():
        return Layout(cpu.chunk_rows(n_rows, n_features), reads_padding=False)
    return Layout(n_devices * chunk_rows(-(-n_rows // n_devices), n_features))


def runs_directly(k: int = 1) -> bool:
    """Whether the search, its sums and `distance_table` take NumPy arrays, and compile nothing."""
    return known_platform() == "cpu" and _has_kernel() and k <= cpu.MOST_RANKS


def blank_notes(rows: int, n_codes: int, n_features: int) -> tuple[Notes, int]:
    """Notes to start a chunk's passes with, or None if none would pay; and their most bytes."""
    # Rows that are in JAX already ask for no layout. Many codes make fewer rows slow.
    _note_if_slow(rows * n_features * -(-n_codes // _FEW_CODES))
    if _has_kernel() and cpu.notes_pay(n_codes, n_features):
        return cpu.Notes(), cpu.Notes.size(rows, n_codes, n_features)
    return None, 0


def list_width(n_codes: int, wanted: int, least: int) -> int | None:
    """The slots to give a list, within these bounds; or None if the whole table is quicker."""
    return wanted if _has_kernel() else xla.list_width(n_codes, wanted, least, _is_fused())


def list_cost(n_codes: int, width: int) -> float:
    """About what a training step costs by such lists, as a share of its cost by the table."""
    return xla.list_cost(n_codes, width, _is_fused())


def wide_beams_are_cheap() -> bool:
    """Whether `beam_search` takes a row's products once, and not once for each partial choice."""
    return _has_kernel()


def _has_kernel() -> bool:
    return likely_platform() == "cpu" and cpu.build() is not None


def _note_if_slow(n_values: int) -> None:
    lacks_kernel = n_values >= _MANY_VALUES and likely_platform() == "cpu" and not cpu.build()
    if lacks_kernel and os.environ.get("JAXVQ_KERNEL") != "0":
        _warn_of_slow_search()


@functools.cache
def _warn_of_slow_search() -> None:
    warnings.warn(
        "jaxvq's CPU kernel was not built or cannot be loaded, so the slow search is running. It "
        "gives the same answers. For the fast one, install GCC or Clang and then reinstall jaxvq "
        "with pip's --no-cache-dir. To choose the slow one and silence this, set JAXVQ_KERNEL=0.",
        RuntimeWarning,
        stacklevel=1,
    )


def _is_fused() -> bool:
    """Whether a kernel would find the leading logits."""
    return likely_platform() == "gpu" and gpu.kernel_for(2) is not None


def _gpu_kernel_for(count: int) -> xla.Kernel | None:
    return gpu.kernel_for(count) if known_platform() == "gpu" else None


def _rank(
    x: Float[Array, "rows d"],
    codebook: Float[Array, "codes d"],
    excluded: Int[Array, "rows slots"] | None,
    k: int,
    gaps: bool,
    products: bool = False,
) -> Int[Array, "rows k"]:
    """The `k` nearest codes. Entries of `excluded` past the last code exclude nothing."""
    return compiled(xla.rank)(x, codebook, excluded, k, gaps, products, _gpu_kernel_for)


def _nearest(
    chunk: Chunk, codebook: Float[Array, "codes d"], k: int, notes: Notes
) -> tuple[Int[Array, "rows k"], Float[Array, "rows k"], Notes]:
    """The `k` nearest codes to a chunk's real rows, their squared distances, and the next notes."""
    # Chunks that were laid out for the kernel have padding that is not real rows.
    x = chunk.window(0, len(chunk.x)).x if _has_kernel() and chunk.size is not None else chunk.x
    index = _rank(x, codebook, None, k, chunk.gaps)
    return index, distances_to(x, codebook, index, chunk.gaps), notes


def _cells(
    chunk: Chunk, codebook: Float[Array, "codes d"], notes: Notes
) -> tuple[Cells, Float[Array, " rows"], Notes]:
    winner = _rank(chunk.x, codebook, None, 1, chunk.gaps)[:, 0]
    # Notes exist only where the kernel was expected, and both forms must have one type.
    notes = notes and zeros_of(jax.eval_shape(lambda: cpu.sum_cells(chunk, codebook, notes))[2])
    return *cells_of(chunk, codebook, winner), notes


def _operation(
    in_xla: _Form, in_kernel: Callable, serves: Callable = lambda *_, **__: True
) -> _Form:
    """It runs in the CPU's kernel where that `serves` its arguments, and otherwise in XLA."""

    def run(*given: Any, **settings: Any) -> Any:
        kernel, otherwise = (functools.partial(f, *given, **settings) for f in (in_kernel, in_xla))
        if not (_has_kernel() and serves(*given, **settings)):
            return otherwise()
        if known_platform() == "cpu":
            return kernel()
        return jax.lax.platform_dependent(cpu=kernel, default=otherwise)

    return cast(_Form, run)


def _host_operation(in_xla: _Form, in_kernel: Callable) -> _Form:
    """For arrays that lie on the host and stay there, the kernel serves on any machine."""
    return cast(_Form, lambda *given: (in_kernel if cpu.build() else in_xla)(*given))


def _is_wide(*arrays: Array) -> bool:
    return jnp.result_type(*arrays).itemsize >= 4


# The table of operations. Each has an XLA form, which is the reference and says what it does.
rank = _operation(
    _rank, cpu.rank, lambda x, codebook, _, k, gaps: k <= cpu.MOST_RANKS and _is_wide(x, codebook)
)
rank_products = functools.partial(_rank, excluded=None, gaps=False, products=True)
dense_nearest = _operation(_nearest, cpu.nearest, lambda _, codebook, k, notes: k <= cpu.MOST_RANKS)
dense_cells = _operation(_cells, cpu.sum_cells)
dense_halves = _operation(
    halves_of, cpu.sum_halves, lambda *given: array_module(given) is np and runs_directly()
)
mix = _operation(
    functools.partial(xla.solve, rank=rank),
    cpu.mix,
    lambda _, codebook, surcharge, n_events, width, tolerance: (
        width > 1 and len(codebook) <= cpu.MOST_MIXED
    ),
)
leading_logits = _operation(
    functools.partial(xla.leading_logits, kernel_for=_gpu_kernel_for),
    cpu.leading_logits,
    lambda x, *_, **__: _is_wide(x),
)
listed_product = _operation(
    xla.listed_product, cpu.listed_product, lambda _, a, b, **__: _is_wide(a)
)
sparse_product = _operation(xla.sparse_product, cpu.sparse_product)
add_terms = _host_operation(xla.add_terms, cpu.add_terms)
best_path = _host_operation(xla.best_path, cpu.best_path)
scan_records = _host_operation(xla.scan, cpu.scan)


def beam_search(
    x: Float[Array, "rows d"],
    codebook: Float[Array, "codes d"],
    n_events: int,
    width: int,
    in_xla: Callable[[Array, Array], Array],
) -> Int[Array, "rows n"]:
    """Events whose mean code is near each row. `in_xla` finds them by nearest-code searches."""
    in_kernel = functools.partial(cpu.beam_search, n_events=n_events, width=width)
    return _operation(in_xla, in_kernel, lambda *_: x.dtype == codebook.dtype and _is_wide(x))(
        x, codebook
    )
