"""The search's winners against brute force in float64, directly and under a user's `jit`."""

from collections.abc import Iterator

import jax
import numpy as np
from scipy.spatial.distance import cdist

import jaxvq

from .accuracy import awkward_data, error_row
from .harness import Row


def rows(features: tuple[int, ...], small: bool) -> Iterator[Row]:
    """No tile divides these sizes. Data of one shape shares its two programs."""
    traced = jax.jit(lambda x, codes: jaxvq.nearest(x, codes)[0])
    for d in features:
        n_rows, n_codes = (1501, 70) if small else (40_001, 651 if d <= 128 else 267)
        for name, x, codes in _cases(n_rows, d, n_codes):
            truth = _winners(x, codes)
            direct = np.sum(jaxvq.nearest(x, codes)[0] != truth)
            narrow = np.float32(x), np.float32(codes)  # as `jit` would pass them in
            truth = _winners(*narrow) if x.dtype == np.float64 else truth
            jitted = np.sum(np.asarray(traced(*narrow)) != truth)
            row = error_row(f"wrong winners, {name} {n_rows, d, n_codes}", direct + jitted, 0)
            yield row._replace(quality=f"{direct} directly, {jitted} under jit")


def _cases(n_rows: int, d: int, n_codes: int) -> Iterator[tuple[str, np.ndarray, np.ndarray]]:
    rng = np.random.default_rng(d)
    noise = rng.standard_normal((n_rows, d), np.float32)
    data = {name: x for name, x in awkward_data(n_rows).items() if x.shape[1] == d}
    if all(x.dtype != np.float64 for x in data.values()):  # float32 would need a third program
        data["ties"] = np.float32(rng.integers(-2, 3, noise.shape))
        data["heavy tails"] = np.exp(4 * noise) if d <= 16 else noise * np.exp(noise[:, :1])
        # Every row is a close call, so they overflow the first group. Twelve near copies of a
        # code are also more candidates than the second tier takes.
        for copies in 2, 12:
            codes = noise[np.arange(n_codes) % (n_codes // copies)]
            codes += np.spacing(codes) * np.float32(rng.integers(-1, 2, codes.shape))
            yield f"{copies} near copies of each code", noise, codes
    for name, x in data.items():
        yield name, x, x[:n_codes]


def _winners(x: np.ndarray, codes: np.ndarray) -> np.ndarray:
    return cdist(x, codes, "sqeuclidean").argmin(axis=1)
