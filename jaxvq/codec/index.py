"""Codes that are prepared for search."""

import dataclasses
import functools
import threading
from collections.abc import Callable, Iterator
from typing import Any, Self, final

import numpy as np
from jaxtyping import ArrayLike, Bool, Float, UInt8

from .._core.data import (
    as_matrix,
    blocks,
    check_count,
    check_features,
    check_finite,
    check_untraced,
)
from .._core.ops import Records
from .cascade import Cascade, row_metric
from .decoder import aligned
from .records import joined
from .searching import Neighbours, Searcher, Stored, merged

_SEGMENT_BYTES = 2**26  # about the most that `add` copies, and that a search of codes holds
_CANDIDATES, _CANDIDATES_PER_NEIGHBOUR = 100, 5
_ADDING = threading.Lock()  # one for all, so that an index can be pickled


@final
@dataclasses.dataclass(eq=False, repr=False)
class Index:
    """Codes that are prepared for search. `Codec.index` makes one, and `jaxvq.save` stores it.

    Rows are numbered in the order in which they were added. Threads may add and search at once.

    Args:
        cascade: The codec.
        check: Applied to the queries first, for example to check their column names.
    """

    cascade: Cascade
    check: Callable[[ArrayLike], ArrayLike] | None = None
    _segments: tuple[Records, ...] = dataclasses.field(default=(), init=False)

    def __len__(self) -> int:
        return sum(segment.n_rows for segment in self._segments)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_searcher"}

    @property
    def nbytes(self) -> int:
        """The memory that the rows take. The codebooks come on top."""
        return sum(segment.nbytes for segment in self._segments)

    def add(self, codes: ArrayLike) -> Self:
        """Append these codes. If they are refused, none is added."""
        new = list(self._prepare(self.cascade.checked(codes)))
        with _ADDING:
            segments = [*self._segments, *new]
            # Joining neighbours of like size keeps them few, and copies no row often.
            while len(segments) > 1 and segments[-2].nbytes < min(
                2 * segments[-1].nbytes, _SEGMENT_BYTES
            ):
                segments[-2:] = [joined(segments[-2:])]
            self._segments = tuple(map(_aligned, segments))
        return self

    def search(
        self,
        queries: Float[ArrayLike, "queries d"],
        k: int = 10,
        *,
        mask: Bool[ArrayLike, " rows"] | None = None,
        rerank: Float[ArrayLike, "rows d"] | None = None,
        candidates: int | None = None,
    ) -> Neighbours:
        """The `k` rows nearest to each query, nearest first, and their distances.

        Args:
            queries: One in each row.
            k: The number of neighbours. Ties go to the lowest row.
            mask: True for each row that may be found.
            rerank: The original vectors of all the rows, which may be a memory map. The candidates
                are then measured against these, and only their rows are read.
            candidates: How many to rerank for each query; by default 100, or 5 `k` if more.
        """
        rows, searcher = self._checked(queries), self._searcher
        segments = self._segments
        n_rows = sum(segment.n_rows for segment in segments)
        stored = Stored(segments, *_checked_mask(mask, n_rows, k))
        if rerank is None:
            if candidates is not None:
                raise ValueError("candidates is for reranking. Pass the vectors too, as rerank.")
            return searcher.nearest(rows, stored, k)
        originals, shape = as_matrix(rerank, "rerank"), (n_rows, self.cascade.n_features)
        if originals.shape != shape:
            raise ValueError(
                f"Expected rerank to hold the vector of every row in the index, in order, of "
                f"shape {shape}; got {originals.shape}."
            )
        if candidates is None:
            candidates = max(_CANDIDATES, _CANDIDATES_PER_NEIGHBOUR * k)
        count = check_count(candidates, "candidates", k)
        return searcher.reranked(rows, stored, k, count, originals)

    @functools.cached_property
    def _searcher(self) -> Searcher:
        """Made at first use, which is also when rows from a file or a pickle are taken in."""
        searcher = Searcher(self.cascade)
        with _ADDING:
            for segment in self._segments:
                searcher.packer.check(segment)
            self._segments = tuple(map(_aligned, self._segments))
        return searcher

    def _checked(self, queries: ArrayLike) -> Float[np.ndarray, "queries d"]:
        """Checked without a `Dataset`, since making one takes as long as answering a query."""
        check_untraced("A search of codes", "jaxvq.nearest(x, decoded_vectors)", queries)
        rows = np.asarray(as_matrix(queries if self.check is None else self.check(queries)))
        check_features(rows, self.cascade.n_features)
        check_finite(rows, "queries")
        (metric := row_metric(self.cascade.metric)).check(lambda: ~rows.any(axis=1), "queries")
        return np.asarray(metric.enter(rows), np.float64)

    def _prepare(self, packed: UInt8[np.ndarray, "rows bytes"]) -> Iterator[Records]:
        for where in blocks(len(packed), _SEGMENT_BYTES // packed.shape[1]):
            yield self._searcher.records(packed[where])


def search(
    cascade: Cascade,
    queries: Float[ArrayLike, "queries d"],
    codes: ArrayLike,
    k: int,
    *,
    mask: Bool[ArrayLike, " rows"] | None = None,
) -> Neighbours:
    """`Index.search` for one use. It prepares a segment at a time, so codes may outgrow memory."""
    index, packed = Index(cascade), cascade.checked(codes)
    rows, (mask, _) = index._checked(queries), _checked_mask(mask, len(packed), k)
    best = np.empty((len(rows), 0), np.int64), np.empty((len(rows), 0))
    for where in blocks(len(packed), _SEGMENT_BYTES // packed.shape[1]):
        wanted = np.arange(where.start, where.stop)[slice(None) if mask is None else mask[where]]
        if wanted.size:
            stored = Stored([index._searcher.records(packed[wanted])], None, len(wanted))
            found, distances = index._searcher.nearest(rows, stored, min(k, len(wanted)))
            best = merged(best, (wanted[found], distances), k)
    return best


def _aligned(records: Records) -> Records:
    return Records(aligned(records.fields), aligned(records.planes), records.n_rows)


def _checked_mask(
    mask: ArrayLike | None, n_rows: int, k: int
) -> tuple[Bool[np.ndarray, " rows"] | None, int]:
    """The mask, and the number of rows that may be found, once `k` are known to be there."""
    if mask is not None:
        if (mask := np.asarray(mask)).dtype != bool or mask.shape != (n_rows,):
            raise ValueError(
                f"Expected mask to hold True or False for each of the {n_rows} rows; "
                f"got {mask.dtype} of shape {mask.shape}."
            )
        n_rows = int(np.count_nonzero(mask))
    if check_count(k, "k") > n_rows:
        among = "codes" if mask is None else "rows that the mask allows"
        raise ValueError(f"Cannot find k={k} neighbours among {n_rows} {among}.")
    return mask, n_rows
