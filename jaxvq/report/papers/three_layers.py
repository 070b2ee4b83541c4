"""Luttrell's three-layer objective, and the topographic map that it makes."""

import jax
import numpy as np
import scipy
from jaxtyping import Float

from ... import graphs, hard, metrics, soft, theory
from .drawing import Picture, draw_codes, panels
from .findings import LUTTRELL, Finding, Study, correction, further, printed

_LATTICE = graphs.rectangular(6, 6)
_WIDTHS = (1.6, 1.1, 0.75, 0.5)


def study() -> Study:
    rng = np.random.default_rng(0)
    x, start = rng.uniform(size=(2000, 2)), rng.uniform(size=(len(_LATTICE), 2))
    codebooks = {"Random start": start, "Two layers": _train(x, start, (0.0,))}
    codebooks["Three layers"] = ordered = _train(x, start, _WIDTHS)
    figure, axes = panels(1, 3)
    for ax, (title, codebook) in zip(axes, codebooks.items(), strict=True):
        draw_codes(ax, title, x, codebook, _LATTICE)
    order = printed(
        "eq. 16, 17",
        "The third layer orders the codes: the share of points whose two nearest codes are not "
        "neighbours on the lattice.",
        0,
        metrics.topographic_error(x, ordered, _LATTICE),
        tolerance=0.05,
    )
    return Study(
        LUTTRELL,
        "Three layers make a topographic map",
        "A third layer t reads the event y, which makes y leak to the codes that t confuses it "
        "with. The identities use x uniform on {-1, 0, 1}, with y its index and two values of t. "
        "The map has a 6 x 6 lattice and uniform points in a square.",
        [*_identities(), *_update(x, start), order],
        [
            Picture.of(
                figure,
                "topographic_map",
                "Both codebooks start from the left one and minimise D1 + D2 for one event. Lines "
                "join neighbours on the lattice, which enters only through Pr(t|y).",
            )
        ],
    )


def _train(x: np.ndarray, codebook: np.ndarray, widths: tuple[float, ...]) -> np.ndarray:
    """Alternate under each Pr(t|y) in turn: a Gaussian of that width across the lattice."""
    for width in widths:
        leak = soft.induced_leak(soft.lattice_leak(_LATTICE, width))
        model = soft.Quantizer.init(
            x, len(codebook), 1, "exact", key=jax.random.key(0), leak=leak, codebook=codebook
        )
        codebook = np.asarray(soft.alternate(model, x, max_iter=60)[0].codebook)
    return codebook


def _distortions(transition: Float[np.ndarray, "3 2"]) -> tuple[float, float, float]:
    """Equations 11, 14 and 16, each with its best codebook."""
    x, leak = np.array([[-1.0], [0.0], [1.0]]), soft.induced_leak(transition)
    pairs = float(np.sum(leak * (x - x.T) ** 2) / len(x))
    eq11, eq16 = (soft.best_decoder_distortion(x, p, 1) for p in (transition, leak))
    return eq11, pairs, eq16


def _identities() -> list[Finding]:
    eq11, eq14, eq16 = _distortions(np.array([[1, 0], [0.5, 0.5], [0, 1]]))
    sure11, _, sure16 = _distortions(np.array([[1.0, 0], [1, 0], [0, 1]]))
    return [
        printed(
            "eq. 11-14",
            "Eq. 11 is the mean squared distance between two inputs of one t.",
            eq14,
            eq11,
        ),
        printed(
            "eq. 15, 16", "Eq. 11 equals eq. 16, which has the leak in place of t.", eq16, eq11
        ),
        correction("eq. 15, 16", "Eq. 11 is only bounded by eq. 16.", eq16, eq11, relation="≤"),
        correction("eq. 15, 16", "They agree if y determines t.", sure16, sure11),
    ]


def _update(x: np.ndarray, codebook: np.ndarray) -> list[Finding]:
    rule = hard.HeskesRule(_LATTICE, 0.7)
    both = theory.bridge(rule, codebook, x)
    with jax.enable_x64(True):
        leak = np.array(rule.leak(len(codebook)))

    def eq17(first: float) -> float:
        """As a function of the first coordinate of code 0."""
        codes = codebook.copy()
        codes[0, 0] = first
        return (
            2 * (scipy.spatial.distance.cdist(x, codes, "sqeuclidean") @ leak.T).min(axis=1).mean()
        )

    at, step, leaked = codebook[0, 0], 1e-6, both.probabilities[:, 0]
    downhill = (eq17(at - step) - eq17(at + step)) / (8 * step)
    return [
        printed(
            "after eq. 17",
            "A code's update is its leak from the winner: -dD/dc / 4 for one coordinate.",
            leaked.mean(),
            downhill,
            tolerance=1e-7,
        ),
        correction(
            "after eq. 17",
            "The leak is multiplied by x - c.",
            np.mean(leaked * (x[:, 0] - at)),
            downhill,
            tolerance=1e-7,
        ),
        further(
            "eq. 17",
            "D / 4 is the energy of Heskes' rule.",
            both.hard_energy,
            both.soft_energy,
        ),
    ]
