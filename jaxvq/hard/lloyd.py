"""k-means as one function: a start, Lloyd's passes, and each row's code."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import ArrayLike, Bool, Float, Int, PRNGKeyArray

from .._core.data import Dataset, check_count
from .._core.fit import nearest_codes
from .._core.ops import AnyArray, array_module, compiled, to_jax
from .batch import train_batch
from .rule import setting
from .starts import kmeans_plus_plus
from .winner_takes_all import KMeansRule


class KMeansResult(NamedTuple):
    """What `kmeans` finds.

    Attributes:
        codebook: The centres.
        labels: Each row's nearest centre.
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
    metric: str = "euclidean",
    sample_weight: Float[ArrayLike, " rows"] | None = None,
    progress: Callable[[int, float], None] | None = None,
) -> KMeansResult:
    """Lloyd's algorithm from a k-means++ start. A centre with no row moves to the worst-served one.

    It works under `jit`, `vmap`, `scan` and `shard_map`, and on sharded rows. The results are JAX
    arrays if `x` is one or the call is traced, and NumPy's otherwise.

    Args:
        x: The rows.
        n_codes: The number of centres.
        key: Seeds the start.
        max_iter: The most passes over the rows.
        tol: Stop when the centres' squared moves add up to this share of the features' mean
            variance. With 0 it goes on until none moves.
        start: Centres to start from, in place of k-means++.
        metric: "euclidean", or "cosine", which scales rows and centres to unit length.
        sample_weight: One weight per row.
        progress: Called after each pass with the passes done and half the mean squared distance.
    """
    dataset = Dataset.of(x, sample_weight, metric, beside=(key, start, tol))
    if start is None:
        if key is None:
            raise ValueError("kmeans needs a key for its k-means++ start, or a start of your own.")
        start = kmeans_plus_plus(dataset, n_codes, key=key)
    elif np.shape(start) != (expected := (check_count(n_codes, "n_codes"), dataset.n_features)):
        raise ValueError(f"Expected start of shape {expected}, got {np.shape(start)}.")
    codebook, energies, converged = train_batch(
        KMeansRule(),
        start,
        dataset,
        max_iter=max_iter,
        tol=absolute_tol(tol, dataset),
        progress=progress,
    )
    labels, inertia = assign(dataset, codebook, keep_in_jax=True)
    xp = array_module(energies)
    n_iter = xp.sum(~xp.isnan(energies), dtype=np.int32)
    if dataset.is_traced:
        return dataset.vouched(KMeansResult(codebook, labels, inertia, n_iter, converged), start)
    if dataset.in_jax:
        codebook = dataset.placement.replicate(to_jax(codebook))
    return KMeansResult(codebook, labels, inertia, int(n_iter), converged)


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
