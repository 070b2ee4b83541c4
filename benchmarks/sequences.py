"""`SequenceVQ` beside hmmlearn's Gaussian HMM, and its bits on speech beside a static code's.

A number on the command line seeds other draws of the problems. The speech is that of Debian's
pocketsphinx-testdata.
"""

import functools
import logging
import sys
from collections.abc import Iterator
from pathlib import Path
from statistics import geometric_mean

import jax
import numpy as np
import scipy.io.wavfile
import scipy.signal
from hmmlearn.hmm import GaussianHMM
from sklearn.metrics import adjusted_rand_score

import jaxvq
from jaxvq.report.papers import temporal

from .harness import duration, first_call, markdown, race
from .recordings import Problem

SPEECH = Path("/usr/share/pocketsphinx/test/data")
COVARIANCES = "spherical", "diag", "tied", "full"
_HEADINGS = (
    "Problem",
    "States, features",
    "Index",
    "hmmlearn's best",
    "Time",
    "First call",
    "hmmlearn's time",
)
# These played no part in choosing the defaults.
PROBLEMS = [
    Problem("Close states", 2, 2, 0.6, 0.93, recordings=1, steps=20_000),
    Problem("Short recordings", 4, 3, 1.1, 0.92, recordings=50, steps=160),
    Problem("Many states", 10, 7, 1.0, 0.96, recordings=2),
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


def lines(seed: int = 100) -> Iterator[dict[str, str]]:
    """Each problem beside the kind of covariance that finds its states best, and then the means."""
    logging.getLogger("hmmlearn").setLevel(logging.ERROR)
    figures = []
    for problem in PROBLEMS:
        x, states = problem.draw(seed)
        jax.clear_caches()  # so that each first call compiles everything
        timing = race(jaxvq=functools.partial(ours, x, problem.states))["jaxvq"]
        fits = [first_call(functools.partial(peer, x, problem.states, c)) for c in COVARIANCES]
        theirs = [adjusted_rand_score(states, labels) for *_, labels in fits]
        best, seconds = int(np.argmax(theirs)), [took for took, *_ in fits]
        own = adjusted_rand_score(states, timing.result)
        ratios = seconds[best] / timing.seconds, sum(seconds) / timing.seconds
        figures.append((own, theirs[best], *ratios))
        cells = (
            problem.name,
            f"{problem.states}, {problem.features}",
            f"{own:.3f}",
            f"{theirs[best]:.3f}, {COVARIANCES[best]}",
            *map(duration, (timing.seconds, timing.first_call, seconds[best])),
        )
        yield _line(cells, *ratios)
    own, other, one, four = np.transpose(figures)
    cells = "Mean", "", f"{own.mean():.3f}", f"{other.mean():.3f}", "", "", ""
    yield _line(cells, geometric_mean(one), geometric_mean(four))


def _line(cells: tuple[str, ...], one: float, four: float) -> dict[str, str]:
    ratios = {"Faster by": f"{one:.1f}x", "Than all four": f"{four:.0f}x"}
    return dict(zip(_HEADINGS, cells, strict=True)) | ratios


def spectra(path: Path) -> np.ndarray:
    """The logarithm of the power in 20 bands, for 25 ms of sound in every 10."""
    rate, sound = scipy.io.wavfile.read(path)
    power = scipy.signal.spectrogram(1.0 * sound, rate, "hann", 400, 240)[2].T
    return np.log(np.add.reduceat(power, np.geomspace(4, 180, 20).astype(int) + np.arange(20), 1))


def speech_lines() -> Iterator[dict[str, str]]:
    if not (paths := sorted(SPEECH.glob("librivox/*.wav"))):
        sys.exit(f"There is no speech in {SPEECH}. Install Debian's pocketsphinx-testdata.")
    *train, test = map(spectra, paths[::-1])
    curves = temporal.rate_curves(train, [test], (2, 4, 8, 16, 32))
    headings = "k-means, each code sent alone", "k-means, then a Markov code", "`SequenceVQ`"
    for size, (error, _) in zip((4, 8, 16), curves["SequenceVQ"][1:], strict=False):
        bits = (f"{temporal.bits_at(curve, error):.2f}" for curve in curves.values())
        line = {"Codes": str(size), "Squared error": f"{error:.1f}"}
        yield line | dict(zip(headings, bits, strict=True))


if __name__ == "__main__":
    print(markdown(list(lines(*map(int, sys.argv[1:2])))), end="\n\n", flush=True)
    print(markdown(list(speech_lines())))
