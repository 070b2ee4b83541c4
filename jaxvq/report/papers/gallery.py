"""Every rule on one data set, from one start."""

import jax
import numpy as np
import optax
from jaxtyping import Float

from ... import graphs, hard, metrics
from .drawing import Picture, draw_codes, panels
from .findings import LEPETZ, Study

_LATTICE, _STEPS = graphs.rectangular(6, 6), 20_000


def study() -> Study:
    rng, n_codes = np.random.default_rng(0), len(_LATTICE)
    x = _ring_and_disc(rng)
    start = x[rng.choice(len(x), n_codes, replace=False)]
    recruitment = np.where(np.arange(n_codes) < n_codes // 3, 1.0, 0.25)
    width, rank_width = hard.decay(3, 0.2, _STEPS), hard.decay(10, 0.1, _STEPS)
    rules = {
        "k-means": (hard.KMeansRule(), {}, None),
        "k-means, all winners": (hard.AllWinnersRule(), {}, None),
        "Neural Gas": (hard.NeuralGasRule(), {"width": rank_width}, None),
        "recruiting Neural Gas": (
            hard.RecruitingNeuralGasRule(recruitment),
            {"width": rank_width},
            None,
        ),
        "SOM": (hard.KohonenRule(_LATTICE), {"width": width}, _LATTICE),
        "recruiting SOM": (
            hard.RecruitingKohonenRule(_LATTICE, recruitment),
            {"widths": lambda step: np.multiply.outer(width(step), recruitment)},
            _LATTICE,
        ),
        "Heskes": (hard.HeskesRule(_LATTICE), {"width": width}, _LATTICE),
        "gamma-observable": (
            hard.GammaObservableRule(),
            {"gamma": optax.linear_schedule(0.5, 0, _STEPS)},
            None,
        ),
    }
    figure, axes = panels(2, 4, (2.5, 2.8))
    rate, key = hard.decay(0.5, 0.005, _STEPS), jax.random.key(0)
    for ax, (name, (rule, schedules, graph)) in zip(axes, rules.items(), strict=True):
        w = np.asarray(
            hard.train_online(rule, start, x, rate, steps=_STEPS, key=key, schedules=schedules)
        )
        draw_codes(ax, f"{name}\n{metrics.quantization_error(x, w):.4f}", x, w, graph)
    return Study(
        LEPETZ,
        "All the rules side by side",
        f"{n_codes} prototypes learn online from one start and the same {_STEPS:,} draws, while "
        "the neighbourhoods narrow. In the recruiting rules a third of the prototypes have four "
        "times the factor, or width, of the rest.",
        [],
        [
            Picture.of(
                figure,
                "all_rules",
                "Under each name is the mean distance to the nearest prototype.",
            )
        ],
    )


def _ring_and_disc(rng: np.random.Generator) -> Float[np.ndarray, "rows 2"]:
    radius = np.sqrt(np.concatenate([rng.uniform(0.56, 1, 2400), rng.uniform(0, 0.1, 600)]))
    angle = rng.uniform(0, 2 * np.pi, len(radius))
    return radius[:, None] * np.column_stack([np.cos(angle), np.sin(angle)])
