"""Exhaustive search among records: screen them all in bytes, then settle those in doubt."""

import functools
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple, final

import numpy as np
from jaxtyping import Bool, Float, Int, UInt8

from .._core.data import blocks
from .._core.ops import BLOCK, AnyArray, Records, scan_records
from .cascade import Cascade
from .records import Packer, joined, taken
from .scores import SCORES, Rows
from .screen import Screen

_MANY_QUERIES = 16  # beyond so many, the work for each query outweighs that for each call
# A scan keeps 2 k candidates and these spares. Few queries get more, to save them a second scan.
_SPARE, _SPARE_FOR_FEW = 64, 256
_WIDENING = 16  # by which their number grows, for a query that needs more
_MOST_QUERIES, _MOST_CANDIDATES = 512, 2**20  # at once
_BLOCK_ELEMENTS = 2**19  # of decoded vectors
_OWN_ROUNDING = 2.0**-14  # as a share of a score
_SAFE_LEAD = 2.5  # in standard deviations of a coarse score's error
_ROUGH_FROM = 4  # candidates for each neighbour; fewer are picked by their exact distances

Found = Int[np.ndarray, "queries n"]
Figures = Float[np.ndarray, "queries n"]
Neighbours = tuple[Found, Figures]


class Stored(NamedTuple):
    """Rows are numbered on through the segments."""

    segments: Sequence[Records]
    mask: Bool[np.ndarray, " rows"] | None
    n_allowed: int

    def parts(self) -> Iterator[tuple[int, Records, Bool[np.ndarray, " some"] | None]]:
        first = 0
        for records in self.segments:
            stop = first + records.n_rows
            yield first, records, None if self.mask is None else self.mask[first:stop]
            first = stop


