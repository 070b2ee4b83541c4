"""Each algorithm against a literal float64 transcription, on the same rows in the same order."""

import itertools

import jax
import numpy as np
import pytest

from jaxvq import hard
from jaxvq._core.data import Dataset
from jaxvq.hard import stream
from jaxvq.hard.growing.training import RUN_LENGTH

GROWTHS = [hard.GasGrowth, hard.CellGrowth, hard.GridGrowth, hard.HypercubeGrowth]


@pytest.fixture
def slab(rng):
    return rng.random((500, 3)) * [4, 2.5, 1] + 50


def visits(x, key, steps=RUN_LENGTH):
    return x[stream.visits(Dataset.of(x), key, 0, steps)]


def edge_set(network):
    return set(map(tuple, network.graph.edges.tolist()))


def literal_gas(start, rows, cap, max_age, interval):
    w, error, age = dict(enumerate(start.copy())), {0: 0.0, 1: 0.0}, {frozenset((0, 1)): 0}
    removed = 0

    def neighbours(node):
        return [other for other in sorted(w) if frozenset((node, other)) in age]

    for t, v in enumerate(rows, 1):
        s, s2 = sorted(w, key=lambda p: np.sum((v - w[p]) ** 2))[:2]
        error[s] += np.sum((v - w[s]) ** 2)
        w[s] += 0.2 * (v - w[s])
        for p in neighbours(s):
            age[frozenset((s, p))] += 1
            w[p] += 0.006 * (v - w[p])
        age[frozenset((s, s2))] = 0
        age = {edge: a for edge, a in age.items() if a <= max_age}
        for p in set(w).difference(*age):
            del w[p], error[p]
            removed += 1
        if t % interval == 0 and len(w) < cap:
            q, r = max(w, key=error.get), min(set(range(cap)) - set(w))
            f = max(neighbours(q), key=error.get)
            w[r] = (w[q] + w[f]) / 2
            del age[frozenset((q, f))]
            age[frozenset((q, r))] = age[frozenset((r, f))] = 0
            error[q], error[f] = error[q] / 2, error[f] / 2
            error[r] = error[q]
        error = {p: e * 0.995 for p, e in error.items()}
    nodes = sorted(w)
    return [w[p] for p in nodes], {tuple(sorted(map(nodes.index, e))) for e in age}, removed


@pytest.mark.parametrize("max_age, steps", [(50, RUN_LENGTH + 300), (2, 1500), (2, 40)])
def test_gas_matches_its_transcription(slab, key, max_age, steps):
    rows = visits(slab, key, steps)
    codes, edges, removed = literal_gas(slab[:2], rows, 12, max_age, 20)
    growth = hard.GasGrowth(max_age=max_age, interval=20)
    network = hard.grow(growth, slab, 12, steps=steps, key=key, start=slab[:2])
    assert removed or steps != 1500, "this run is meant to free slots and reuse them"
    np.testing.assert_allclose(network.prototypes, codes, atol=1e-4)
    assert edge_set(network) == edges


def literal_cells(start, rows, cap, interval):
    w, error, simplices = list(start.copy()), np.zeros(len(start)), [set(range(len(start)))]

    def neighbours(node):
        return sorted(set().union(*(s for s in simplices if node in s)) - {node})

    for t, v in enumerate(rows, 1):
        squared = np.sum((v - w) ** 2, axis=1)
        s = squared.argmin()
        error[s] += squared[s]
        w[s] += 0.06 * (v - w[s])
        for p in neighbours(s):
            w[p] += 0.002 * (v - w[p])
        error *= 0.9995
        if t % interval == 0 and len(w) < cap:
            q, r = int(error.argmax()), len(w)
            f = max(neighbours(q), key=lambda p: np.linalg.norm(w[p] - w[q]))
            w.append((w[q] + w[f]) / 2)
            for simplex in [s for s in simplices if {q, f} <= s]:
                simplices.remove(simplex)
                simplices += [simplex - {q} | {r}, simplex - {f} | {r}]
            error[neighbours(r)] *= 1 - 1 / len(neighbours(r))
            error = np.append(error, error[neighbours(r)].mean())
    return w, {pair for s in simplices for pair in itertools.combinations(sorted(s), 2)}


@pytest.mark.parametrize("dimension", [2, 3])
def test_cells_match_their_transcription(slab, key, dimension):
    start = slab[: dimension + 1]
    codes, edges = literal_cells(start, visits(slab, key, 900), 20, 40)
    growth = hard.CellGrowth(dimension, interval=40)
    network = hard.grow(growth, slab, 20, steps=900, key=key, start=start)
    assert len(codes) == 20
    np.testing.assert_allclose(network.prototypes, codes, atol=1e-4)
    assert edge_set(network) == edges


def winner_of(w, v):
    return np.unravel_index(np.sum((v - w) ** 2, axis=-1).argmin(), w.shape[:-1])


def kohonen_step(w, v, rate):
    s = winner_of(w, v)
    hops = sum(abs(index - at) for index, at in zip(np.indices(w.shape[:-1]), s, strict=True))
    w += rate * np.exp(-(hops**2) / (2 * 0.7**2))[..., None] * (v - w)
    return s


def with_midpoints(w, axis, after):
    return np.insert(w, after + 1, (w.take(after, axis) + w.take(after + 1, axis)) / 2, axis)


