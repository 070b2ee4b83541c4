"""Sums over the halves of cells. They take codes in the user's units, and outside a trace give
NumPy's arrays."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jaxtyping import Float, Int

from .. import ops
from ..data import Dataset
from ..ops import AnyArray, Chunk, Halves, Shards, compiled
from .statistics import merge
from .sweeps import sweep

Codes = Float[AnyArray, "codes d"]


def survey_cells(
    dataset: Dataset, codebook: Codes, axes: Codes, scale: Any
) -> tuple[Halves, Float[AnyArray, " codes"]]:
    """The sums when the nearest code wins, and what each code's rows would lose by going to their
    second nearest. The rows' relative weights are multiplied by `scale`."""
    scale = ops.array_module(scale).asarray(scale, dataset.site.dtype)
    return _total(_survey, dataset, None, codebook, axes, scale)


def sum_labelled(
    dataset: Dataset, labels: Int[AnyArray, " rows"], codebook: Codes, axes: Codes
) -> Halves:
    """The sums when each row goes with its label, in the rows' relative weights."""
    return _total(ops.sum_halves, dataset, labels, codebook, axes)


def _survey(chunk: Chunk, _: None, codebook: Codes, axes: Codes, scale: Any) -> tuple[Halves, Any]:
    (index, squared), _ = ops.search_chunk(chunk, codebook, min(2, len(codebook)), None)
    code, weight = index[:, 0], scale * chunk.weight
    margin = squared[:, -1] - squared[:, 0]
    loss = weight * ops.array_module(margin).where(margin > 0, margin, 0)
    halves = ops.sum_halves(chunk._replace(weight=weight), code, codebook, axes)
    return halves, ops.sum_by_code(loss, code, len(codebook))


def _total(
    summarise: Callable, dataset: Dataset, labels: Any, codebook: Codes, axes: Codes, *rest: Any
) -> Any:
    placement = dataset.placement
    given = dataset.site.enter(codebook), axes.astype(dataset.site.dtype, copy=False), *rest

    def own_labels(number: int, chunk: Chunk) -> Any:
        if labels is None or dataset.in_jax:
            return labels
        own = labels[number * placement.chunk_rows :][: len(chunk.x)]
        return np.pad(own, (0, len(chunk.x) - len(own))) if len(own) < len(chunk.x) else own

    def on_devices(number: int, chunk: Chunk) -> Any:
        return _sum_shards(summarise, (chunk, own_labels(number, chunk)), *given)

    if placement.is_direct:
        chunks = placement.direct_chunks(keep=labels is not None)
        parts = (summarise(chunk, own_labels(number, chunk), *given) for number, chunk in chunks)
        with dataset.computing():
            total = functools.reduce(merge, parts)
    else:
        total = ops.to_host(sweep(dataset, on_devices))
    return jax.tree.map(lambda a: a.astype(dataset.dtype, copy=False), total)


@compiled
def _sum_shards(summarise: Callable, rows: tuple[Chunk, Any], *given: Any) -> Any:
    def on_device(shards: Shards, rows: tuple[Chunk, Any], *given: Any) -> Any:
        return None, shards.sum(summarise(rows[0].share(shards), rows[1], *given))

    return ops.by_shard(on_device, rows, *given)[1]
