"""Where prototypes start."""

import jax
import numpy as np
from jaxtyping import ArrayLike, Float, PRNGKeyArray

from .._core.data import Dataset, agreed_start, check_count, choose_rows
from .._core.fit import seeds
from .._core.ops import AnyArray, Draws, array_module, compiled
from ..graphs import Graph

_BOW = 0.1  # of the second axis


def kmeans_plus_plus(
    x: Float[ArrayLike, "rows d"] | Dataset,
    n_codes: int,
    *,
    key: PRNGKeyArray,
    metric: str = "euclidean",
    sample_weight: Float[ArrayLike, " rows"] | None = None,
) -> Float[AnyArray, "codes d"]:
    """Rows spread over the data by greedy k-means++: distinct, as far as the data's rows are."""
    dataset = Dataset.of(x, sample_weight, metric, other_inputs=key)
    return dataset.flag_bad_input(seeds(dataset, check_count(n_codes, "n_codes"), Draws.of(key)))


def principal_plane(
    x: Float[ArrayLike, "rows d"] | Dataset,
    lattice: Graph,
    sample_weight: Float[ArrayLike, " rows"] | None = None,
) -> Float[AnyArray, "codes d"]:
    """The lattice laid flat on the leading principal axes, with the data's mean and spread.

    Its longest side follows the first axis. A side that wraps round is bent into a circle.
    """
    if lattice.positions is None:
        raise ValueError("Only a lattice can be laid on the principal axes.")
    sides = np.argsort(-lattice.positions.std(axis=0), kind="stable")
    places = lattice.positions[:, sides]
    if lattice.periods is not None:
        periods = np.array(lattice.periods)[sides]
        angles = (2 * np.pi * places / periods + 0.3)[:, places.std(axis=0) > 0]  # no two coincide
        places = np.hstack([np.cos(angles), np.sin(angles), np.zeros((len(places), 1))])
    extent = places.std(axis=0)
    places = (places - places.mean(axis=0)) / np.where(extent > 0, extent, 1)
    # A line is bowed a little, or on symmetric data it would never leave its axis.
    places[:, extent == 0] = _BOW * (places[:, :1] ** 2 - 1) * extent.any()
    mean, axes = principal_axes(Dataset.of(x, sample_weight), places.shape[1])
    if axes.shape[1] == 1:  # with one feature, a second side would make prototypes coincide
        places[:, 0] += 0.1 * places[:, 1:].sum(axis=1) / len(places) ** 0.5
    return sum((side[:, None] * axis for side, axis in zip(places.T, axes, strict=True)), mean)


def principal_axes(
    x: Float[ArrayLike, "rows d"] | Dataset, count: int
) -> tuple[Float[AnyArray, " d"], Float[AnyArray, "count d"]]:
    """The mean, and the leading axes at the length of their standard deviation; 0 past the last."""
    dataset = Dataset.of(x)
    mean, d = dataset.frame.origin.value, dataset.n_features

    def compute() -> AnyArray:
        index, weight = np.arange(len(dataset)), dataset.weights()
        if len(dataset) > (enough := max(min(2048, 2**23 // d), 2**20 // d)):
            index = choose_rows(dataset, Draws(*np.zeros((2, 1), np.uint32)), enough)
            weight = np.ones(enough)
        find = _axes_in_jax if dataset.in_jax else _axes
        return find(dataset.take(index), mean, weight, count)

    return mean, agreed_start(dataset, compute, (count, d), mean.dtype)


def _axes(rows: AnyArray, mean: AnyArray, weight: AnyArray, count: int) -> AnyArray:
    xp = array_module(rows)
    rows = (rows - mean) * xp.sqrt(weight / weight.sum())[:, None]
    with jax.default_matmul_precision("highest"):
        if len(rows) >= rows.shape[1]:
            variances, vectors = xp.linalg.eigh(rows.T @ rows)
            axes = (vectors * xp.sqrt(xp.maximum(variances, 0))).T[::-1][:count]
        else:
            axes = xp.linalg.eigh(rows @ rows.T)[1].T[::-1][:count] @ rows
    # An eigenvector's sign is arbitrary; fixing it gives one map on every machine.
    axes = axes * xp.sign(axes[xp.arange(len(axes)), xp.abs(axes).argmax(axis=1)])[:, None]
    return xp.pad(axes, ((0, count - len(axes)), (0, 0)))


_axes_in_jax = compiled(_axes)
