"""`Codec` beside faiss's quantisers."""

import functools
from pathlib import Path
from typing import Any

import numpy as np

import jaxvq

from . import peers
from .case import Model, Quality, Run, case
from .data import FEW_PATCHES, PATCHES
from .estimators import chained, through_file

CODEC = Model(jaxvq.Codec)
# The residual quantiser comes near the codec's error, and the product quantiser does not. The
# former gets a ninth byte for the norm, without which it would decode every row to search.
RESIDUAL, PRODUCT = Model(peers.FaissCodec, "RQ8x8_Nqint8"), Model(peers.FaissCodec, "PQ8np")


def codec_error(_: np.ndarray, codec: Any) -> float:
    x = PATCHES.load(smoke=False)[-1000:]
    return np.sum((x - codec.decode(codec.encode(x))) ** 2)


def codec_search(x: np.ndarray) -> Run:
    return functools.partial(CODEC.fitted(x).search, x[:500], CODEC.fitted(x).encode(x))


def faiss_search(x: np.ndarray) -> Run:
    index = RESIDUAL.fitted(x).index
    index.reset()
    index.add(x)
    return functools.partial(index.search, x[:500], 10)


def _write_and_read(codec: Any, x: np.ndarray, folder: Path) -> None:
    codec.write(x, path := folder / "rows.jvq")
    codec.read(path)


CASES = [
    case(
        "Codec().fit",
        FEW_PATCHES._replace(size="large"),
        CODEC.fit,
        {"faiss RQ": RESIDUAL.fit},
        Quality("error on other rows", codec_error),
        also={"faiss PQ": PRODUCT.fit},
        repeats=1,
    ),
    case(
        "Codec().encode",
        FEW_PATCHES,
        CODEC.method("encode"),
        {"faiss RQ": RESIDUAL.method("encode")},
        also={"faiss PQ": PRODUCT.method("encode")},
    ),
    case(
        "Codec().decode",
        FEW_PATCHES,
        chained(CODEC, "encode", "decode"),
        {"faiss RQ": chained(RESIDUAL, "encode", "decode")},
    ),
    case("Codec().search, 500 queries", FEW_PATCHES, codec_search, {"faiss RQ": faiss_search}),
    *(
        case(f"Codec().{name}", FEW_PATCHES, setup, floor={"encode": CODEC.method("encode")})
        for name, setup in [
            ("score", CODEC.method("score")),
            ("write and read", through_file(CODEC, _write_and_read)),
        ]
    ),
]