@final
class Searcher:
    """The tables with which one codec's records are made and searched."""

    def __init__(self, cascade: Cascade):
        self._cascade, self._decoder = cascade, cascade.decoder
        self.packer, self._score = Packer(self._decoder), SCORES[cascade.metric]
        self._frame = self._decoder.origin, self._decoder.scale
        self._block = _BLOCK_ELEMENTS // cascade.n_features
        # How far rounding to the decoded type may move a vector at the origin, in working units.
        self._grain = np.finfo(cascade.dtype).eps * np.linalg.norm(np.divide(*self._frame))

    def records(self, packed: UInt8[np.ndarray, "rows bytes"]) -> Records:
        parts = []
        for where in blocks(len(packed), BLOCK * (self._block // BLOCK + 1)):
            symbols = self._cascade.symbols(packed[where])
            own = self._score.corrections(self._vectors(symbols), *self._frame)
            parts.append(self.packer.pack(symbols, own * self._decoder.lengths(symbols)))
        return joined(parts)

    def nearest(self, queries: Rows, stored: Stored, k: int) -> Neighbours:
        """Exactly those among the decoded vectors."""
        found, distances = np.empty((len(queries), k), np.int64), np.empty((len(queries), k))
        doubtful = np.arange(len(queries))
        count = 2 * k + (_SPARE if len(queries) > _MANY_QUERIES else _SPARE_FOR_FEW)
        while doubtful.size:
            count, left = min(count, stored.n_allowed), []
            if count > _WIDENING * k and count * len(doubtful) > _WIDENING * stored.n_allowed:
                found[doubtful], distances[doubtful] = self._by_decoding(
                    queries[doubtful], stored, k
                )
                break
            for some in (doubtful[where] for where in _query_blocks(len(doubtful), count)):
                (found[some], distances[some]), is_sure = self._settle(
                    queries[some], stored, k, count
                )
                left.append(some[~is_sure & (count < stored.n_allowed)])
            doubtful, count = np.concatenate(left), _WIDENING * count
        return found, distances

    def reranked(
        self, queries: Rows, stored: Stored, k: int, count: int, originals: AnyArray
    ) -> Neighbours:
        """The nearest by their original vectors, among `count` candidates."""
        count, read = min(count, stored.n_allowed), functools.partial(_read, originals)
        results = []
        for some in (queries[where] for where in _query_blocks(len(queries), count)):
            rows, distances = np.empty((len(some), count), np.int64), np.empty((len(some), count))
            doubtful = np.arange(len(some))
            for screen in self._screens if count > _ROUGH_FROM * k else ():
                if doubtful.size:
                    asking = some[doubtful]
                    rows[doubtful], scores = self._scan(asking, stored, screen, count)
                    distances[doubtful] = self._distances(asking, rows[doubtful], read)
                    is_safe = self._leads_safely(asking, distances[doubtful], scores, screen, k)
                    doubtful = doubtful[~is_safe]
            if doubtful.size:
                rows[doubtful] = self.nearest(some[doubtful], stored, count)[0]
                distances[doubtful] = self._distances(some[doubtful], rows[doubtful], read)
            results.append(least(rows, distances, k))
        found, distances = map(np.vstack, zip(*results, strict=True))
        return found, distances

    def _leads_safely(
        self, queries: Rows, distances: Figures, scores: Figures, screen: Screen, k: int
    ) -> Bool[np.ndarray, " queries"]:
        """The candidates show how far their scores err, and so whether others might be nearer.
        They cannot show the rounding of float32, which may have picked them, so that is added."""
        errors = self._score.scores(queries[:, None], distances, *self._frame) - scores
        lead = scores[:, -1] - self._ceilings(queries, np.partition(distances, k - 1)[:, k - 1])
        if screen is self._fine:  # whose bounds are all too low by about as much
            lead += errors.mean(axis=1)
        return lead > _SAFE_LEAD * errors.std(axis=1)

    def _settle(
        self, queries: Rows, stored: Stored, k: int, count: int
    ) -> tuple[Neighbours, Bool[np.ndarray, " queries"]]:
        """The nearest among `count` candidates, and whether no other row can be nearer."""
        rows, bounds = self._scan(queries, stored, self._fine, count)
        decode, distances = functools.partial(self._decode, stored), np.full(rows.shape, np.inf)
        # For a few queries, a second round of decoding costs more than some needless rows do.
        n = k if len(queries) > _MANY_QUERIES else min(k + _SPARE // 2, count)
        distances[:, :n] = self._distances(queries, rows[:, :n], decode)
        ceilings = self._ceilings(queries, np.partition(distances[:, :n], k - 1)[:, k - 1])
        query, rank = np.nonzero(bounds[:, n:] <= ceilings[:, None])
        for where in blocks(len(query), self._block):
            pairs = query[where], n + rank[where]
            distances[pairs] = self._distances(queries[pairs[0]], rows[pairs][:, None], decode).T
        used = n + rank.max(initial=-1) + 1
        best = least(rows[:, :used], distances[:, :used], k)
        return best, bounds[:, -1] > self._ceilings(queries, best[1][:, -1])

    def _by_decoding(self, queries: Rows, stored: Stored, k: int) -> Neighbours:
        """For scores that bytes cannot tell apart. Each row is decoded once for all the queries."""
        best = np.empty((len(queries), 0), np.int64), np.empty((len(queries), 0))
        wanted = np.arange(stored.n_allowed) if stored.mask is None else np.flatnonzero(stored.mask)
        for rows in (wanted[where] for where in blocks(len(wanted), 8 * self._block)):
            vectors = self._decode(stored, rows)
            places = self._score.nearest(queries, vectors, min(k, len(rows)))
            distances = self._distances(queries, places, vectors.__getitem__)
            best = merged(best, (rows[places], distances), k)
        return best

    def _scan(self, queries: Rows, stored: Stored, screen: Screen, count: int) -> Neighbours:
        """The rows of least score, the least first."""
        probes, base = self._score.probes(queries, *self._frame)
        lookups = screen.lookups(probes, base - self._slack(probes), self._score.multiplies)
        rows, scores = [], []
        for first, records, mask in stored.parts():
            found = scan_records(records, mask, screen.layout, lookups, min(count, records.n_rows))
            rows.append(first + found[0])
            scores.append(found[1])
        return least(np.hstack(rows), np.hstack(scores), count)

    def _ceilings(
        self, queries: Rows, distances: Float[np.ndarray, " queries"]
    ) -> Float[np.ndarray, " queries"]:
        """The most that the fine screen can give for a row that is no farther."""
        scores = self._score.scores(queries, distances, *self._frame)
        slack = self._slack(self._score.probes(queries, *self._frame)[0])
        return scores + _OWN_ROUNDING * np.abs(scores) + slack

    def _slack(self, probes: Rows) -> Float[np.ndarray, " queries"]:
        return self._grain * np.sqrt(np.vecdot(probes, probes))

    def _distances(self, queries: Rows, found: Found, read: Callable) -> Figures:
        """The distances to the vectors that `read` gives for these rows."""
        distances, size = np.empty(found.shape), self._block // 4
        for some in blocks(len(found), size // found.shape[1]):
            for ranks in blocks(found.shape[1], size):
                rows = found[some, ranks]
                vectors = read(rows.ravel()).reshape(*rows.shape, -1)
                distances[some, ranks] = self._score.distances(queries[some], vectors)
        return distances

    def _decode(self, stored: Stored, rows: Int[np.ndarray, " some"]) -> Rows:
        distinct, places = np.unique(rows, return_inverse=True)
        return self._vectors(self.packer.unpack(taken(stored.segments, distinct))[:, places])

    def _vectors(self, symbols: Int[np.ndarray, "symbols rows"]) -> Rows:
        """Those that `decode` gives, in float64."""
        out = np.empty((symbols.shape[1], self._cascade.n_features), self._cascade.dtype)
        return self._decoder.fill(symbols, out).astype(np.float64, copy=False)

    @functools.cached_property
    def _fine(self) -> Screen:
        return Screen(self._decoder, self.packer.first_slots, 0)

    @functools.cached_property
    def _screens(self) -> list[Screen]:
        """The quickest first, which skips as many planes as leave a bit an axis."""
        first_slots = self.packer.first_slots
        skipped = int(np.sum(first_slots[-1] - first_slots[1:] >= first_slots[1:2]))
        return [Screen(self._decoder, first_slots, skipped)] * bool(skipped) + [self._fine]


def least(rows: Found, figures: Figures, k: int) -> Neighbours:
    """Ties go to the lowest row."""
    order = np.arange(len(rows))[:, None], np.lexsort((rows, figures))[:, :k]
    return rows[order], figures[order]


def merged(first: Neighbours, second: Neighbours, k: int) -> Neighbours:
    return least(np.hstack([first[0], second[0]]), np.hstack([first[1], second[1]]), k)


def _query_blocks(n_queries: int, count: int) -> Iterator[slice]:
    return blocks(n_queries, min(_MOST_QUERIES, _MOST_CANDIDATES // count))


def _read(originals: AnyArray, rows: Int[np.ndarray, " some"]) -> Rows:
    vectors = np.asarray(originals[rows])
    if not np.isfinite(vectors).all():
        raise ValueError(
            f"Row {rows[~np.isfinite(vectors).all(axis=1)][0]} of rerank holds NaN or infinity. "
            "Pass the vectors that were encoded."
        )
    return vectors.astype(np.float64)
