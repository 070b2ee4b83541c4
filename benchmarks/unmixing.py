"""`StochasticVQ(k, "auto", "exact")` beside archetypal analysis (`spams-bin`) and NMF.

The `HELD_OUT` kinds of mixture played no part in choosing the rule for n. The `SEEN` kinds did, and
so did the Samson scene, which the path of Samson.mat adds. With the word "speed", this times the
shares of given sources instead.
"""

import functools
import itertools
import sys
import warnings
from collections.abc import Iterator

import numpy as np
import scipy.io
import spams
from jaxtyping import Float
from scipy.optimize import linear_sum_assignment
from sklearn.datasets import load_digits, load_sample_image
from sklearn.decomposition import NMF

import jaxvq

from .harness import first_call, markdown, race, speed_row, table

ROWS = 2000
Rows = Float[np.ndarray, "rows d"]
Shares = Float[np.ndarray, "rows codes"]


def spectra(shares: Shares, level: float, rng: np.random.Generator) -> Rows:
    """Five peaks each, under white noise."""
    place, width, height = rng.uniform([0, 2, 0.2], [100, 10, 1], (shares.shape[1], 5, 1, 3)).T
    peaks = height * np.exp(-(((np.arange(100)[:, None, None] - place) / width) ** 2))
    x = shares @ (0.3 + peaks.sum(axis=1).T)
    return x + 0.02 * level * rng.normal(size=x.shape)


def topics(shares: Shares, level: float, rng: np.random.Generator) -> Rows:
    """The frequencies of 200 words in each document."""
    length = int(2000 / level**2)
    return rng.multinomial(length, shares @ rng.dirichlet([0.2] * 200, shares.shape[1])) / length


def cells(shares: Shares, level: float, rng: np.random.Generator) -> Rows:
    """The levels of 150 genes, with noise in proportion."""
    x = shares @ rng.lognormal(0, 0.8, (shares.shape[1], 150))
    return x * rng.lognormal(0, 0.08 * level, x.shape)


def digits(shares: Shares, level: float, rng: np.random.Generator) -> Rows:
    """Mean digits. In each row, each source strays towards a real image of its digit."""
    images, labels = load_digits(return_X_y=True)
    x = np.zeros((len(shares), 64))
    for digit, share in enumerate(shares.T):
        mean = (own := images[labels == digit]).mean(axis=0)
        x += share[:, None] * (mean + 0.15 * level * (rng.choice(own, len(x)) - mean))
    return x


def alleles(shares: Shares, level: float, rng: np.random.Generator) -> Rows:
    """The frequencies of 300 alleles in a sample from mixed populations."""
    reads = int(90 / level**2)
    return rng.binomial(reads, shares @ rng.beta(0.7, 0.7, (shares.shape[1], 300))) / reads


def photons(shares: Shares, level: float, rng: np.random.Generator) -> Rows:
    """Counts from dyes that each glow in 16 bands, and fade at their own rate over 8 times."""
    k, light = shares.shape[1], 1000 / level**2
    glow, rate = rng.gamma(1, 1, (k, 16, 1)), rng.uniform(0.1, 1, (k, 1, 1))
    dyes = (glow * np.exp(-rate * np.arange(8))).reshape(k, -1)
    return rng.poisson(light * shares @ dyes) / light


def patches(shares: Shares, level: float, rng: np.random.Generator) -> Rows:
    """Patches of a photograph laid over each other, under noise with heavy tails."""
    image = load_sample_image("china.jpg")[::4, ::4] / 255
    corners = rng.integers([40, 0], [98, 152], (shares.shape[1], 2))
    x = shares @ np.array([image[i : i + 8, j : j + 8].ravel() for i, j in corners])
    return x + 0.015 * level * rng.standard_t(4, x.shape)


def traces(shares: Shares, level: float, rng: np.random.Generator) -> Rows:
    """Waves on a baseline that wanders, and with a gain that differs from row to row."""
    pitch, phase = rng.uniform([0.1, 0], [1, 6], (shares.shape[1], 1, 2)).transpose(2, 0, 1)
    x = shares @ (2 + np.sin(pitch * np.arange(80) + phase))
    wander = 0.005 * level * rng.normal(size=x.shape).cumsum(axis=1)
    return x * rng.normal(1, 0.005 * level, (len(x), 1)) + wander


HELD_OUT = (alleles, 5), (photons, 4), (patches, 7), (traces, 3)
SEEN = (spectra, 4), (topics, 6), (cells, 8), (digits, 3)


