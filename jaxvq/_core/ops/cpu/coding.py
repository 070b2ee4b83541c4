"""The calls of beam.h, scan.h, terms.h and viterbi.h. Their twins are in xla/coding.py."""

import ctypes
import math
from typing import Any

import numpy as np
from jax.typing import DTypeLike
from jaxtyping import Array, Bool, Float, Int, UInt16

from ..arithmetic import matmul
from ..lookups import Lookups, RecordLayout, Records
from ..precision import array_module
from .calls import kernel, result
from .direct import address, call, structure, threads_for

_PANEL = 64  # as in beam.h
_GROUP = 64  # as in scan.h
_FEW_QUERIES = 4  # up to so many, each has a pass of its own
_Beam = structure("rows d padded n_events width", "", "x panels lengths products events")
_Scan = structure(
    "rows bytes words n_fields n_steps queries entries k group shares",
    "multiplies",
    "fields planes mask widths starts steps levels weights unit offset table base index score",
)
_Path = structure("rows steps states", "", "x places gains levels counts subsets chosen error")
_Terms = structure("rows n_events d", "", "events terms start scale origin sums")


def beam_search(
    x: Float[Array, "rows d"], codebook: Float[Array, "codes d"], n_events: int, width: int
) -> Int[Array, "rows n"]:
    events = result((len(x), n_events), np.int32, x, codebook)
    return kernel("beam", events)(x, *_beam_tables(codebook / n_events), width=np.int64(width))


class Beam:
    """The same search on NumPy's rows, in the precision of these terms, whose tables it keeps."""

    def __init__(self, terms: Float[np.ndarray, "terms d"]):
        self._dtype, self._tables = terms.dtype, _contiguous(terms.dtype, *_beam_tables(terms))

    def __call__(
        self, x: Float[np.ndarray, "rows d"], n_events: int, width: int
    ) -> Int[np.ndarray, "rows n"]:
        events, padded = np.empty((len(x), n_events), np.int32), len(self._tables[1])
        arrays = [*_contiguous(self._dtype, x), *self._tables, events]
        problem = _Beam(*x.shape, padded, n_events, width, *map(address, arrays))
        threads = threads_for(len(x), padded, x.shape[1] + n_events * width)
        call("beam", ctypes.byref(problem), self._dtype.itemsize, threads)
        return events


def _beam_tables(terms: Any) -> tuple[Any, Any, Any]:
    xp, spare = array_module(terms), -len(terms) % _PANEL
    padded = xp.pad(terms, ((0, spare), (0, 0)))
    panels = -2 * padded.reshape(-1, _PANEL, terms.shape[1]).swapaxes(1, 2)
    lengths = xp.pad(xp.sum(terms**2, axis=1), (0, spare), constant_values=np.inf)
    return panels, lengths, (np.matmul if xp is np else matmul)(2 * terms, padded.T)


def scan(
    records: Records,
    mask: Bool[np.ndarray, " rows"] | None,
    layout: RecordLayout,
    lookups: Lookups,
    k: int,
) -> tuple[Int[np.ndarray, "queries found"], Float[np.ndarray, "queries found"]]:
    (queries, entries), counts = lookups.table.shape, (len(layout.widths), len(layout.steps))
    threads = threads_for(records.n_rows, queries, 2 * sum(counts))
    group = _GROUP if queries > _FEW_QUERIES else 1
    groups = -(-queries // group)
    shares = threads // math.gcd(threads, groups) if groups < 4 * threads else 1
    index, score = (np.empty((queries, shares * k), kind) for kind in (np.int64, np.float32))
    arrays = [
        *_contiguous(None, records.fields, records.planes, mask),
        *_contiguous(np.int32, *layout[:3]),
        *_contiguous(None, layout.levels, lookups.weights),
        *_contiguous(np.float32, *lookups[1:5]),
    ]
    lines = records.fields.shape[1], records.planes.shape[1]
    sizes = records.n_rows, *lines, *counts, queries, entries, k, group, shares
    problem = _Scan(*sizes, lookups.multiplies, *map(address, [*arrays, index, score]))
    call("scan", ctypes.byref(problem), threads)
    return index, score


def best_path(
    x: Float[np.ndarray, "all_rows steps"],
    rows: Int[np.ndarray, " rows"],
    gains: Float[np.ndarray, " rows"],
    levels: Float[np.ndarray, " levels"],
    counts: Int[np.ndarray, " steps"],
    subsets: Int[np.ndarray, " branches"],
) -> tuple[UInt16[np.ndarray, "rows steps"], Float[np.ndarray, " rows"]]:
    found = np.empty((len(rows), len(counts)), np.uint16), np.empty(len(rows), np.float32)
    arrays = [
        *_contiguous(np.float32, x),
        *_contiguous(np.int64, rows),
        *_contiguous(np.float32, gains, levels),
        *_contiguous(np.int32, counts, subsets),
    ]
    problem = _Path(len(rows), len(counts), len(subsets) // 2, *map(address, [*arrays, *found]))
    call("path", ctypes.byref(problem), threads_for(len(rows), len(subsets), len(counts)))
    return found


def add_terms(
    events: Int[np.ndarray, "n rows"],
    terms: Float[np.ndarray, "terms d"],
    start: Float[np.ndarray, "rows d"] | None,
    scale: float,
    origin: Float[np.ndarray, " d"],
    out: Float[np.ndarray, "rows d"],
) -> None:
    arrays = [*_contiguous(np.int32, events), *_contiguous(np.float64, terms, start, scale, origin)]
    problem = _Terms(len(out), len(events), out.shape[1], *map(address, [*arrays, out]))
    threads = threads_for(len(out), len(events), out.shape[1])
    call("terms", ctypes.byref(problem), out.itemsize, threads)


def _contiguous(dtype: DTypeLike | None, *arrays: Any) -> list[Any]:
    return [None if a is None else np.ascontiguousarray(a, dtype) for a in arrays]
