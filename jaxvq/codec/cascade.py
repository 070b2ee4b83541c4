"""A trained codec: stages of chosen events, each coding what the stages before it left."""

import hashlib
from typing import final

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, Int

from .. import soft
from .._core.data import (
    Dataset,
    Frame,
    as_matrix,
    blocks,
    check_count,
    check_features,
    check_untraced,
    map_blocks,
)
from .._core.ops import compiled, to_host
from .codes import Codes, check_codes
from .multisets import Multisets

MANY_FEATURES = 128
_FARTHEST = 1e15  # in working units; squares must fit in float32
_BLOCK_ELEMENTS = 2**17  # the host adds up codes in blocks that stay in the cache


@final
class Cascade(eqx.Module):
    """A vector is the sum, over the stages, of the mean of the codes that fired.

    Attributes:
        frame: The change to working units.
        stages: Each stage's numbers of codes, events and bytes.
        codebooks: Each stage's codes, in working units.
        dtype: The name of the type that vectors are decoded to.
    """

    frame: Frame
    stages: tuple[Multisets, ...] = eqx.field(static=True)
    codebooks: tuple[Float[np.ndarray, "codes d"], ...]
    dtype: str = eqx.field(static=True)

    @property
    def n_features(self) -> int:
        return self.codebooks[0].shape[1]

    @property
    def n_bytes(self) -> int:
        return sum(stage.n_bytes for stage in self.stages)

    @property
    def fingerprint(self) -> str:
        """A digest of everything that gives the bytes their meaning."""
        digest = hashlib.sha256(np.array(self.stages, "<i8").tobytes())
        digest.update(self.parameters())
        return digest.hexdigest()[:16]

    def parameters(self) -> bytes:
        """The origin and the scale in float64, then the codebooks in float32, little-endian."""
        frame = np.append(self.frame.origin.value, self.frame.scale.value)
        return frame.astype("<f8").tobytes() + np.vstack(self.codebooks).astype("<f4").tobytes()

    def encode(self, x: Float[ArrayLike, "rows d"] | Dataset, beam: int | None = None) -> Codes:
        """Each row's events, as bytes."""
        rows, codebooks = host_rows(x), jax.device_put(self.codebooks)
        check_features(rows, self.n_features)
        beam = default_beam(self.n_features) if beam is None else check_count(beam, "beam")

        def pack(block: np.ndarray) -> np.ndarray:
            rest, chosen = self.enter(block).astype(np.float32), []
            for stage, codebook in zip(self.stages, codebooks, strict=True):
                events, rest = quantise(rest, codebook, stage.n_events, beam)
                chosen.append(events)
            # Every stage is queued before the host waits for the first.
            pairs = zip(self.stages, chosen, strict=True)
            return np.hstack([stage.pack(np.asarray(events)) for stage, events in pairs])

        return Codes(map_blocks(pack, rows), self.fingerprint)

    def enter(self, rows: np.ndarray) -> Float[np.ndarray, "rows d"]:
        """To working units, in float64."""
        entered = np.asarray(self.frame.enter(rows, np.float64))
        if (size := np.abs(entered).max()) > _FARTHEST:
            raise ValueError(
                f"A value lies {size:.3g} times the training rows' spread from their mean: "
                "too far to code or search for. Check its units."
            )
        return entered

    def decode(self, codes: ArrayLike) -> Float[np.ndarray, "rows d"]:
        """The vectors. They are added up on the host, so every device gives the same."""
        packed, terms = self.checked(codes), self.terms()
        vectors = np.empty((len(packed), self.n_features), self.dtype)
        for where in blocks(len(packed), _BLOCK_ELEMENTS // self.n_features):
            total = sum(terms[column] for column in self.events(packed[where]).T)
            vectors[where] = self.frame.leave(np.asarray(total))
        return vectors

    def checked(self, codes: ArrayLike) -> np.ndarray:
        return check_codes(codes, self.n_bytes, self.fingerprint)

    def terms(self) -> Float[np.ndarray, "all_codes d"]:
        """What each code adds to a vector when it fires, in working units, stage after stage."""
        pairs = zip(self.stages, self.codebooks, strict=True)
        return np.vstack([codes.astype(np.float64) / stage.n_events for stage, codes in pairs])

    def events(self, packed: np.ndarray) -> Int[np.ndarray, "rows all_events"]:
        """The rows of `terms` that these bytes name."""
        parts, first_byte, first_code = [], 0, 0
        for stage in self.stages:
            parts.append(first_code + stage.unpack(packed[:, first_byte:][:, : stage.n_bytes]))
            first_byte, first_code = first_byte + stage.n_bytes, first_code + stage.n_codes
        return np.hstack(parts)


@compiled
def quantise(
    x: Float[Array, "rows d"], codebook: Float[Array, "codes d"], n_events: int, beam: int
) -> tuple[Int[Array, "rows n"], Float[Array, "rows d"]]:
    """One stage's events, and what they leave of the rows."""
    origin = jnp.zeros_like(codebook[0])
    events = soft.choose_events(x, codebook, n_events, beam=beam, sweeps=0, origin=origin)
    return events, x - soft.mean_code(events, codebook)


def host_rows(x: Float[ArrayLike, "rows d"] | Dataset) -> np.ndarray:
    """Checked rows in NumPy, where the codec packs its bytes."""
    check_untraced("The codec", "soft.choose_events and soft.mean_code", x)
    return to_host(Dataset.of(x if isinstance(x, Dataset) else as_matrix(x)).reader.rows)


def default_beam(n_features: int) -> int:
    """With many features a search costs more, and a wider beam gains less."""
    return 3 if n_features <= MANY_FEATURES else 2
