"""Rows in a JAX array, which stays on its devices and may be traced."""

import dataclasses
from typing import Any, Self, final

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from ..ops import (
    AnyArray,
    Chunk,
    Shards,
    by_shard,
    compiled,
    control,
    float_dtype,
    has_native_float64,
    locate_across,
    map_shards,
    on_host,
    platform_of,
    scramble,
    take_rows,
    to_host,
)
from .metric import AbstractMetric, Euclidean
from .numpy_reader import NumpyReader
from .placement import Whole
from .reader import AbstractReader
from .site import Site
from .units import differences_underflow, is_all_tiny, probe_step, squares_fit
from .validation import check_size, largest

_HEADROOM = 1e4  # for sums over rows and features


@final
@dataclasses.dataclass(frozen=True, eq=False)
class JaxReader(AbstractReader):
    """`rows` has already entered the metric, and has the working precision."""

    @classmethod
    def checked(cls, x: Array, metric: AbstractMetric, allow_nan: bool) -> AbstractReader:
        has_float64 = has_native_float64(platform := platform_under(x))
        with on_host(has_float64 and (platform == "cpu" or float_dtype(x) == np.float64), platform):
            size, underflows = to_host(_inspect(x))
        # Only the host keeps track of gaps, names a bad value, and reads the smallest floats.
        if np.isnan(size) or underflows:
            return NumpyReader.checked(to_host(x), metric, allow_nan)
        fits = squares_fit(check_size(float(size), "x"))
        dtype = float_dtype(x) if fits else np.dtype(np.float64)
        if dtype == np.float64 and not has_float64:
            return NumpyReader.checked(to_host(x), metric, allow_nan)
        with on_host(platform == "cpu" or dtype == np.float64, platform):
            metric.check(lambda: to_host(_is_zero(x)), "x")
            is_whole = not any(jax.typeof(x).sharding.spec[1:])
            is_ready = x.dtype == dtype and metric.is_flat and is_whole
            return cls(x if is_ready else _entered(x, metric, dtype), dtype)

    @classmethod
    def traced(cls, x: Any, metric: AbstractMetric) -> Self:
        dtype = jax.dtypes.canonicalize_dtype(float_dtype(x))
        if isinstance(x, np.ndarray):  # the barrier keeps the compiler from doing the work itself
            x = jax.lax.optimization_barrier(jnp.asarray(x, dtype))
        return cls(_entered(x, metric, dtype), dtype)

    def without_padding(self, weight: Float[Array, " rows"]) -> tuple[Self, Bool[Array, " rows"]]:
        """With a real row in place of each bad one that has no weight, and which those are."""

        def replace(shards: Shards, rows: tuple[Array, Array]) -> tuple[tuple[Array, Array], None]:
            x, weight = rows
            real = shards.take(
                x, locate_across(shards, jax.lax.stop_gradient(weight), jnp.zeros(1))
            )
            is_padding = (weight == 0) & ~jnp.isfinite(x).all(axis=1)
            return (jnp.where(is_padding[:, None], real, x), is_padding), None

        rows, is_padding = by_shard(replace, (self.rows, weight))[0]
        return dataclasses.replace(self, rows=rows), is_padding

    def take(self, index: Any) -> Array:
        return _take(self.rows, index)

    def select(self, index: Int[Any, " some"]) -> Self:
        return dataclasses.replace(self, rows=self.take(index))

    def with_zero_column(self) -> Self:
        return dataclasses.replace(self, rows=_with_zero_column(self.rows))

    def mean(self, weight: AnyArray | None) -> Any:
        return _widest(_mean(self.rows, weight))

    def scatter(self, centre: AnyArray) -> Any:
        return _widest(_scatter(self.rows, centre))

    def digest(self) -> Any:
        return to_host(_checksum(self.rows))

    def place(self, weight: AnyArray | None, site: Site) -> Whole:
        return Whole(Chunk(self.rows, _weights_like(self.rows, weight)), len(self.rows))

    def as_float64(self) -> AbstractReader:
        wide, platform = np.dtype(np.float64), platform_under(self.rows)
        if not has_native_float64(platform):
            return NumpyReader(to_host(self.rows), wide)
        with on_host(True, platform):
            return type(self)(_entered(self.rows, Euclidean(), wide), wide)


def _widest(result: Array) -> Any:
    return to_host(result).astype(float)


def platform_under(x: Array) -> str:
    return platform_of(next(iter(x.devices())))


_take = compiled(take_rows)


@compiled
def _entered(x: Array, metric: AbstractMetric, dtype: np.dtype) -> Float[Array, "rows d"]:
    return map_shards(lambda x: metric.enter(x).astype(dtype), x)


@compiled
def _with_zero_column(x: Array) -> Float[Array, "rows d+1"]:
    return map_shards(lambda x: jnp.pad(x, ((0, 0), (0, 1))), x)


def is_searchable(x: Float[Array, "rows d"]) -> Bool[Array, ""]:
    """Whether the rows' own precision holds their squared distances. False if one is NaN.

    Tiny differences between some rows change no fit, unless the rows differ in nothing else.
    """
    size, underflows = _inspect(x)
    is_lost = control.cond(
        underflows,
        lambda: is_all_tiny(x - take_rows(x, jnp.zeros(1, int))),
        lambda: jnp.array(False),
    )
    return (size < np.sqrt(jnp.finfo(x.dtype).max) / _HEADROOM) & ~is_lost


@compiled
def _inspect(x: Array) -> tuple[Array, Array]:
    probe = take_rows(x, jnp.arange(0, len(x), probe_step(x.shape)))
    return largest(x), differences_underflow(
        probe.astype(jax.dtypes.canonicalize_dtype(float_dtype(x)))
    )


@compiled
def _is_zero(x: Array) -> Bool[Array, " rows"]:
    return ~x.any(axis=1)


@compiled
def _weights_like(x: Array, weight: AnyArray | None) -> Float[Array, " rows"]:
    """The weights, dealt out as the rows are."""
    weight = jnp.ones(len(x)) if weight is None else weight
    return map_shards(lambda rows: rows[1].astype(x.dtype), (x, weight))


@compiled
def _mean(x: Array, weight: AnyArray | None) -> Float[Array, " d"]:
    share = 1 / len(x) if weight is None else weight[:, None] / len(x)
    rough = jnp.sum(share * x.astype(float), axis=0)
    return rough + jnp.sum(share * (x - rough), axis=0)


@compiled
def _scatter(x: Array, centre: Array) -> Float[Array, " rows"]:
    return jnp.sum((x - centre) ** 2, axis=1)


@compiled
def _checksum(x: Array) -> Array:
    def total(shards: Shards, x: Array) -> tuple[None, Array]:
        words = x.view(jnp.uint32)
        row = (shards.own * len(x) + jnp.arange(len(x))).astype(jnp.uint32)
        hashes = scramble(words ^ scramble(row + 1)[:, None])
        return None, shards.sum(hashes.sum(axis=0, dtype=jnp.uint32))

    return by_shard(total, x)[1]
