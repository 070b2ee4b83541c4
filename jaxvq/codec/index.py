"""Exhaustive search among coded vectors, from look-up tables."""

from collections.abc import Callable, Iterable
from typing import Self, final

import numpy as np
from jaxtyping import ArrayLike, Float, Int, UInt8

from .._core.data import (
    as_matrix,
    blocks,
    check_count,
    check_features,
    check_finite,
    check_untraced,
)
from .._core.ops import AnyArray, Lookups, scan_records
from .cascade import Cascade, row_metric
from .fields import pack_fields, unpack_fields
from .scores import SCORES

_SPARE = 4  # candidates beyond the k wanted, since the float32 scan may misorder near ties
_QUERIES = 256  # bounds the tables' memory
_BLOCK_ELEMENTS = 2**19  # of decoded vectors
_SEGMENT_BYTES = 2**26  # of codes; it bounds what `add` copies, and what `search` holds

Records = UInt8[np.ndarray, "rows bytes"]
Neighbours = tuple[Int[np.ndarray, "queries k"], Float[np.ndarray, "queries k"]]


@final
class Index:
    """Codes that are prepared for search. `Codec.index` makes one.

    Rows are numbered in the order in which they were added.

    Args:
        cascade: The codec.
        check: Applied to the queries first, for example to check their column names.
    """

    def __init__(self, cascade: Cascade, check: Callable[[ArrayLike], ArrayLike] | None = None):
        self._cascade, self._check, self._decoder = cascade, check, cascade.decoder()
        self._metric, self._score = row_metric(cascade.metric), SCORES[cascade.metric]
        self._segments: list[Records] = []

    def __len__(self) -> int:
        return sum(map(len, self._segments))

    @property
    def nbytes(self) -> int:
        """The memory that the rows take. The codebooks come on top."""
        return sum(segment.nbytes for segment in self._segments)

    def add(self, codes: ArrayLike) -> Self:
        """Append these codes. If they are refused, none is added."""
        segments = self._segments + list(self._prepare(self._cascade.checked(codes)))
        # Joining neighbours of like size keeps them few, and copies no row often.
        while len(segments) > 1 and segments[-2].nbytes < min(
            2 * segments[-1].nbytes, _SEGMENT_BYTES
        ):
            segments[-2:] = [np.concatenate(segments[-2:])]
        self._segments = segments
        return self

    def search(
        self,
        queries: Float[ArrayLike, "queries d"],
        k: int = 10,
        *,
        rerank: Float[ArrayLike, "rows d"] | None = None,
        candidates: int | None = None,
    ) -> Neighbours:
        """The `k` rows nearest to each query, nearest first, and their distances.

        Args:
            queries: One in each row.
            k: The number of neighbours. Ties go to the lowest row.
            rerank: The original vectors of all the rows, which may be a memory map. The candidates
                are then measured against these, and only their rows are read.
            candidates: How many to rerank for each query; by default 100, or `k` if that is more.
        """
        rows, k = self._checked(queries), _check_k(k, len(self))
        if rerank is None:
            if candidates is not None:
                raise ValueError("candidates is for reranking. Pass the vectors too, as rerank.")
            return self._search(rows, self._segments, k, k + _SPARE)
        originals, shape = as_matrix(rerank, "rerank"), (len(self), self._cascade.n_features)
        if originals.shape != shape:
            raise ValueError(
                f"Expected rerank to hold the vector of every row in the index, in order, of "
                f"shape {shape}; got {originals.shape}."
            )
        count = max(k, 100) if candidates is None else check_count(candidates, "candidates", k)
        found, _ = self._search(rows, self._segments, count, count, exact=False)
        return _least(found, self._distances(rows, found, lambda i: self._read(originals, i)), k)

    def _checked(self, queries: ArrayLike) -> Float[np.ndarray, "queries d"]:
        """Checked without a `Dataset`, since making one takes as long as answering a query."""
        check_untraced("A search of codes", "jaxvq.nearest(x, decoded_vectors)", queries)
        rows = np.asarray(as_matrix(queries if self._check is None else self._check(queries)))
        check_features(rows, len(self._decoder.origin))
        check_finite(rows, "queries")
        self._metric.check(lambda: ~rows.any(axis=1), "queries")
        return self._cascade.on_surface(rows)

    def _prepare(self, packed: UInt8[np.ndarray, "rows bytes"]) -> Iterable[Records]:
        """Segments of records: each row's symbols as bit fields, then its score's correction."""
        cascade, decoder = self._cascade, self._decoder
        width = -(-decoder.widths.sum() // 8)
        for part in blocks(len(packed), _SEGMENT_BYTES // packed.shape[1]):
            records = np.empty((len(packed[part]), width + 4), np.uint8)
            for where in blocks(len(records), _BLOCK_ELEMENTS // cascade.n_features):
                symbols = cascade.symbols(packed[part][where])
                vectors = decoder.vectors(symbols)
                corrections = self._score.corrections(vectors, decoder.origin, decoder.scale)
                records[where, :width] = pack_fields(symbols, decoder.widths)
                records[where, width:] = corrections.astype(np.float32)[:, None].view(np.uint8)
            yield records

    def _search(
        self,
        queries: np.ndarray,
        segments: Iterable[Records],
        k: int,
        count: int,
        exact: bool = True,
    ) -> Neighbours:
        """The best `k` of each segment's best `count`, with true distances if `exact`."""
        best, first = (np.empty((len(queries), 0), np.int64), np.empty((len(queries), 0))), 0
        for records in segments:
            scans = (
                self._scan(queries[some], records, min(count, len(records)))
                for some in blocks(len(queries), _QUERIES)
            )
            found, score = map(np.vstack, zip(*scans, strict=True))
            if exact:
                score = self._distances(queries, found, lambda i, r=records: self._decode(r[i]))
            best = _least(np.hstack([best[0], first + found]), np.hstack([best[1], score]), k)
            first += len(records)
        return best

    def _scan(self, queries: np.ndarray, records: Records, k: int) -> Neighbours:
        decoder = self._decoder
        probes, base = self._score.probes(queries, decoder.origin, decoder.scale)
        layout = decoder.widths, decoder.starts, decoder.n_axes
        lookups = Lookups(*layout, decoder.products(probes), base, self._score.multiplies)
        found, score = scan_records(records, lookups, k)
        return _least(found, score, k)

    def _distances(
        self, queries: np.ndarray, found: Int[np.ndarray, "queries k"], read: Callable
    ) -> Float[np.ndarray, "queries k"]:
        """The distances to the vectors that `read` gives for these rows."""
        distances, size = np.empty(found.shape), _BLOCK_ELEMENTS // queries.shape[1]
        for some in blocks(len(found), size // found.shape[1]):
            for ranks in blocks(found.shape[1], size):
                rows = found[some, ranks]
                vectors = read(rows.ravel()).reshape(*rows.shape, -1)
                distances[some, ranks] = self._score.distances(queries[some], vectors)
        return distances

    def _decode(self, records: Records) -> Float[np.ndarray, "rows d"]:
        return self._decoder.vectors(unpack_fields(records, self._decoder.widths))

    def _read(
        self, originals: AnyArray, rows: Int[np.ndarray, " some"]
    ) -> Float[np.ndarray, "some d"]:
        vectors = np.array(originals[rows], np.float64)
        if not (is_finite := np.isfinite(vectors).all(axis=1)).all():
            raise ValueError(
                f"Row {rows[~is_finite][0]} of rerank holds NaN or infinity. "
                "Pass the vectors that were encoded."
            )
        return vectors


def search(
    cascade: Cascade, queries: Float[ArrayLike, "queries d"], codes: ArrayLike, k: int
) -> Neighbours:
    """`Index.search` for one use. It prepares a segment at a time, so codes may outgrow memory."""
    index, packed = Index(cascade), cascade.checked(codes)
    rows, k = index._checked(queries), _check_k(k, len(packed))
    return index._search(rows, index._prepare(packed), k, k + _SPARE)


def _check_k(k: int, n_rows: int) -> int:
    if (k := check_count(k, "k")) > n_rows:
        raise ValueError(f"Cannot find k={k} neighbours among {n_rows} codes.")
    return k


def _least(
    rows: Int[np.ndarray, "queries n"], score: Float[np.ndarray, "queries n"], k: int
) -> Neighbours:
    order = np.arange(len(rows))[:, None], np.lexsort((rows, score))[:, :k]
    return rows[order], score[order]
