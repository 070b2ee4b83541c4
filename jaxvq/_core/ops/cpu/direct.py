"""The kernels called on NumPy arrays, with no XLA program round them.

Nothing is compiled, padded or copied, and a call costs microseconds.
"""

import ctypes
import functools
from typing import Any

import numpy as np
from jax.typing import DTypeLike
from jaxtyping import Float, Int

from ..chunk import Chunk, Halves
from . import loading
from .calls import count_threads

_WORK_PER_THREAD = 2**22  # products that take longer than starting a thread does
_WORK_PER_CALL, _LEAST_ROWS = 2**34, 256  # for each thread; Ctrl-C is heard only between calls


def structure(integers: str, flags: str, pointers: str) -> Any:
    kinds = zip(
        (integers, flags, pointers), (ctypes.c_int64, ctypes.c_bool, ctypes.c_void_p), strict=True
    )
    fields = [(name, kind) for names, kind in kinds for name in names.split()]
    return type("Problem", (ctypes.Structure,), {"_fields_": fields})


# These mirror `Problem` in search.h, `DistanceProblem` in distances.h and `HalfSums` in halves.h.
_Search = structure(
    "rows live d n_codes k slots tasks",
    "gaps",
    "x codebook excluded order weight previous index distance bounds mass offset error present",
)
_BY_ROW = True, False, True, False, True, False, True, True, True  # its arrays up to `bounds`
_Distances = structure("rows d n_points tasks", "by_point rooted", "x points table")
_Halves = structure("rows d n_codes tasks", "", "x weight code codebook axes mass offset error")


def threads_for(rows: int, n_codes: int, n_features: int) -> int:
    wanted = 1 + rows * (n_codes + 16) * (n_features + 8) // _WORK_PER_THREAD
    return 1 if wanted == 1 else min(wanted, count_threads())


def search(
    given: list[np.ndarray | None], results: list[np.ndarray | None], gaps: bool, tasks: int
) -> None:
    """Fill `results`. Both lists are in the order of `_Search`, and hold contiguous arrays."""
    (x, codebook), index = given[:2], results[0]
    assert x is not None and codebook is not None and index is not None
    _check(x, codebook)
    threads = threads_for(len(x), *codebook.shape)
    size = max(_LEAST_ROWS, threads * _WORK_PER_CALL // (len(codebook) * (x.shape[1] + 8)))
    for first in range(0, len(x), size):
        rows, n_rows = slice(first, first + size), min(size, len(x) - first)
        sums = [np.empty_like(a) if first and a is not None else a for a in results[3:]]
        arrays = [
            a[rows] if is_by_row and a is not None else a
            for a, is_by_row in zip(given + results[:3], _BY_ROW, strict=True)
        ]
        sizes = n_rows, n_rows, x.shape[1], len(codebook), index.shape[1], 0, tasks
        problem = _Search(*sizes, gaps, *map(address, arrays + sums))
        call("search", ctypes.byref(problem), x.itemsize, threads)
        for total, part in zip(results[3:], sums, strict=True):
            if first and total is not None:
                total += part


def group(codebook: Float[np.ndarray, "codes d"]) -> Int[np.ndarray, " codes"]:
    order = np.empty(len(codebook), np.int32)
    pointers = map(ctypes.c_void_p, map(address, (codebook, order)))
    call("group", *pointers, codebook.itemsize, *codebook.shape)
    return order


def distances(
    x: Float[np.ndarray, "rows d"],
    points: Float[np.ndarray, "points d"],
    by_point: bool = False,
    rooted: bool = False,
) -> Float[np.ndarray, "_ _"]:
    """Squared unless `rooted`; as (rows, points), or with `by_point` the other way round."""
    x, points = (plain(a, np.result_type(x, points)) for a in (x, points))
    _check(x, points)
    table = np.empty((len(points), len(x)) if by_point else (len(x), len(points)), x.dtype)
    threads = threads_for(len(x), *points.shape)
    sizes = *x.shape, len(points), 1 if threads == 1 else 4 * threads
    problem = _Distances(*sizes, by_point, rooted, *map(address, (x, points, table)))
    call("distances", ctypes.byref(problem), x.itemsize, threads)
    return table


def sum_halves(
    chunk: Chunk,
    code: Int[np.ndarray, " rows"],
    codebook: Float[np.ndarray, "codes d"],
    axes: Float[np.ndarray, "codes d"],
) -> Halves:
    dtype = np.result_type(chunk.x, codebook)
    given = zip(
        (*chunk[:2], code, codebook, axes), (dtype, dtype, np.int32, dtype, dtype), strict=True
    )
    x, *arrays = (plain(a, kind) for a, kind in given)
    _check(x, codebook)
    sums = [np.empty(shape, dtype) for shape in ((2, len(axes)), (2, *axes.shape), len(axes))]
    threads = threads_for(len(x), 16, x.shape[1])
    sizes = *x.shape, len(codebook), 1 if threads == 1 else 2 * threads
    problem = _Halves(*sizes, *map(address, (x, *arrays, *sums)))
    call("halves", ctypes.byref(problem), x.itemsize, threads)
    return Halves(*sums)


def _check(x: np.ndarray, points: np.ndarray) -> None:
    """The kernel trusts its pointers."""
    if not (points.size and x.shape[1] == points.shape[1] and x.dtype.char in "fd"):
        raise ValueError(f"Cannot measure {x.dtype} rows {x.shape} against codes {points.shape}.")


def plain(array: Any, dtype: DTypeLike) -> np.ndarray:
    """In order and aligned, as the kernel reads it."""
    array = np.ascontiguousarray(array, dtype)
    return array if array.flags.aligned else array.copy()


def address(array: np.ndarray | None) -> int | None:
    assert array is None or array.flags.c_contiguous
    return None if array is None else array.ctypes.data


def call(name: str, *arguments: Any) -> None:
    if not getattr(_library(loading.build()), f"jaxvq_{name}_directly")(*arguments):
        raise MemoryError("The search could not get the memory that it needs.")


_library = functools.cache(loading.library)
