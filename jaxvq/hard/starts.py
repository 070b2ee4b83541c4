"""Where prototypes start."""

import numpy as np
from jaxtyping import ArrayLike, Float, PRNGKeyArray

from .._core import Source, check_count, host_generator, seed_rows
from ..graphs import Graph


def kmeans_plus_plus(
    x: Float[ArrayLike, "rows d"] | Source,
    n_codes: int,
    *,
    key: PRNGKeyArray,
    sample_weight: Float[ArrayLike, " rows"] | None = None,
) -> Float[np.ndarray, "codes d"]:
    """Rows spread over the data by greedy k-means++: distinct, as far as the data's rows are."""
    source = Source.of(x, sample_weight)
    index = seed_rows(source, check_count(n_codes, "n_codes"), host_generator(key))
    return source.filled(index).astype(source.dtype)


def principal_plane(
    x: Float[ArrayLike, "rows d"] | Source,
    lattice: Graph,
    sample_weight: Float[ArrayLike, " rows"] | None = None,
) -> Float[np.ndarray, "codes d"]:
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
    mean, axes = principal_axes(Source.of(x, sample_weight), places.shape[1])
    if axes.shape[1] == 1:  # with one feature, a second side would make prototypes coincide
        places[:, 0] += 0.1 * places[:, 1:].sum(axis=1) / len(places) ** 0.5
    return mean + places @ axes


def principal_axes(
    source: Source, count: int
) -> tuple[Float[np.ndarray, " d"], Float[np.ndarray, "count d"]]:
    """The mean, and the leading axes at the length of their standard deviation; 0 past the last."""
    mean = np.asarray((source.frame or source.standard_frame()).origin.value)
    index = np.arange(len(source))
    if len(source) > (enough := max(2048, 2**20 // source.n_features)):
        index = source.choose(np.random.default_rng(0), enough)
    weight = source.weights(index) if len(index) == len(source) else np.ones(len(index))
    rows = (source.filled(index) - mean) * np.sqrt(weight / weight.sum())[:, None]
    if len(rows) >= source.n_features:
        variances, vectors = np.linalg.eigh(rows.T @ rows)
        axes = (vectors * np.sqrt(np.maximum(variances, 0))).T[::-1][:count]
    else:
        axes = np.linalg.eigh(rows @ rows.T)[1].T[::-1][:count] @ rows
    # An eigenvector's sign is arbitrary; fixing it gives one map on every machine.
    axes = axes * np.sign(axes[np.arange(len(axes)), np.abs(axes).argmax(axis=1)])[:, None]
    return mean, np.pad(axes, ((0, count - len(axes)), (0, 0)))
