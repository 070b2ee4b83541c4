"""Recordings whose states are known, with the kinds of noise that real ones have."""

from typing import NamedTuple

import numpy as np
import scipy.signal


class Problem(NamedTuple):
    """A random Markov chain, with states whose means are `spread` times a normal draw.

    Attributes:
        recordings, steps: The number of recordings, and the length of each.
        stay: The chance of staying in a state.
        shared: The width of noise that the channels share, beside their own of 1.
        unequal: The ratio of the liveliest state's noise to the calmest's.
        memory: The correlation of the noise from one step to the next.
        spikes: The share of the steps in which one channel jumps by about 30 widths.
        freedom: The degrees of freedom of the noise, if it is Student's t.
        units: The ratio of the channels' largest unit to their smallest.
    """

    name: str
    states: int
    features: int
    spread: float
    stay: float
    recordings: int = 4
    steps: int = 4000
    shared: float = 0
    unequal: float = 1
    memory: float = 0
    spikes: float = 0
    freedom: float | None = None
    units: float = 1

    def draw(self, seed: int) -> tuple[list[np.ndarray], np.ndarray]:
        """The recordings, and the true states of all their steps."""
        rng, k, d = np.random.default_rng(seed), self.states, self.features
        means = max((rng.normal(size=(k, d)) for _ in range(5)), key=_least_gap) * self.spread
        moves = rng.dirichlet(np.ones(k), k) * (1 - np.eye(k))
        chain = self.stay * np.eye(k) + (1 - self.stay) * moves / moves.sum(axis=1, keepdims=True)
        below, shape = chain.cumsum(axis=1)[:, :-1], (self.recordings, self.steps)
        states = np.empty(shape, int)
        states[:, 0] = rng.integers(k, size=self.recordings)
        for step, chance in enumerate(rng.random(shape).T[1:, :, None], 1):
            states[:, step] = np.sum(below[states[:, step - 1]] < chance, axis=1)
        noise = rng.normal(size=(*shape, d))
        noise += self.shared * rng.normal(size=(*shape, 1)) * rng.uniform(0.5, 1.5, d)
        if self.freedom:
            noise /= np.sqrt(rng.chisquare(self.freedom, (*shape, 1)) / self.freedom)
        noise = scipy.signal.lfilter([np.sqrt(1 - self.memory**2)], [1, -self.memory], noise, 1)
        x = means[states] + noise * self.unequal ** np.linspace(-0.5, 0.5, k)[states, None]
        x += 30 * rng.normal(size=x.shape) * (rng.random(x.shape) < self.spikes / d)
        return list(x * self.units ** np.linspace(0, 1, d)), states.ravel()


def _least_gap(means: np.ndarray) -> float:
    gaps = np.linalg.norm(means[:, None] - means, axis=2)
    return gaps[np.triu_indices(len(means), 1)].min()
