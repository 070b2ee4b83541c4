"""Description length: what it costs, in bits, to send the events and then the input given them."""

import itertools
import math
from collections.abc import Iterator

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float
from scipy.special import entr, gammaln

from .._core.data import as_matrix, check_choice, check_count
from .objectives import distortion

MAX_MULTISETS = 10**6


def description_length(
    x: Float[ArrayLike, "rows d"],
    p: Float[ArrayLike, "rows codes"],
    codebook: Float[ArrayLike, "codes d"],
    n_events: int,
    *,
    sigma: float | None = None,
    prior: str = "marginal",
    resolution: float = 1.0,
) -> float:
    r"""Bits per row: $(D / 4\sigma^2 + d \log(\sqrt{2\pi}\sigma / r)) / \log 2 + H$.

    The cost of x is differential, so the total is negative when sigma is far below r.

    Args:
        x, p, codebook, n_events: As for `distortion`.
        sigma: The width of the Gaussian round the reconstruction; by default the best one.
        prior: The code for the events, which sets H: "uniform", "marginal" (each event by the
            codes' usage) or "joint" (the whole sequence by its true probability).
        resolution: The step r to which each feature is sent.
    """
    check_choice(prior, "prior", ("uniform", "marginal", "joint"))
    if not (resolution > 0 and (sigma is None or sigma > 0)):
        raise ValueError(f"sigma and resolution must be positive, got {sigma} and {resolution}.")
    n_events = check_count(n_events, "n_events")
    total = float(sum(distortion(x, p, codebook, n_events)))
    p = np.asarray(p, np.float64)
    if prior == "joint":
        events = sum(count @ entr(each.mean(axis=0)) for count, each in _multisets(p, n_events))
    else:
        events = n_events * (np.log(p.shape[1]) if prior == "uniform" else entr(p.mean(0)).sum())
    return float(events) / math.log(2) + residual_bits(total, np.shape(x)[1], sigma, resolution)


def residual_bits(
    total: float, n_features: int, sigma: float | None = None, resolution: float = 1.0
) -> float:
    """The cost of x given its events, when D1 + D2 is `total`."""
    if sigma is None:
        if total <= 0:
            return -math.inf
        sigma = math.sqrt(total / (2 * n_features))
    width = math.sqrt(2 * math.pi) * sigma / resolution
    return (total / (4 * sigma**2) + n_features * math.log(width)) / math.log(2)


def entropy(p: Float[Array, "*batch codes"]) -> Float[Array, "*batch"]:
    """In bits, with a finite gradient where p is 0."""
    return -jnp.sum(p * jnp.log2(jnp.maximum(p, 1e-18)), axis=-1)


def best_decoder_distortion(
    x: Float[ArrayLike, "rows d"], p: Float[ArrayLike, "rows codes"], n_events: int
) -> float:
    """D_VQ when each sequence of events is decoded by E[x | sequence]. D1 + D2 is never lower."""
    rows, p = np.asarray(as_matrix(x), np.float64), np.asarray(as_matrix(p, "p"), np.float64)
    if len(rows) != len(p):
        raise ValueError(f"x has {len(rows)} rows, but p has {len(p)}.")
    rows = rows - rows.mean(axis=0)
    explained = 0.0
    for count, each in _multisets(p, check_count(n_events, "n_events")):
        mass = np.maximum(each.sum(axis=0), np.finfo(float).tiny)
        explained += count @ (np.sum((each.T @ rows) ** 2, axis=1) / mass)
    return float(2 * (np.sum(rows**2) - explained) / len(rows))


def _multisets(p: np.ndarray, n_events: int) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """In batches: how many sequences each multiset has, and Pr(one such sequence | x)."""
    n_codes = p.shape[1]
    if (total := math.comb(n_codes + n_events - 1, n_events)) > MAX_MULTISETS or n_events > 100:
        raise ValueError(
            f"{n_events} events among {n_codes} codes make {total:,} multisets; at most "
            f"{MAX_MULTISETS:,}, of at most 100 events, can be enumerated."
        )
    multisets = itertools.combinations_with_replacement(range(n_codes), n_events)
    while batch := list(itertools.islice(multisets, 2**21 // max(p.shape) + 1)):
        events = np.array(batch)
        repeats = np.zeros((len(events), n_codes))
        np.add.at(repeats, (np.arange(len(events))[:, None], events), 1)
        count = np.exp(gammaln(n_events + 1) - gammaln(repeats + 1).sum(axis=1))
        yield count, np.asarray(math.prod(p[:, column] for column in events.T))
