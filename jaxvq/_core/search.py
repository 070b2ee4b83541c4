"""The exact nearest-code search, as traceable code: by the kernel on CPU, and in XLA elsewhere."""

import functools

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from . import kernel, xla_search
from .precision import matmul
from .tiles import map_tiles, tile_rows
from .xla_search import squared_distances, squared_length

MAX_CODES = 2**23  # twice this is the last whole number that float32 holds exactly
_KERNEL_RANKS = 64  # it keeps each row's best codes by insertion


def search(
    x: Float[Array, "rows d"],
    codebook: Float[Array, "codes d"],
    k: int = 1,
    excluded: Int[Array, "rows slots"] | None = None,
    penalty: Float[Array, " codes"] | None = None,
    gaps: bool = False,
) -> tuple[Int[Array, "rows k"], Float[Array, "rows k"]]:
    """The `k` nearest codes to each row and their squared distances, nearest first.

    Ties go to the lowest index. `excluded` lists codes that a row may not take; entries past the
    last code exclude nothing. `penalty`, never negative, adds to each code's squared distance.
    With `gaps`, NaN marks a missing value: see `squared_distances`. Gradients flow through the
    distances.
    """
    check_codes(len(codebook))
    if penalty is not None:  # it acts as one more coordinate
        x, codebook = jnp.pad(x, ((0, 0), (0, 1))), jnp.column_stack([codebook, jnp.sqrt(penalty)])
    given = (*jax.lax.stop_gradient((x, codebook)), excluded)
    in_xla = functools.partial(xla_search.rank, k=k, gaps=gaps)
    if kernel_serves(k) and jnp.result_type(x, codebook).itemsize >= 4:
        in_kernel = functools.partial(_rank_in_kernel, k=k, gaps=gaps)
        index = jax.lax.platform_dependent(*given, cpu=in_kernel, default=in_xla)
    else:
        index = in_xla(*given)

    def measure(x: Array, index: Array) -> Array:
        return squared_length(x[:, None] - codebook[index], gaps)

    return index, map_tiles(measure, tile_rows(k * x.shape[1]), x, index)


def blur(
    leak: Float[Array, "codes codes"], codebook: Float[Array, "codes d"]
) -> tuple[Float[Array, "codes d"], Float[Array, " codes"]]:
    """The codes and penalties with which `search` minimises sum_p leak[q, p] |x - c_p|^2 over q."""
    means = codebook[0] + matmul(leak, codebook - codebook[0])
    return means, jnp.sum(leak * squared_distances(means, codebook), axis=1)


def check_codes(n_codes: int) -> None:
    if n_codes > MAX_CODES:
        raise ValueError(f"A codebook holds at most {MAX_CODES:,} codes, got {n_codes:,}.")


def kernel_serves(k: int) -> bool:
    return k <= _KERNEL_RANKS and kernel.in_use()


def grouping_pays(n_rows: int, n_codes: int) -> bool:
    """Whether a single search wins back the time that grouping the codes takes."""
    return n_codes >= 128 and n_rows >= max(2048, 2 * n_codes)


def _rank_in_kernel(x: Array, codebook: Array, excluded: Array | None, k: int, gaps: bool) -> Array:
    order = kernel.group(codebook) if grouping_pays(len(x), len(codebook)) else None
    return kernel.search(x, codebook, k, order=order, excluded=excluded, gaps=gaps)[0]
