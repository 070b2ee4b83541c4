"""A trained codec: stages of chosen events, each coding what the stages before it left."""

import dataclasses
import functools
import hashlib
from typing import Any, final

import equinox as eqx
import numpy as np
from jaxtyping import ArrayLike, Float, Int, UInt8

from .._core.data import (
    METRICS,
    AbstractMetric,
    Dataset,
    Frame,
    as_matrix,
    blocks,
    check_choice,
    check_count,
    check_features,
    check_untraced,
)
from .._core.ops import block_rows, to_host
from .codes import Codes, check_codes
from .decoder import Decoder
from .fields import pack_fields, unpack_fields
from .lengths import length_levels, split_lengths
from .multisets import Multisets
from .stage import Stage
from .trellis import Trellis

MANY_FEATURES = 128
_FARTHEST = 1e15  # in working units; squares must fit in float32
_BLOCK_SYMBOLS = 2**17  # the host unpacks codes in blocks that stay in the cache


@final
class Cascade(eqx.Module):
    """A vector is the sum, over the stages, of the mean of the codes that fired, and of
    what the trellis adds.

    Attributes:
        frame: The change to working units.
        stages: Each stage's numbers of codes, events and bytes.
        codebooks: Each stage's codes, in working units.
        dtype: The name of the type that vectors are decoded to.
        trellis: Codes what the stages leave, in the last bytes; or None.
        metric: "euclidean", "cosine" or "dot".
        beam: The default for `encode`; None stands for `narrow_beam`.
        length_bytes: The very last bytes, which hold a factor for that sum; none but for "dot".
    """

    frame: Frame
    stages: tuple[Multisets, ...] = eqx.field(static=True)
    codebooks: tuple[Float[np.ndarray, "codes d"], ...]
    dtype: str = eqx.field(static=True)
    trellis: Trellis | None = None
    metric: str = eqx.field(static=True, default="euclidean")
    beam: int | None = eqx.field(static=True, default=None)
    length_bytes: int = eqx.field(static=True, default=0)

    def __getstate__(self) -> dict[str, Any]:
        """Without the tables, which are soon made again."""
        return {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}

    @property
    def n_features(self) -> int:
        return self.frame.origin.shape[0]

    @property
    def n_bytes(self) -> int:
        """The bytes of one row's packed codes."""
        last = 0 if self.trellis is None else self.trellis.n_bytes
        return sum(stage.n_bytes for stage in self.stages) + last + self.length_bytes

    @functools.cached_property
    def fingerprint(self) -> str:
        """A digest of everything that gives the bytes their meaning."""
        digest = hashlib.sha256(np.array(self.stages, "<i8").tobytes())
        if self.trellis is not None:
            digest.update(bytes(self.trellis.rates))
        # One zero for each byte of length, so that a codec with none keeps its fingerprint.
        digest.update(self.parameters() + bytes(self.length_bytes))
        return digest.hexdigest()[:16]

    def parameters(self) -> bytes:
        """The origin and the scale in float64, then all else in float32, little-endian."""
        frame = np.append(self.frame.origin.value, self.frame.scale.value)
        arrays = self.codebooks + (() if self.trellis is None else self.trellis.arrays)
        return b"".join(
            [frame.astype("<f8").tobytes(), *(a.astype("<f4").tobytes() for a in arrays)]
        )

    def encode(self, x: Float[ArrayLike, "rows d"] | Dataset, beam: int | None = None) -> Codes:
        """Each row's events, and its path through the trellis, as bytes."""
        beam = self.beam if beam is None else check_count(beam, "beam")
        rows, beam = self.rows(x), beam or narrow_beam(self.n_features)
        packed = np.empty((len(rows), self.n_bytes), np.uint8)
        for where in blocks(len(rows), block_rows(*rows.shape)):
            rest, parts, last = self.enter(rows[where]), [], []
            if self.metric == "dot":
                self._check_reach(rest, where.start)
            if self.length_bytes:
                level, rest = split_lengths(rest, self.length_bytes)
                last = [pack_fields(level[None], np.array([8 * self.length_bytes]))]
            for layout, stage in zip(self.stages, self._stages, strict=True):
                events, rest = stage(rest, beam)
                parts.append(layout.pack(events))
            if self.trellis is not None:
                parts.append(self.trellis.encode(rest.astype(np.float32)))
            packed[where] = np.hstack(parts + last)
        return Codes(packed, self.fingerprint)

    def _check_reach(self, entered: Float[np.ndarray, "rows d"], first: int) -> None:
        """A long row that was silently cut short would lose every search that it should win."""
        lengths = np.sqrt(np.vecdot(entered, entered))
        if (too_long := np.flatnonzero(lengths > self._reach)).size:
            raise ValueError(
                f"Row {first + too_long[0]} lies {lengths[too_long[0]]:.3g} times the training "
                f"rows' spread from their mean, and this codec keeps lengths up to "
                f"{self._reach:.3g}. Check its units, or fit the codec to such rows too."
            )

    @functools.cached_property
    def _reach(self) -> float:
        if self.length_bytes:
            return length_levels(self.length_bytes)[-1]
        reach = sum(np.linalg.norm(codes, axis=1).max() for codes in self.codebooks)
        if self.trellis is not None:
            reach += self.trellis.gains[-1] * np.linalg.norm(self.trellis.spreads)
        return 2 * max(reach, 2)

    @functools.cached_property
    def _stages(self) -> list[Stage]:
        pairs = zip(self.stages, self.codebooks, strict=True)
        return [Stage(codebook, stage.n_events) for stage, codebook in pairs]

    def rows(self, x: Float[ArrayLike, "rows d"] | Dataset) -> Float[np.ndarray, "rows d"]:
        """Checked rows or queries, as the user gave them."""
        rows = host_rows(x, self.metric)
        check_features(rows, self.n_features)
        return rows

    def on_surface(self, rows: np.ndarray) -> Float[np.ndarray, "rows d"]:
        """What is coded of the rows, in float64: for "cosine", their directions."""
        return np.asarray(row_metric(self.metric).enter(rows), np.float64)

    def enter(self, rows: np.ndarray) -> Float[np.ndarray, "rows d"]:
        """To working units, in float64."""
        coded = row_metric(self.metric).enter(rows)
        return check_near(np.asarray(self.frame.enter(coded, np.float64)))

    def decode(self, codes: ArrayLike) -> Float[np.ndarray, "rows d"]:
        """The vectors. They are added up on the host, so every device gives the same."""
        packed, decoder = self.checked(codes), self.decoder
        vectors = np.empty((len(packed), self.n_features), self.dtype)
        for where in blocks(len(packed), max(_BLOCK_SYMBOLS // len(decoder.widths), 1024)):
            decoder.fill(self.symbols(packed[where]), vectors[where])
        return vectors

    @functools.cached_property
    def decoder(self) -> Decoder:
        origin, scale = np.asarray(self.frame.origin.value), float(self.frame.scale.value)
        parts = self.stages, self.terms(), self.first_terms(), self.trellis, self.length_bytes
        return Decoder(*parts, origin, scale)

    def checked(self, codes: ArrayLike) -> np.ndarray:
        return check_codes(codes, self.n_bytes, self.fingerprint)

    def terms(self) -> Float[np.ndarray, "all_codes d"]:
        """What each code adds to a vector when it fires, in working units, stage after stage."""
        pairs = zip(self.stages, self.codebooks, strict=True)
        terms = [np.divide(codes, stage.n_events, dtype=np.float64) for stage, codes in pairs]
        return np.vstack([np.empty((0, self.n_features)), *terms])

    def first_terms(self) -> Int[np.ndarray, " all_events"]:
        """For each event, the row of `terms` at which its stage's codes start."""
        sizes, n_events = np.array(self.stages, np.int32).reshape(-1, 3).T[:2]
        return np.repeat(np.cumsum(sizes, dtype=np.int32) - sizes, n_events)

    def events(self, packed: np.ndarray) -> Int[np.ndarray, "rows all_events"]:
        """The rows of `terms` that these bytes name."""
        return self.decoder.events(self.symbols(packed)).T

    def symbols(self, packed: UInt8[np.ndarray, "rows bytes"]) -> Int[np.ndarray, "symbols rows"]:
        """What the bytes name: any levels and gain of the trellis, each stage's events, and any
        length."""
        ends = np.cumsum([stage.n_bytes for stage in self.stages], dtype=int)
        *parts, path, length = np.split(packed, [*ends, self.n_bytes - self.length_bytes], axis=1)
        symbols = [] if self.trellis is None else [self.trellis.unpack(path)]
        symbols += [stage.unpack(part).T for stage, part in zip(self.stages, parts, strict=True)]
        if self.length_bytes:
            symbols.append(unpack_fields(length, np.array([8 * self.length_bytes])))
        return np.vstack(symbols)


def row_metric(name: str) -> AbstractMetric:
    """How rows are prepared for coding. For "dot" they are coded as they are."""
    check_choice(name, "metric", ("euclidean", "cosine", "dot"))
    return METRICS["euclidean" if name == "dot" else name]


def host_rows(x: Float[ArrayLike, "rows d"] | Dataset, metric: str = "euclidean") -> np.ndarray:
    """Checked rows in NumPy, where the codec packs its bytes."""
    check_untraced("The codec", "soft.choose_events and soft.mean_code", x)
    rows = to_host(Dataset.of(x if isinstance(x, Dataset) else as_matrix(x)).reader.rows)
    row_metric(metric).check(lambda: ~rows.any(axis=1), "x")
    return rows


def check_near(entered: Float[np.ndarray, "rows d"]) -> Float[np.ndarray, "rows d"]:
    """Rows in working units, unless they lie too far out."""
    if (size := max(entered.max(), -entered.min())) > _FARTHEST:
        raise ValueError(
            f"A value lies {size:.3g} times the training rows' spread from their mean: "
            "too far to code or search for. Check its units."
        )
    return entered


def narrow_beam(n_features: int) -> int:
    """The beam without the kernel, where each choice kept costs a search of the codebook.

    With many features a wider beam lowers the error less, so it is narrower still.
    """
    return 3 if n_features <= MANY_FEATURES else 2
