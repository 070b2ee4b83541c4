"""The rules under study, for four prototypes on a chain."""

import numpy as np

from ... import graphs, hard, theory

_CHAIN, _RECRUITMENT = graphs.chain(4), np.array([1.0, 0.25, 0.5, 0.75])

IN_THE_PAPER: dict[str, hard.Rule] = {
    "k-means": hard.KMeansRule(),
    "SOM": hard.KohonenRule(_CHAIN),
    "Neural Gas": hard.NeuralGasRule(),
    "recruiting Neural Gas": hard.RecruitingNeuralGasRule(_RECRUITMENT),
    "recruiting SOM": hard.RecruitingKohonenRule(_CHAIN, _RECRUITMENT),
}
RULES: dict[str, hard.Rule] = IN_THE_PAPER | {
    "Heskes": hard.HeskesRule(_CHAIN),
    "gamma-observable": hard.GammaObservableRule(0.4),
}
PROTOTYPES = np.array([[0.12], [0.62], [0.34], [0.88]])
UNIFORM = theory.PiecewiseConstant()
STEP = theory.PiecewiseConstant([0, 0.4, 1], [0.5, 4 / 3])


def column(*values: float) -> np.ndarray:
    """Prototypes, or data, on a line."""
    return np.array(values, float)[:, None]
