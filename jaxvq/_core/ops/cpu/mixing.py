"""The calls of blend.h: the exact encoder."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from ..arithmetic import squared_distances
from ..chunk import Chunk, Mixtures
from .calls import add_shares, count_tasks, kernel, result

MOST_MIXED = 4096  # it needs the table of distances between the codes


def mix(
    x: Float[Array, "rows d"],
    codebook: Float[Array, "codes d"],
    surcharge: Float[Array, " codes"] | None,
    n_events: int,
    tolerance: float,
) -> Float[Array, "rows codes"]:
    return _blend(Chunk(x, None), codebook, surcharge, n_events, tolerance)[0].astype(x.dtype)


def sum_mixtures(
    chunk: Chunk,
    codebook: Float[Array, "codes d"],
    surcharge: Float[Array, " codes"] | None,
    n_events: int,
    tolerance: float,
) -> Mixtures:
    """From the firing codes alone. JAX must have float64."""
    _, spread, miss, *sums = _blend(chunk, codebook, surcharge, n_events, tolerance)
    return Mixtures(spread.astype(float), miss.astype(float), *map(add_shares, sums))


def _blend(
    chunk: Chunk, codebook: Array, surcharge: Array | None, n_events: int, tolerance: float
) -> Any:
    """The probabilities, or with weights their sums; and each row's two costs."""
    x, (rows, d), n_codes = chunk.x, chunk.x.shape, len(codebook)
    dtype, summed = jnp.result_type(x, codebook, np.float32), 0 if chunk.weight is None else n_codes
    tasks, wide = count_tasks(rows, summed), jnp.result_type(float)
    results = [
        ((rows, n_codes - summed), dtype),
        ((rows,), dtype),
        ((rows,), dtype),
        ((tasks, summed), wide),
        ((tasks, summed, summed), wide),
        ((tasks, summed, d), wide),
    ]
    arguments = (
        x,
        codebook,
        squared_distances(codebook, codebook),
        jnp.zeros(n_codes) if surcharge is None else surcharge,
        jnp.zeros(0) if chunk.weight is None else chunk.weight,
    )
    call = kernel("blend", [result(*kind, x, codebook) for kind in results])
    settings = {"n": np.float64(n_events), "tolerance": np.float64(tolerance)}
    return call(*(jnp.asarray(a, dtype) for a in arguments), **settings)
