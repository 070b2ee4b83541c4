"""k-means with bounded sizes: prices bring the sizes near the bounds, and trades finish the work.

A trade is the best set of moves that keeps to the bounds, so once they hold, the inertia falls.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import ArrayLike, Float, Int

from .._core.data import Dataset, blocks
from .._core.fit import Report, nearest_codes, repeat, sum_labelled
from .._core.ops import (
    AnyArray,
    Shards,
    array_module,
    by_shard,
    control,
    invalidated,
    map_shards,
    table_rows,
)
from .prices import Codes, PerCode, cell_means, learn_prices, with_prices
from .size_bounds import Offers, SizeBounds

_PRICED_PASSES = 40
_AT_REST, _LAST_ROUNDS = 3e-4, 3  # so many trades that gain under this share of the error end a fit
_FINEST = 1e5  # prices so many times a row's error leave float32 too few digits for it


class Bounded(NamedTuple):
    codebook: Codes
    labels: Int[AnyArray, " rows"]
    inertia: Any
    energies: Float[AnyArray, " passes"]
    converged: Any


class _State(NamedTuple):
    codes: Codes
    prices: PerCode
    labels: Int[AnyArray, " rows"]
    errors: Float[AnyArray, " few"]  # of the last rounds, earliest first


def fit_bounded(
    start: Float[ArrayLike, "codes d"],
    dataset: Dataset,
    bounds: SizeBounds,
    max_iter: int,
    tol: Any,
    progress: Callable[[int, float], None] | None,
) -> Bounded:
    """Labels that keep to the bounds exactly, and their means."""
    start, dtype = dataset.checked_codes(start, "start"), dataset.dtype
    if not dataset.is_traced:
        typical = np.median(nearest_codes(dataset, start)[1])
        dataset = dataset.as_float64() if dataset.moments[1].max() > _FINEST * typical else dataset
    rows, start, xp = (
        dataset.with_zero_column(),
        start.astype(dataset.dtype),
        jnp if dataset.is_traced else np,
    )
    spent = min(_PRICED_PASSES, max_iter // 2)

    def watch(first: int, done: int, total: np.ndarray) -> None:
        if progress is not None:
            progress(first + done, float(total[0, 0]) / len(rows))

    def trade(now: _State, *_: Any) -> tuple[_State, Report]:
        labels, prices = _traded(_offers(now, dataset, rows), now, bounds, dataset)
        cells = sum_labelled(dataset, labels, now.codes, 0 * now.codes)
        codes = cell_means(now.codes, cells.mass[0], cells.offset[0], dataset.metric)
        error = cells.error.sum(dtype=float)
        # A round may gain nothing, and yet find the prices at which the next gains much.
        is_slow = error >= (1 - _AT_REST) * now.errors[0]
        is_free = ~(prices.any() | now.prices.any())
        is_still = (xp.sum((codes - now.codes) ** 2) <= tol) | (error >= now.errors[0])
        after = _State(codes, prices, labels, xp.append(now.errors[1:], error))
        return after, Report(error[None, None] / 2, xp.where(is_free, is_still, is_slow))

    with dataset.computing():
        codes, prices, before = learn_prices(
            start, rows, bounds, spent, functools.partial(watch, 0)
        )
        labels = nearest_codes(rows, with_prices(codes, prices))[0][:, 0]
        last, figures, converged = repeat(
            trade,
            _State(codes, prices, labels, xp.full(_LAST_ROUNDS, np.inf)),
            dataset,
            max_iter - len(before),
            name="bounded trades",
            identity=lambda: (bounds, tol),
            may_converge=True,
            is_direct=True,
            watch=functools.partial(watch, len(before)),
        )
        codes = last.codes.astype(dtype)
        inertia = sum_labelled(dataset, last.labels, codes, 0 * codes).error.sum(dtype=float)
    energies = xp.concatenate([before, figures])[:, 0]
    found = Bounded(codes, last.labels, inertia * dataset.mean_weight, energies, converged)
    return invalidated(found, unless=(last.labels >= 0).any()) if dataset.is_traced else found


def _offers(now: _State, dataset: Dataset, rows: Dataset) -> Offers:
    """Each row offers to go to the best other code at these prices."""
    xp, surcharge = array_module(now), now.prices - now.prices.min()
    index, cost = nearest_codes(rows, with_prices(now.codes, now.prices), min(2, len(now.codes)))
    is_best, is_second = now.labels == index[:, 0], now.labels == index[:, -1]
    if dataset.is_traced:
        own = map_shards(_own_cost, (dataset.reader.rows, now.labels), now.codes, surcharge)
    else:
        own, strays = np.zeros_like(cost[:, 0]), np.flatnonzero(~is_best & ~is_second)
        for some in (strays[b] for b in blocks(len(strays), table_rows(2**20, rows.n_features))):
            own[some] = _own_cost(
                (np.asarray(dataset.take(some)), now.labels[some]), now.codes, surcharge
            )
    margin = xp.where(is_second, cost[:, -1], own) - cost[:, 0]
    return Offers(
        now.labels if dataset.padding is None else jnp.where(dataset.padding, -1, now.labels),
        xp.where(is_best, index[:, -1], index[:, 0]),
        xp.where(is_best, cost[:, -1] - cost[:, 0], -margin),
        dataset.weights(),
    )


def _own_cost(rows: tuple, codes: Codes, surcharge: PerCode) -> Float[AnyArray, " rows"]:
    x, labels = rows
    return ((x - codes[labels]) ** 2).sum(axis=1) + surcharge[labels]


def _traded(offers: Offers, now: _State, bounds: SizeBounds, dataset: Dataset) -> tuple[Any, Any]:
    """It is a small linear programme, which even under a trace is left to the host."""
    if not dataset.is_traced:
        return bounds.trade(offers, now.prices, now.codes)

    def on_host(offers: Offers, prices: PerCode, codes: Codes) -> tuple[np.ndarray, np.ndarray]:
        labels, after = bounds.trade(offers, prices, codes)
        return labels, after.astype(np.float32)  # this thread may lack the caller's float64

    def on_device(shards: Shards, offers: Offers, prices: PerCode, codes: Codes) -> tuple:
        every = Offers(*(shards.stack(jnp.asarray(a)).ravel() for a in offers))
        given = jax.lax.stop_gradient((every, prices, codes))
        like = (
            jax.ShapeDtypeStruct(every.code.shape, np.int32),
            jax.ShapeDtypeStruct(prices.shape, np.float32),
        )
        found = jax.pure_callback(on_host, like, *given, vmap_method="sequential")
        labels, after = control.varying_like(found, jnp.asarray(offers.code))
        return labels.reshape(shards.size, -1)[shards.own], after.astype(prices.dtype)

    return by_shard(on_device, offers, now.prices, now.codes)