def literal_grid(start, rows, cap, rate, interval):
    w, wins = start.reshape(2, 2, -1).copy(), np.zeros((2, 2))
    for v in rows:
        fits = [wins.size + wins.shape[1 - axis] <= cap for axis in (0, 1)]
        tuned = 0 if any(fits) else min(wins.sum() / (100 * wins.size), 1)
        wins[kohonen_step(w, v, rate * 0.02**tuned)] += 1
        if any(fits) and wins.sum() == interval * wins.size:
            q = np.array(np.unravel_index(wins.argmax(), wins.shape))
            options = [
                (np.linalg.norm(w[tuple(q)] - w[tuple(f)]), axis, min(q[axis], f[axis]))
                for axis in (0, 1)
                for f in (q - np.eye(2, dtype=int)[axis], q + np.eye(2, dtype=int)[axis])
                if fits[axis] and 0 <= f[axis] < wins.shape[axis]
            ]
            w = with_midpoints(w, *max(options)[1:])
            wins = np.zeros(w.shape[:2])
    return w


def test_grid_matches_its_transcription(slab, key):
    expected = literal_grid(slab[:4], visits(slab, key, 3500), 23, 0.05, 10)
    growth = hard.GridGrowth(0.05, interval=10)
    network = hard.grow(growth, slab, 23, steps=3500, key=key, start=slab[:4])
    assert network.shape == expected.shape[:2] and min(network.shape) > 2
    np.testing.assert_allclose(network.prototypes, expected.reshape(-1, 3), atol=1e-4)


def literal_hypercube_growth(w, sample, cap):
    shape = w.shape[:-1]
    tangents = np.stack([np.gradient(w, axis=axis) for axis in range(len(shape))], axis=-2)
    tangents /= np.linalg.norm(tangents, axis=-1, keepdims=True)
    winners = np.sum((sample[:, None] - w.reshape(-1, 3)) ** 2, axis=2).argmin(axis=1)
    amplitudes, principal, lengths = [], np.zeros_like(w), np.zeros(shape)
    for number, cell in enumerate(np.ndindex(shape)):
        errors = sample[winners == number] - w[cell]
        old = errors @ tangents[cell].T
        remainders = errors - old @ tangents[cell]
        axis = np.linalg.eigh(remainders.T @ remainders)[1][:, -1]
        before = [tuple(cell - e) for e in np.eye(len(shape), dtype=int) if e @ cell > 0]
        principal[cell] = -axis if sum(principal[b] @ axis for b in before) < 0 else axis
        lengths[cell] = np.sqrt(np.mean((remainders @ axis) ** 2))
        amplitudes.append(np.column_stack([old, remainders @ axis])[:, :3])
    a, sides = np.concatenate(amplitudes), np.array([*shape, 1])[:3]
    shares = np.mean(abs(a) / np.linalg.norm(a, axis=1, keepdims=True), axis=0)
    scores = np.sqrt(sides / (sides + 1)) * shares * (lengths.size * (sides + 1) <= cap * sides)
    if not scores.any():
        return w
    if (best := scores.argmax()) < len(shape):
        return with_midpoints(w, best, (shape[best] - 1) // 2)
    offsets = lengths[..., None] * principal
    return np.stack([w - offsets, w + offsets], axis=-2)


def test_hypercube_matches_its_transcription(slab, key):
    slab = slab * [1, 1, 1.5]
    rows, w, wait = visits(slab, key), slab[:2].copy(), 2 * 20
    for v in rows[:3000]:
        kohonen_step(w, v, 0.1)
        if (wait := wait - 1) == 0:
            w = literal_hypercube_growth(w, rows, 40)
            wait = 20 * w[..., 0].size
    growth = hard.HypercubeGrowth(interval=20)
    network = hard.grow(growth, slab, 40, steps=3000, key=key, start=slab[:2])
    assert network.shape == w.shape[:-1] and len(network.shape) == 3
    grown = network.prototypes.reshape(w.shape)
    # An eigenvector's sign is arbitrary, so a new axis may run either way.
    assert min(abs(np.flip(grown, axes) - w).max() for axes in [(), 1, 2, (1, 2)]) < 1e-3


@pytest.mark.parametrize("kind", GROWTHS)
def test_growth_and_new_settings_compile_nothing(kind, slab, key, compilations):
    small = hard.grow(kind(), slab, 12, steps=1, key=key)
    compilations.clear()
    full = hard.grow(kind(interval=25), slab[:400], 12, steps=2 * RUN_LENGTH, key=jax.random.key(1))
    assert len(small.prototypes) == kind().first_size and len(full.prototypes) >= 10
    assert compilations == []


@pytest.mark.parametrize(
    "arguments, message",
    [
        ({"max_codes": 1}, "max_codes .* at least 2"),
        ({"max_codes": 10**6}, "max_codes must be at most 4096"),
        ({"steps": 2**31}, "steps must be at most"),
        ({"start": np.zeros((3, 3))}, r"start of shape \(2, 3\)"),
        ({"start": np.full((2, 3), np.nan)}, "start contains NaN"),
        ({"cooling": 2.0}, "cooling must be between 0 and 1"),
    ],
)
def test_bad_arguments_are_named(slab, key, arguments, message):
    with pytest.raises(ValueError, match=message):
        hard.grow(hard.GasGrowth(), slab, **{"max_codes": 12, "steps": 10} | arguments, key=key)
