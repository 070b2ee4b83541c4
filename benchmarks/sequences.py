"""`SequenceVQ` beside hmmlearn's Gaussian HMM, and its bits on speech beside a static code's.

The speech is that of Debian's pocketsphinx-testdata.
"""

import functools
import logging
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import scipy.io.wavfile
import scipy.signal
from hmmlearn.hmm import GaussianHMM
from sklearn.metrics import adjusted_rand_score

import jaxvq
from jaxvq.report.papers import temporal

from .codec import clock
from .harness import duration

SPEECH = Path("/usr/share/pocketsphinx/test/data")
SEEDS = range(100, 105)
# States, features, the spread of the means, the chance of staying, sequences and their steps.
PROBLEMS = [
    (2, 1, 1.0, 0.98, 1, 20_000),
    (3, 4, 0.8, 0.95, 200, 100),
    (4, 2, 1.5, 0.9, 4, 5000),
    (6, 3, 2.0, 0.2, 10, 2000),
    (8, 6, 1.0, 0.95, 10, 3000),
    (16, 12, 0.8, 0.97, 20, 2500),
]


def problem(shape: tuple, seed: int) -> tuple[list[np.ndarray], np.ndarray]:
    (n_states, d, spread, stay, count, steps), rng = shape, np.random.default_rng(seed)
    moves = rng.dirichlet(np.full(n_states, 0.5), n_states) * (1 - np.eye(n_states))
    chain = stay * np.eye(n_states) + (1 - stay) * moves / moves.sum(axis=1, keepdims=True)
    means = spread * rng.normal(size=(n_states, d))
    x, states = zip(*(temporal.walk(means, chain, steps, rng) for _ in range(count)), strict=True)
    return list(x), np.concatenate(states)


def ours(x: list[np.ndarray], n_states: int, encoder: str = "exact") -> np.ndarray:
    return np.concatenate(jaxvq.SequenceVQ(n_states, 1, encoder, random_state=0).fit_predict(x))


def peer(x: list[np.ndarray], n_states: int, n_iter: int) -> np.ndarray:
    rows, lengths = np.concatenate(x), [len(each) for each in x]
    model = GaussianHMM(n_states, n_iter=n_iter, random_state=0)
    return model.fit(rows, lengths).predict(rows, lengths)


def segmenting() -> Iterator[str]:
    yield "| States, features, steps, staying | jaxvq | First call | hmmlearn | 100 rounds |"
    for shape in PROBLEMS:
        calls = {"jaxvq": ours} | {str(n): functools.partial(peer, n_iter=n) for n in (10, 100)}
        scores, seconds, first = {name: [] for name in calls}, {name: [] for name in calls}, 0.0
        for seed in SEEDS:
            x, states = problem(shape, seed)
            for name, call in calls.items():
                labels, took = clock(functools.partial(call, x, shape[0]))
                if name == "jaxvq" and not first:
                    first, (labels, took) = took, clock(functools.partial(call, x, shape[0]))
                scores[name].append(adjusted_rand_score(states, labels))
                seconds[name].append(took)
        cells = [f"{np.mean(scores[n]):.3f}, {duration(np.median(seconds[n]))}" for n in calls]
        about = f"{shape[0]}, {shape[1]}, {shape[4]} x {shape[5]:,}, {shape[3]}"
        yield "| " + " | ".join([about, cells[0], duration(first), *cells[1:]]) + " |"


def spectra(path: Path) -> np.ndarray:
    """The logarithm of the power in 20 bands, for 25 ms of sound in every 10."""
    rate, sound = scipy.io.wavfile.read(path)
    power = scipy.signal.spectrogram(1.0 * sound, rate, "hann", 400, 240)[2].T
    return np.log(np.add.reduceat(power, np.geomspace(4, 180, 20).astype(int) + np.arange(20), 1))


def speech() -> Iterator[str]:
    *train, test = (spectra(path) for path in sorted(SPEECH.glob("librivox/*.wav"))[::-1])
    curves = temporal.rate_curves(train, [test], (2, 4, 8, 16, 32))
    yield "| Codes | Squared error | " + " | ".join(curves) + " |"
    for size, (error, _) in zip((4, 8, 16), curves["SequenceVQ"][1:], strict=False):
        bits = (f"{temporal.bits_at(curve, error):.2f}" for curve in curves.values())
        yield f"| {size} | {error:.1f} | " + " | ".join(bits) + " |"


if __name__ == "__main__":
    logging.getLogger("hmmlearn").setLevel(logging.ERROR)
    for lines in speech(), segmenting():
        for line in lines:
            print(line, flush=True)
