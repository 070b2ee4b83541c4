"""`SequenceVQ` beside hmmlearn's Gaussian HMM, and its bits on speech beside a static code's.

A number on the command line seeds other draws of the problems. The speech is that of Debian's
pocketsphinx-testdata.
"""

import functools
import logging
import sys
from collections.abc import Iterator
from pathlib import Path

import jax
import numpy as np
import scipy.io.wavfile
import scipy.signal
from hmmlearn.hmm import GaussianHMM
from sklearn.metrics import adjusted_rand_score

import jaxvq
from jaxvq.report.papers import temporal

from .codec import clock
from .harness import duration, race
from .recordings import Problem

SPEECH = Path("/usr/share/pocketsphinx/test/data")
COVARIANCES = "spherical", "diag", "tied", "full"
# These played no part in choosing the defaults.
PROBLEMS = [
    Problem("Close states", 2, 2, 0.6, 0.93, count=1, steps=20_000),
    Problem("Short recordings", 4, 3, 1.1, 0.92, count=50, steps=160),
    Problem("Many states", 10, 7, 1.0, 0.96, count=2),
    Problem("Correlated channels", 5, 8, 0.9, 0.96, shared=2.5),
    Problem("Correlated, in unequal units", 3, 5, 0.8, 0.9, shared=2, units=300),
    Problem("Unequal variances", 4, 3, 1.2, 0.96, unequal=6),
    Problem("Autocorrelated noise", 4, 4, 1.4, 0.98, memory=0.7),
    Problem("Autocorrelated and correlated", 5, 5, 1.5, 0.97, shared=1.5, memory=0.85),
    Problem("Spikes", 5, 4, 1.3, 0.94, spikes=0.02),
    Problem("Heavy tails", 3, 2, 1.5, 0.97, freedom=2.5),
    Problem("Rapid changes", 5, 4, 1.6, 0.3),
    Problem("All at once", 4, 5, 1.6, 0.7, shared=1.5, unequal=2.5, memory=0.4, spikes=0.003),
]


def ours(x: list[np.ndarray], n_states: int) -> np.ndarray:
    return np.concatenate(jaxvq.SequenceVQ(n_states, random_state=0).fit_predict(x))


def peer(x: list[np.ndarray], n_states: int, covariance: str) -> np.ndarray:
    rows, lengths = np.concatenate(x), [len(each) for each in x]
    model = GaussianHMM(n_states, covariance, n_iter=100, random_state=0)
    return model.fit(rows, lengths).predict(rows, lengths)


def segmenting(seed: int) -> Iterator[str]:
    yield (
        "| Problem | States, features | Index | hmmlearn's best | Time | First call "
        "| Speed-up on that kind | On all four |"
    )
    scores, ratios = [], []
    for problem in PROBLEMS:
        x, states = problem.draw(seed)
        jax.clear_caches()  # so that each first call compiles everything
        timing = race(jaxvq=functools.partial(ours, x, problem.states))["jaxvq"]
        fits = [clock(functools.partial(peer, x, problem.states, kind)) for kind in COVARIANCES]
        theirs = [adjusted_rand_score(states, labels) for labels, _ in fits]
        best, seconds = int(np.argmax(theirs)), [took for _, took in fits]
        scores.append((adjusted_rand_score(states, timing.result), theirs[best]))
        ratios.append((seconds[best] / timing.seconds, sum(seconds) / timing.seconds))
        yield (
            f"| {problem.name} | {problem.states}, {problem.features} | {scores[-1][0]:.3f} "
            f"| {theirs[best]:.3f}, {COVARIANCES[best]} | {duration(timing.seconds)} "
            f"| {duration(timing.first_call)} | {ratios[-1][0]:.1f} | {ratios[-1][1]:.0f} |"
        )
    (own, other), (one, four) = np.mean(scores, axis=0), np.exp(np.log(ratios).mean(axis=0))
    yield f"| Mean | | {own:.3f} | {other:.3f} | | | {one:.1f} | {four:.0f} |"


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
    for line in segmenting(int(sys.argv[1]) if sys.argv[1:] else 100):
        print(line, flush=True)
    print(*speech() if SPEECH.exists() else [f"No speech was found in {SPEECH}."], sep="\n")
