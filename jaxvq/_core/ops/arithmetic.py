"""Distances and selections that every backend shares."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from .devices import likely_platform
from .precision import AnyArray
from .tiles import map_tiles, tile_rows


def matmul(a: AnyArray, b: AnyArray) -> Array:
    """`a @ b` at full precision: by default GPUs round float32 to TF32 and TPUs to bfloat16."""
    return jnp.matmul(a, b, precision="highest")


def near_one(values: Array, size: Array) -> Array:
    """Divided by a power of two near `size`, which rounds nothing."""
    # From its bits, since `ldexp` may go through `pow`, which need not be exact.
    kind, whole = jnp.finfo(size.dtype), np.dtype(f"i{size.dtype.itemsize}")
    top, exponent = 2 * kind.maxexp - 3, jax.lax.bitcast_convert_type(size, whole) >> kind.nmant
    inverse = jnp.maximum(top - exponent, 1) << kind.nmant
    power = jax.lax.bitcast_convert_type(inverse, size.dtype)
    return values * jnp.where((size > 0) & (size < jnp.inf), power, 1)


def squared_distances(
    x: Float[Array, "rows d"], codebook: Float[Array, "codes d"], gaps: bool = False
) -> Float[Array, "rows codes"]:
    """Every squared distance by direct subtraction, so that nothing cancels.

    With `gaps`, over the values that are present, scaled up to the full number of features.
    """
    return map_tiles(
        lambda x: _squared_length(x[:, None] - codebook, gaps), tile_rows(codebook.size), x
    )


def distances_to(
    x: Float[Array, "rows d"],
    codebook: Float[Array, "codes d"],
    index: Int[Array, "rows k"],
    gaps: bool = False,
) -> Float[Array, "rows k"]:
    """The same, for only the codes that `index` lists for each row."""

    def measure(x: Array, index: Array) -> Array:
        return _squared_length(x[:, None] - codebook[index], gaps)

    return map_tiles(measure, tile_rows(index.shape[1] * x.shape[1]), x, index)


def with_penalty(
    x: Float[Array, "rows d"],
    codebook: Float[Array, "codes d"],
    penalty: Float[Array, " codes"] | None,
) -> tuple[Float[Array, "rows _"], Float[Array, "codes _"]]:
    """With one more coordinate, which adds each code's `penalty` to its squared distances."""
    if penalty is None:
        return x, codebook
    return jnp.pad(x, ((0, 0), (0, 1))), jnp.column_stack([codebook, jnp.sqrt(penalty)])


def blur(
    leak: Float[Array, "codes codes"], codebook: Float[Array, "codes d"]
) -> tuple[Float[Array, "codes d"], Float[Array, " codes"]]:
    """The codes and penalties with which `search` minimises sum_p leak[q, p] |x - c_p|^2 over q."""
    means = codebook[0] + matmul(leak, codebook - codebook[0])
    return means, jnp.sum(leak * squared_distances(means, codebook), axis=1)


def lowest(
    scores: Float[Array, "rows codes"], k: int, margin: Float[Array, " rows"]
) -> tuple[Int[Array, "rows k"], Bool[Array, " rows"]]:
    """The `k` lowest scores' codes, and whether each is clear of the next by `margin`."""
    n_codes = scores.shape[1]
    if k > 2:
        # Slicing its results directly would turn XLA's quick top-k into a full sort.
        values, index = jax.lax.optimization_barrier(jax.lax.top_k(-scores, min(k + 1, n_codes)))
        clear = values[:, :-1] - values[:, 1:] > margin[:, None]
        return index[:, :k], clear.all(axis=1) & jnp.isfinite(margin)
    # One sum both counts the codes within the margin and, if there is only one, names it.
    tags = n_codes + jnp.arange(n_codes, dtype=jnp.float32)
    ranks, sure = [], jnp.isfinite(margin)
    for _ in range(k):
        within = scores <= (scores.min(axis=1) + margin)[:, None]
        total = jnp.where(within, tags, 0).sum(axis=1)
        sure &= (total >= n_codes) & (total < 2 * n_codes)
        ranks.append(total.astype(jnp.int32) - n_codes)
        scores = jnp.where(within, jnp.inf, scores)
    return jnp.stack(ranks, axis=1), sure


def largest_places(values: Float[AnyArray, " n"], count: int) -> Int[AnyArray, " count"]:
    """Of values that are not negative, largest first. JAX compares them in float32."""
    if isinstance(values, np.ndarray):
        places = np.flatnonzero(values >= np.partition(values, -count)[-count])
        return places[np.argsort(-values[places], kind="stable")[:count]]
    scaled = values / jnp.maximum(values.max(), jnp.finfo(values.dtype).tiny)
    return jax.lax.top_k(scaled.astype(jnp.float32), count)[1]  # quick only in float32


def argsmallest(table: Float[Array, "rows codes"], k: int) -> Int[Array, "rows k"]:
    if k > 2:
        return jax.lax.top_k(-table, k)[1]
    first = jnp.argmin(table, axis=1, keepdims=True)
    if k == 1:
        return first.astype(jnp.int32)
    second = jnp.argmin(jnp.where(jnp.arange(table.shape[1]) == first, jnp.inf, table), axis=1)
    return jnp.column_stack([first, second]).astype(jnp.int32)


def sum_pairwise(terms: Float[Array, "*batch d"]) -> Float[Array, "*batch"]:
    """The sum over the last axis, for terms that pair every row with every code.

    On a GPU, XLA would try a plain sum of those in Triton, with tiles that take minutes to compile.
    It does not try a reduction that has two results.
    """
    return _sum_halves(terms) if likely_platform() == "gpu" else terms.sum(axis=-1)


@jax.custom_jvp
def _sum_halves(terms: Float[Array, "*batch d"]) -> Float[Array, "*batch"]:
    even = jnp.pad(terms, [(0, 0)] * (terms.ndim - 1) + [(0, terms.shape[-1] % 2)])
    halves, zero = tuple(jnp.split(even, 2, axis=-1)), jnp.zeros((), terms.dtype)
    sums = jax.lax.reduce(halves, (zero, zero), _add_pairs, [terms.ndim - 1])
    return sums[0] + sums[1]


def _add_pairs(left: tuple, right: tuple) -> tuple:
    return left[0] + right[0], left[1] + right[1]


_sum_halves.defjvps(lambda change, _, __: change.sum(axis=-1))


def _squared_length(offset: Float[Array, "*batch d"], gaps: bool) -> Float[Array, "*batch"]:
    if not gaps:
        return sum_pairwise(offset**2)
    present = ~jnp.isnan(offset)
    total = sum_pairwise(jnp.where(present, offset, 0) ** 2)
    return total / sum_pairwise(present.astype(offset.dtype)) * offset.shape[-1]
