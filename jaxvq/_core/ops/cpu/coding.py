"""The calls of beam.h, scan.h, terms.h and viterbi.h. Their twins are in xla/coding.py."""

import ctypes
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax.typing import DTypeLike
from jaxtyping import Array, Float, Int, UInt8

from ..arithmetic import matmul
from ..lookups import Lookups
from .calls import kernel, result
from .direct import address, call, structure, threads_for

_PANEL = 64  # as in beam.h
_FEW_QUERIES = 4  # up to so many, each has a pass of its own
_Scan = structure(
    "rows bytes n_fields n_scaled queries entries k shares",
    "multiplies",
    "records widths starts table base index score",
)
_Path = structure("rows steps states", "", "x levels counts subsets chosen")
_Terms = structure("rows n_events d", "", "events terms start scale origin sums")


def beam_search(
    x: Float[Array, "rows d"], codebook: Float[Array, "codes d"], n_events: int, width: int
) -> Int[Array, "rows n"]:
    terms = codebook / n_events
    spare = -len(terms) % _PANEL
    padded = jnp.pad(terms, ((0, spare), (0, 0)))
    panels = -2 * padded.reshape(-1, _PANEL, terms.shape[1]).swapaxes(1, 2)
    lengths = jnp.pad(jnp.sum(terms**2, axis=1), (0, spare), constant_values=np.inf)
    events = result((len(x), n_events), np.int32, x, codebook)
    products = matmul(2 * terms, padded.T)
    return kernel("beam", events)(x, panels, lengths, products, width=np.int64(width))


def scan(
    records: UInt8[np.ndarray, "rows bytes"], lookups: Lookups, k: int
) -> tuple[Int[np.ndarray, "queries found"], Float[np.ndarray, "queries found"]]:
    (queries, entries), fields = lookups.table.shape, len(lookups.widths)
    threads = threads_for(len(records), queries, fields)
    in_lanes = queries > _FEW_QUERIES
    shares = -(-threads // (-(-queries // 16) if in_lanes else queries))
    index, score = (np.empty((queries, shares * k), kind) for kind in (np.int64, np.float32))
    arrays = [
        np.ascontiguousarray(records),
        *_contiguous(np.int32, lookups.widths, lookups.starts),
        *_contiguous(np.float32, lookups.table, lookups.base),
    ]
    sizes = *records.shape, fields, lookups.n_scaled, queries, entries, k, shares
    problem = _Scan(*sizes, lookups.multiplies, *map(address, [*arrays, index, score]))
    call("scan", ctypes.byref(problem), in_lanes, threads)
    return index, score


def best_path(
    x: Float[np.ndarray, "steps rows"],
    levels: Float[np.ndarray, " levels"],
    counts: Int[np.ndarray, " steps"],
    subsets: Int[np.ndarray, " branches"],
) -> Int[np.ndarray, "steps rows"]:
    (steps, rows), chosen = x.shape, np.empty(x.shape, np.int32)
    arrays = [*_contiguous(np.float32, x, levels), *_contiguous(np.int32, counts, subsets), chosen]
    problem = _Path(rows, steps, len(subsets) // 2, *map(address, arrays))
    call("path", ctypes.byref(problem), threads_for(rows, len(subsets), steps))
    return chosen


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


def _contiguous(dtype: DTypeLike, *arrays: Any) -> list[Any]:
    return [None if a is None else np.ascontiguousarray(a, dtype) for a in arrays]
