"""A factorial code that emerges unasked, under a softmax encoder."""

from typing import NamedTuple

import jax
import numpy as np
import optax
from jaxtyping import Float
from matplotlib.figure import Figure

from ... import hard, soft, theory
from .drawing import BLUE, Picture
from .findings import LUTTRELL, Study, correction

_N_CODES, _STARTS, _STEPS = 8, 4, 800
_KNOWN = {20: (0.51422, False), 50: (0.281313, True), 100: (0.176702, True)}  # D, and if factorial
_FACTORIAL = 0.01  # the most mixing of the planes


class _Fit(NamedTuple):
    model: soft.Quantizer
    losses: Float[np.ndarray, " steps"]


def study() -> Study:
    fits = {n: _train(n) for n in _KNOWN}
    findings = []
    for n, (total, emerges) in _KNOWN.items():
        count = sum(theory.plane_mixing(fit.model.codebook) < _FACTORIAL for fit in fits[n])
        findings += [
            correction(
                "eq. 30",
                f"The starts, of {_STARTS}, that end factorial at n = {n}.",
                _STARTS * emerges,
                count,
            ),
            correction(
                "eq. 30",
                f"The least D with a softmax at n = {n}.",
                total,
                min(fit.losses[-1] for fit in fits[n]),
                2e-5,
            ),
        ]
    return Study(
        LUTTRELL,
        "A factorial code emerges",
        f"L-BFGS trains {_N_CODES} codes and an affine softmax encoder on the torus from random "
        "starts, with nothing to tell it of the two angles. A code is factorial if each of its "
        "vectors lies in the plane of one angle. Compare these D with the exact encoder's above.",
        findings,
        [_picture(fits[50])],
    )


def _train(n: int) -> list[_Fit]:
    x, lbfgs, fits = theory.torus(32), optax.lbfgs(), []
    for key in jax.random.split(jax.random.key(0), _STARTS):
        seeds = hard.kmeans_plus_plus(x, _N_CODES, key=key)
        start = soft.Quantizer.init(x, _N_CODES, n, "softmax", key=key, codebook=seeds).plain()
        model, history = soft.train(start, x, lbfgs, steps=_STEPS, key=key)
        fits.append(_Fit(model, np.asarray(history.loss)))
    return fits


def _picture(fits: list[_Fit]) -> Picture:
    figure = Figure(figsize=(10, 3.5), layout="constrained")
    course, fields = figure.subfigures(1, 2, squeeze=False, width_ratios=(1, 1.8))[0]
    ax = course.subplots()
    for fit in fits:
        ax.plot(fit.losses, color=BLUE, linewidth=1)
    least = min(fit.losses[-1] for fit in fits)
    ax.set(xlabel="step", ylabel="D", xlim=(0, _STEPS / 2), ylim=(0.97 * least, 1.4 * least))
    ax.spines[["top", "right"]].set_visible(False)

    side, model = 64, fits[0].model
    p = np.asarray(model.probabilities(theory.torus(side))).reshape(side, side, -1)
    planes = np.reshape(model.codebook, (-1, 2, 2))
    plane = np.linalg.norm(planes, axis=2).argmax(axis=1)
    cos, sin = planes[np.arange(_N_CODES), plane].T
    axes = fields.subplots(2, _N_CODES // 2, sharex=True, sharey=True)
    for ax, code in zip(axes.flat, np.lexsort([np.arctan2(-sin, -cos), plane]), strict=True):
        ax.imshow(p[..., code].T, "Blues", vmin=0, vmax=p.max(), origin="lower")
        ax.set(xticks=[], yticks=[], xlabel="a", ylabel="b")
        ax.label_outer()
    fields.colorbar(axes[0, 0].images[0], ax=axes, label="Pr(y|x)", shrink=0.7)
    return Picture.of(
        figure,
        "factorial_code",
        f"n = 50. Left: D during training, from {len(fits)} random starts. Right: where each code "
        "of the first model fires, over the two angles. A stripe is a code that ignores one angle.",
    )
