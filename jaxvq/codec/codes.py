"""Packed bytes that remember which codec wrote them."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, Self, final

import jax
import numpy as np
from jaxtyping import ArrayLike

# These functions only rearrange rows, so their results keep the fingerprint.
_KEEP_ROWS = (
    np.concatenate,
    np.vstack,
    np.stack,
    np.append,
    np.insert,
    np.copy,
    np.delete,
    np.unique,
)


@final
class Codes(np.ndarray):
    """A uint8 array of (rows, bytes) that carries its codec's fingerprint beside the bytes.

    The fingerprint survives indexing, copying, pickling and `np.concatenate`. `np.save`,
    `np.array` and `tobytes` keep only the bytes; `Codes(array, fingerprint)` puts it back.
    """

    fingerprint: str | None

    def __new__(cls, packed: ArrayLike, fingerprint: str | None) -> Self:
        codes = np.asarray(packed).view(cls)
        codes.fingerprint = None if fingerprint is None else str(fingerprint)
        return codes

    def __array_finalize__(self, parent: np.ndarray | None) -> None:
        self.fingerprint = getattr(parent, "fingerprint", None)

    def __reduce__(self) -> tuple:
        return Codes, (np.asarray(self), self.fingerprint)

    def __setitem__(self, index: Any, value: Any) -> None:
        self.fingerprint = _joint_fingerprint([self, value])
        super().__setitem__(index, value)

    def __array_wrap__(self, array: Any, context: Any = None, return_scalar: bool = False) -> Any:
        """Arithmetic on codes gives a plain array, without a fingerprint."""
        return np.asarray(array)[()] if return_scalar else np.asarray(array)

    def __array_function__(
        self, function: Callable, types: Iterable[type], args: Any, kwargs: Any
    ) -> Any:
        result = super().__array_function__(function, types, args, kwargs)
        if function in _KEEP_ROWS and isinstance(result, np.ndarray):
            return Codes(result, _joint_fingerprint(jax.tree.leaves((args, kwargs))))
        return result


def check_codes(codes: ArrayLike, n_bytes: int, fingerprint: str) -> np.ndarray:
    """The plain bytes, once their fingerprint shows that this codec wrote them."""
    pieces = codes if isinstance(codes, list | tuple) else [codes]
    if (written_by := _common_fingerprint(pieces)) not in (None, fingerprint):
        raise ValueError(
            f"These codes come from another codec: its fingerprint is {written_by}, and this "
            f"one's is {fingerprint}. Use the codec that encoded them, or encode the vectors again."
        )
    packed = np.asarray(codes)
    if packed.dtype != np.uint8 or packed.ndim != 2 or packed.shape[1] != n_bytes:
        raise ValueError(
            f"Expected codes as `encode` gives them, uint8 of shape (rows, {n_bytes}); "
            f"got {packed.dtype} of shape {packed.shape}."
        )
    if not all(isinstance(piece, Codes) and piece.fingerprint for piece in pieces):
        raise ValueError(
            "These bytes have lost their fingerprint, so they may come from another codec and "
            "decode to wrong vectors. Store codec.fingerprint_ beside them when you encode, and "
            "restore it with jaxvq.codec.Codes(stored_bytes, stored_fingerprint)."
        )
    return packed


def _joint_fingerprint(arrays: Sequence[object]) -> str | None:
    """None if any of the rows are bare bytes, which could be another codec's."""
    rows = [a for a in arrays if isinstance(a, np.ndarray) and a.dtype == np.uint8 and a.size]
    found = _common_fingerprint(arrays)
    return found if all(getattr(a, "fingerprint", None) for a in rows) else None


def _common_fingerprint(arrays: Sequence[object]) -> str | None:
    found = {a.fingerprint for a in arrays if isinstance(a, Codes) and a.fingerprint}
    if len(found) > 1:
        raise ValueError(
            f"Cannot mix codes from different codecs ({', '.join(sorted(found))}). "
            "Encode all the vectors with one codec."
        )
    return next(iter(found), None)
