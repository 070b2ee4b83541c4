"""How well a codebook, or a map, serves some rows. None builds the table of rows by codes."""

import numpy as np
from jaxtyping import ArrayLike, Float
from scipy.special import entr

from ._core.data import Dataset, as_matrix, check_untraced
from ._core.fit import nearest_codes
from .graphs import Graph

__all__ = ["code_usage", "hits", "perplexity", "quantization_error", "topographic_error", "umatrix"]


def quantization_error(
    x: Float[ArrayLike, "rows d"] | Dataset,
    codebook: Float[ArrayLike, "codes d"],
    sample_weight: Float[ArrayLike, " rows"] | None = None,
) -> float:
    """The mean distance (not squared) from a row to its nearest code."""
    dataset, codes = _checked(x, codebook, sample_weight)
    squared = nearest_codes(dataset, codes)[1][:, 0]
    distances = np.sqrt(np.nan_to_num(squared), dtype=np.float64)  # an empty row weighs nothing
    return _mean(distances, dataset)


def topographic_error(
    x: Float[ArrayLike, "rows d"] | Dataset,
    codebook: Float[ArrayLike, "codes d"],
    graph: Graph,
    sample_weight: Float[ArrayLike, " rows"] | None = None,
) -> float:
    """The share of rows whose two nearest codes no edge joins. Diagonals are not edges."""
    dataset, codes = _checked(x, codebook, sample_weight)
    if len(_on_graph(codes, graph)) == 1:
        return 0.0
    first, second = nearest_codes(dataset, codes, k=2)[0].T
    return _mean(graph.adjacency[first, second] == 0, dataset)


def umatrix(codebook: Float[ArrayLike, "codes d"], graph: Graph) -> Float[np.ndarray, " codes"]:
    """Each code's mean distance to the neighbours that it has; 0 if it has none."""
    codes, ends = _on_graph(codebook, graph).astype(np.float64), graph.edges.ravel()
    lengths = np.linalg.norm(codes[graph.edges[:, 0]] - codes[graph.edges[:, 1]], axis=1)
    total = np.bincount(ends, np.repeat(lengths, 2), len(codes))
    return total / np.maximum(np.bincount(ends, minlength=len(codes)), 1)


def hits(
    x: Float[ArrayLike, "rows d"] | Dataset,
    codebook: Float[ArrayLike, "codes d"],
    sample_weight: Float[ArrayLike, " rows"] | None = None,
) -> np.ndarray:
    """The number of rows that each code wins, or with weights their total weight."""
    dataset, codes = _checked(x, codebook, sample_weight)
    return dataset.tally(nearest_codes(dataset, codes)[0][:, 0], len(codes))


def code_usage(counts: Float[ArrayLike, " codes"]) -> float:
    """The share of codes that are used at all, from their `hits`."""
    return float(np.mean(_shares(counts) > 0))


def perplexity(counts: Float[ArrayLike, " codes"]) -> float:
    """The number of equally used codes that would have the same entropy as these `hits`."""
    return float(np.exp(entr(_shares(counts)).sum()))


def _checked(
    x: ArrayLike | Dataset, codebook: ArrayLike, sample_weight: ArrayLike | None
) -> tuple[Dataset, np.ndarray]:
    check_untraced("A measure of jaxvq.metrics", "jaxvq.nearest", x, codebook, sample_weight)
    dataset = Dataset.of(x, sample_weight)
    return dataset, np.asarray(dataset.checked_codes(codebook, "codebook"))


def _mean(values: np.ndarray, dataset: Dataset) -> float:
    if dataset.weight is not None and not dataset.weight.any():
        raise ValueError("No row has both a value and a weight, so there is no mean.")
    return float(np.average(values, weights=dataset.weight))


def _shares(counts: ArrayLike) -> np.ndarray:
    counts = np.asarray(counts, np.float64).ravel()
    if not (np.isfinite(counts).all() and (counts >= 0).all() and counts.any()):
        raise ValueError("Expected one count per code: finite, not negative and not all zero.")
    return counts / counts.sum()


def _on_graph(codebook: ArrayLike, graph: Graph) -> np.ndarray:
    codes = np.asarray(as_matrix(codebook, "codebook"))
    if len(codes) != len(graph):
        raise ValueError(f"The graph has {len(graph)} nodes, but there are {len(codes)} codes.")
    return codes