def mixtures(kinds: tuple = HELD_OUT + SEEN) -> Iterator[tuple[str, Rows, Shares]]:
    cases = itertools.product(kinds, (True, False), (1, 3))
    for seed, ((mix, k), has_pure, level) in enumerate(cases, 2000):
        rng = np.random.default_rng(seed)
        shares = rng.dirichlet([0.15 if has_pure else 0.8] * k, 10 * ROWS)
        shares = shares[shares.max(axis=1) <= (1 if has_pure else 0.75)][:ROWS]
        name = f"{k} {mix.__name__}, noise {level}, {'some' if has_pure else 'no'} pure rows"
        yield name, mix(shares, level, rng), shares


def scenes(paths: list[str]) -> Iterator[tuple[str, Rows, Shares]]:
    for path in paths:
        scene = scipy.io.loadmat(path)
        x, shares = scene["Y"].T.astype(float), scene["S_GT"].reshape(-1, 3, order="F")
        yield "Samson", x / np.linalg.norm(x, axis=1, keepdims=True), shares


def error(found: Shares, truth: Shares) -> float:
    """The root mean square error of the shares, with the sources best matched."""
    cost = np.mean((found[:, :, None] - truth[:, None]) ** 2, axis=0)
    return float(np.sqrt(cost[linear_sum_assignment(cost)].mean()))


def purest_rows(x: Rows, k: int) -> Float[np.ndarray, "codes d"]:
    """The peers' start: successive projection, within the principal span."""
    centred = x - x.mean(axis=0)
    span = centred @ np.linalg.eigh(centred.T @ centred)[1][:, 1 - k :]
    rest, found = np.c_[span, np.full(len(x), span.std())], []
    for _ in range(k):
        found.append(np.linalg.norm(rest, axis=1).argmax())
        corner = rest[found[-1]]
        rest = rest - np.outer(rest @ corner, corner / (corner @ corner))
    return x[found]


def archetypes(x: Rows, start: Float[np.ndarray, "codes d"]) -> Shares:
    scale = np.linalg.norm(x, axis=1).mean()  # its tolerances suit rows of unit length
    rows, codes = np.asfortranarray(x.T / scale), np.asfortranarray(start.T / scale)
    return spams.archetypalAnalysis(rows, Z0=codes, returnAB=True, computeXtX=True)[1].toarray().T


def factors(x: Rows, start: Float[np.ndarray, "codes d"]) -> Shares:
    """NMF, with a constant column that makes each row's shares sum to about 1."""
    pad = functools.partial(np.pad, pad_width=((0, 0), (0, 1)))
    rows, codes = (
        pad(a.clip(0), constant_values=np.linalg.norm(x, axis=1).mean()) for a in (x, start)
    )
    first = np.linalg.lstsq(codes.T, rows.T)[0].T.clip(1e-6).copy()
    with warnings.catch_warnings(action="ignore"):
        found = NMF(len(start), init="custom", max_iter=500).fit_transform(rows, W=first, H=codes)
    return found / found.sum(axis=1, keepdims=True)


def quality_line(name: str, x: Rows, truth: Shares) -> dict[str, str]:
    start = purest_rows(x, k := truth.shape[1])
    vq = jaxvq.StochasticVQ(k, "auto", "exact", random_state=0)
    ours = error(vq.fit_transform(x), truth)
    seconds = first_call(functools.partial(vq.fit, x))[0]
    peer_seconds, _, peer = first_call(functools.partial(archetypes, x, start))
    return {
        "Mixture": name,
        "Events": f"{vq.n_events_:,}",
        "Error": f"{ours:.3f}",
        "Over archetypes'": f"{ours / error(peer, truth):.2f}",
        "Over NMF's": f"{ours / error(factors(x, start), truth):.2f}",
        "Faster than archetypes by": f"{peer_seconds / seconds:.2f}x",
    }


def quality() -> None:
    print(markdown([quality_line(*case) for case in (*mixtures(), *scenes(sys.argv[1:]))]))


def speed() -> None:
    rng, rows = np.random.default_rng(0), []
    for k in (4, 16, 64, 256, 1024):
        sources = rng.uniform(size=(k, 156))
        x = rng.dirichlet([min(1, 4 / k)] * k, 20_000 if k < 64 else 2000) @ sources
        x, sources = (a.astype(np.float32) for a in (x + 0.02 * rng.normal(size=x.shape), sources))
        given = np.asfortranarray(x.T, float), np.asfortranarray(sources.T, float)
        ours, peer = race(
            ours=functools.partial(jaxvq.soft.optimal_probabilities, x, sources, np.inf),
            peer=functools.partial(spams.decompSimplex, *given, computeXtX=True),
        ).values()
        misses = [np.sum((x - p @ sources) ** 2) for p in (ours.result, peer.result.toarray().T)]
        residual = f"residual {misses[0] / misses[1]:.4f} of the peer's"
        rows.append(speed_row(f"{len(x):,} rows, {k} sources", ours, peer, 2, quality=residual))
    print(table(rows))


if __name__ == "__main__":
    speed() if sys.argv[1:] == ["speed"] else quality()
