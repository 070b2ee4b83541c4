"""k-means as one function: a start, Lloyd's passes, and each row's code."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import ArrayLike, Bool, Float, Int, PRNGKeyArray

from .._core.data import Dataset, check_count
from .._core.fit import ROWS_A_CODE, check_no_progress, journal, kmeans_start, nearest_codes, seeds
from .._core.ops import AnyArray, Draws, array_module, compiled, detached, to_host, to_jax
from .batch import train_batch
from .bounded import fit_bounded
from .derivative import as_means
from .rule import setting
from .size_bounds import SizeBounds
from .winner_takes_all import KMeansRule

_MOMENTUM = 0.8
_START_PASSES, _FEW_CODES = (4, 5), 32  # the first serves for few codes
_ROWS_A_CODE, _SAMPLE_ELEMENTS = 512, 2**27
_LEAST_WORK = 2**19  # rows x codes x features, below which a pass is mostly bookkeeping
_MOST_UNWATCHED_WORK = 2**42  # and above which it outlasts any wait, and Ctrl-C matters more


class KMeansResult(NamedTuple):
    """What `kmeans` finds.

    Attributes:
        codebook: The centres.
        labels: Each row's nearest centre, or with bounded sizes the one that it is given.
        inertia: The rows' weighted sum of squared distances to those centres.
        n_iter: The passes made.
        converged: Whether the centres came to rest within `max_iter` passes.
    """

    codebook: Float[AnyArray, "codes d"]
    labels: Int[AnyArray, " rows"]
    inertia: Float[Any, ""]
    n_iter: Int[Any, ""]
    converged: Bool[Any, ""]


def kmeans(
    x: Float[ArrayLike, "rows d"] | Dataset,
    n_codes: int,
    *,
    key: PRNGKeyArray | None = None,
    max_iter: int = 100,
    tol: float = 0.0,
    start: Float[ArrayLike, "codes d"] | None = None,
    size_min: int | None = None,
    size_max: int | None = None,
    metric: str = "euclidean",
    sample_weight: Float[ArrayLike, " rows"] | None = None,
    progress: Callable[[int, float], None] | None = None,
) -> KMeansResult:
    """k-means: a few passes of running means over small batches, and then Lloyd's to rest.

    The first passes follow Bessa and others, "e-means". They start from k-means++ seeds and random
    rows, and move the centres that are little missed to split busy cells. A tiny problem starts
    from k-means++ alone.

    It works under `jit`, `vmap`, `scan` and `shard_map`, and on sharded rows. The results are JAX
    arrays if `x` is one or the call is traced, and NumPy's otherwise. The centres and the inertia
    of a fit that has converged have their true gradients, by the rows and by the weights.

    Args:
        x: The rows.
        n_codes: The number of centres.
        key: Seeds the start.
        max_iter: The most passes over the rows. At most half go to the start.
        tol: Stop when the centres' squared moves add up to this share of the features' mean
            variance. With 0 it goes on until none moves.
        start: Centres to start from, which go straight to Lloyd's passes.
        size_min, size_max: The fewest and the most rows in a cell, whatever their weights. Under a
            trace they are static, and the last moves of rows are chosen by a callback to the host.
        metric: "euclidean", or "cosine", which scales rows and centres to unit length.
        sample_weight: One weight per row. Under a trace, a row of weight 0 may hold NaN: it is
            then padding, which counts for nothing and gets the label -1.
        progress: Called after each pass with the passes done and half the mean squared distance.
    """
    given = Dataset.of(x, sample_weight, metric, other_inputs=(key, start, tol))
    dataset = given.detached()
    start, tol = detached((start, tol))
    n_codes, max_iter = check_count(n_codes, "n_codes"), check_count(max_iter, "max_iter")
    check_no_progress(progress, dataset)
    bounds, spent = (
        SizeBounds.checked(size_min, size_max, len(dataset), n_codes, dataset.padding is not None),
        0,
    )
    if bounds is not None and dataset.gaps is not None:
        raise ValueError("size_min and size_max need rows without gaps. Fill them in first.")
    if start is not None and np.shape(start) != (expected := (n_codes, dataset.n_features)):
        raise ValueError(f"Expected start of shape {expected}, got {np.shape(start)}.")
    if start is None and key is None:
        raise ValueError("kmeans needs a key for its random start, or a start of your own.")
    needs_host = progress is not None or bounds is not None or journal.ACTIVE.get() is not None
    is_brief = len(dataset) * dataset.n_features * n_codes <= _MOST_UNWATCHED_WORK
    if is_brief and not needs_host:
        if (fit := _in_one_program(dataset, n_codes, key, max_iter, tol, start)) is not None:
            return fit
    if start is None:
        assert key is not None
        start, spent = _start(dataset, n_codes, Draws.of(key), bounds, max_iter // 2, progress)
    max_iter, tol = max_iter - spent, absolute_tol(tol, dataset)
    report = progress and (lambda done, energy: progress(spent + done, energy))
    if bounds is None:
        codebook, energies, converged = train_batch(
            KMeansRule(),
            start,
            dataset,
            max_iter=max_iter,
            tol=tol,
            momentum=_MOMENTUM if spent else 0,
            progress=report,
        )
        labels, inertia = assign(dataset, codebook, keep_in_jax=True)
    else:
        found = fit_bounded(start, dataset, bounds, max_iter, tol, report)
        codebook, labels, inertia, energies, converged = found
    xp = array_module(energies)
    n_iter = spent + xp.sum(~xp.isnan(energies), dtype=np.int32)
    if dataset.padding is not None:
        labels = jnp.where(dataset.padding, -1, labels)
    if dataset.is_traced:
        codebook, inertia = as_means(
            given.metric, (codebook, inertia), labels, given.reader.rows, given.weight
        )
        return dataset.flag_bad_input(
            KMeansResult(codebook, labels, inertia, n_iter, converged), start
        )
    if dataset.in_jax:
        codebook = dataset.placement.replicate(to_jax(codebook))
        labels = to_jax(labels) if isinstance(labels, np.ndarray) else labels
    return KMeansResult(codebook, labels, float(inertia), int(n_iter), converged)


def _in_one_program(
    dataset: Dataset, n_codes: int, key: Any, max_iter: int, tol: float, start: Any
) -> KMeansResult | None:
    """The traced form, so that an accelerator never waits for Python. None if it cannot serve."""
    if (placed := dataset.as_one_array()) is None:
        return None
    if start is not None:
        key, start = None, dataset.checked_codes(start, "start")
    with dataset.computing():
        given = dataset.placement.replicate(
            (setting(tol, "tol"), dataset.relative_weight, key, start)
        )
        fit = _traced_fit(placed.reader.rows, dataset.metric.name, n_codes, max_iter, *given)
    codebook, labels, inertia, n_iter, converged = fit if dataset.in_jax else to_host(fit)
    if n_iter < 0:  # the host knows what to do with such input, or what to say of it
        return None
    inertia = float(inertia) * float(dataset.mean_weight)
    return KMeansResult(codebook, labels, inertia, int(n_iter), bool(converged))


@compiled
def _traced_fit(
    x: Any,
    metric: str,
    n_codes: int,
    max_iter: int,
    tol: Any,
    weight: AnyArray | None,
    key: Any,
    start: Any,
) -> KMeansResult:
    settings = {"max_iter": max_iter, "tol": tol, "metric": metric}
    return kmeans(x, n_codes, key=key, start=start, sample_weight=weight, **settings)


def _start(
    dataset: Dataset,
    n_codes: int,
    draws: Draws,
    bounds: SizeBounds | None,
    most_passes: int,
    progress: Callable | None,
) -> tuple[Float[AnyArray, "codes d"], int]:
    """The centres, and the passes that were spent on them."""
    size = n_codes * dataset.n_features
    # Seeds see a gap as the column's mean, and so are often misplaced.
    is_tiny = len(dataset) * size < _LEAST_WORK and dataset.gaps is None and bounds is None
    if is_tiny or not most_passes:
        return seeds(dataset, n_codes, draws), 0
    outline = np.broadcast_to(0.0, (n_codes, dataset.n_features))
    if (
        not dataset.is_traced
        and (saved := journal.inherited("hard.train_batch", outline)) is not None
    ):
        return dataset.site.leave(saved), 0
    rows_a_code = int(np.clip(_SAMPLE_ELEMENTS // size, ROWS_A_CODE, _ROWS_A_CODE))
    n_rows = len(dataset) if dataset.padding is None else jnp.sum(~dataset.padding)
    shares = bounds and (bounds.least / n_rows, bounds.most / n_rows)
    most_passes = min(most_passes, _START_PASSES[n_codes > _FEW_CODES])
    codes, _, passes = kmeans_start(
        dataset, n_codes, draws, rows_a_code, most_passes, shares, progress
    )
    return codes, passes


def absolute_tol(tol: float, dataset: Dataset) -> Any:
    """A share of the features' mean variance, in the squared units of the rows."""
    share = setting(tol, "tol")
    if isinstance(share, np.ndarray) and not share:
        return share  # which spares the rows a pass
    return share * dataset.spread**2 / dataset.n_features


def assign(
    dataset: Dataset, codebook: AnyArray, keep_in_jax: bool = False
) -> tuple[Int[Any, " rows"], Any]:
    """Each row's nearest code, and the inertia."""
    with dataset.computing():
        found = nearest_codes(dataset, codebook, keep_in_jax=keep_in_jax)
        in_jax = array_module(found) is jnp
        labels, inertia = (_add_up_in_jax if in_jax else _add_up)(*found, dataset.relative_weight)
        if dataset.is_traced:
            return labels, inertia * dataset.mean_weight
        return labels, float(inertia) * float(dataset.mean_weight)


def _add_up(index: AnyArray, squared: AnyArray, weight: AnyArray | None) -> tuple[Any, Any]:
    xp, squared = array_module(squared), squared[:, 0]
    # A row without any value has no distance, and no weight.
    weighted = squared if weight is None else xp.where(weight > 0, squared * weight, 0)
    return index[:, 0], weighted.sum(dtype=float)


_add_up_in_jax = compiled(_add_up)
