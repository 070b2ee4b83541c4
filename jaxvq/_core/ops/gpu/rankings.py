"""How the Hopper kernel keeps each row's lowest scores, as tiles of them go by.

A lane is every eighth code, which for a given row stays in one thread. So each lane ranks its own
codes elementwise, and the lanes are joined only after the last tile.
"""

import functools
from typing import Any, NamedTuple, Self

import jax.numpy as jnp
from jax import lax
from jax.experimental.pallas import mosaic_gpu as plgpu
from jaxtyping import Array, Float32, Int32

LANES = 8
_SPAN = 4  # of a lane's codes; twice as many would spill registers

Scores = Float32[Array, "rows lanes"]
Places = Int32[Array, "rows lanes"]
Joined = tuple[list[Int32[Array, " rows"]], list[Float32[Array, " rows"]]]
"""The leading codes; and their scores, followed by a floor under all the others."""


class Leaders(NamedTuple):
    """Several of the lowest scores. Each lane keeps a short sorted list, and the best that it lost.

    The lists have room for twice a lane's share and two more, so a leader is seldom lost.
    """

    scores: list[Scores]
    places: list[Places]
    lost: Scores

    @classmethod
    def blank(cls, rows: int, count: int) -> Self:
        depth, empty = min(count, 2 + 2 * count // LANES), _fill(rows, jnp.inf)
        return cls([empty] * depth, [_fill(rows, -LANES, jnp.int32)] * depth, empty)

    def admit(self, scores: list[Scores], first: Array) -> Self:
        """With the next scores of each lane, which begin at the code `first`."""
        kept, places, lost = self
        for at, score in enumerate(scores):
            place = _fill(len(lost), first + at * LANES, jnp.int32)
            beats = [score < own for own in kept]
            lost = jnp.minimum(lost, jnp.maximum(kept[-1], score))
            kept, places = _inserted(kept, score, beats), _inserted(places, place, beats)
        return type(self)(kept, places, lost)

    def joined(self, count: int, n_codes: int) -> Joined:
        scores, lost = self.scores, self.lost.min(axis=1)
        codes, blank = [own + _lane(own) for own in self.places], self.blank(len(lost), 1)
        leaders, floors = [], []
        for _ in range(count):
            leader, lowest, is_taken = _first(scores[0], codes[0], n_codes)
            leaders.append(jnp.maximum(leader, -1))
            floors.append(jnp.minimum(lowest, lost))
            scores = _moved_up(scores + blank.scores, is_taken)
            codes = _moved_up(codes + blank.places, is_taken)
        return leaders, [*floors, jnp.minimum(scores[0].min(axis=1), lost)]


class Winners(NamedTuple):
    """Only each lane's lowest score, in a quarter of the instructions.

    A lane ranks the minimum of each span of its codes, and keeps a copy of its best span, to look
    inside at the end. That spares an index and a runner-up for every score.
    """

    spans: Leaders
    best_span: list[Scores]

    @classmethod
    def blank(cls, rows: int, _: int) -> Self:
        spans = Leaders.blank(rows, 1)
        return cls(spans, spans.scores * _SPAN)

    def admit(self, scores: list[Scores], first: Array) -> Self:
        spans, best_span = self
        for start in range(0, len(scores), _SPAN):
            span = scores[start : start + _SPAN]
            least = functools.reduce(jnp.minimum, span)
            better = least < spans.scores[0]
            best_span = [jnp.where(better, *pair) for pair in zip(span, best_span, strict=True)]
            spans = spans.admit([least], first + start * LANES)
        return type(self)(spans, best_span)

    def joined(self, count: int, n_codes: int) -> Joined:
        inside = Leaders.blank(len(self.spans.lost), 1)._replace(lost=self.spans.lost)
        return inside.admit(self.best_span, self.spans.places[0]).joined(count, n_codes)


def _inserted(ordered: list[Array], new: Array, beats: list[Array]) -> list[Array]:
    taken = [jnp.where(beat, new, own) for beat, own in zip(beats, ordered, strict=True)]
    return taken[:1] + list(map(jnp.where, beats, ordered, taken[1:]))


def _moved_up(ordered: list[Array], is_taken: Array) -> list[Array]:
    return [jnp.where(is_taken, *pair) for pair in zip(ordered[1:], ordered, strict=False)]


def _first(score: Scores, code: Places, n_codes: int) -> tuple[Array, Array, Array]:
    """Across the lanes: the first code with the lowest score, that score, and its lane."""
    lowest = score.min(axis=1)
    first = jnp.where(score == spread(lowest, score.shape, 0), code, n_codes - 1).min(axis=1)
    return first, lowest, code == spread(first, score.shape, 0)


def _lane(like: Array) -> Places:
    return plgpu.broadcasted_iota(jnp.int32, like.shape, 1, layout=plgpu.Layout.WGMMA)


def _fill(rows: int, value: Array | float, dtype: Any = jnp.float32) -> Array:
    return plgpu.layout_cast(jnp.full((rows, LANES), value, dtype), plgpu.Layout.WGMMA)


def spread(vector: Array, shape: tuple[int, ...], axis: int) -> Array:
    return plgpu.layout_cast(lax.broadcast_in_dim(vector, shape, (axis,)), plgpu.Layout.WGMMA)
