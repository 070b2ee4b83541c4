"""Luttrell's three codes for the torus, against each other and against trained ones."""

import math

import jax
import numpy as np
from jaxtyping import Float
from matplotlib.colors import ListedColormap

from ... import soft, theory
from .drawing import BLACK, COLOURS, Picture, legend_below, panels
from .findings import LUTTRELL, Finding, Study, correction, printed

_TYPES = {1: "type 1: one angle", 2: "type 2: joint cells", 3: "type 3: factorial"}
_SIDE, _FINER, _STARTS = 32, 3, 3
# (M, n), and the least D that a long search has found, if there has been one.
_RECORDS = {
    (8, 2): None,
    (8, 20): 0.30642,
    (8, 50): 0.14421,
    (16, 2): 0.59669,
    (16, 20): 0.11332,
    (36, 2): 0.26239,
    (36, 20): None,
}
_CROSSOVERS = {6: 5, 8: 5, 10: 5, 16: 6, 36: 12, 64: 21}


def study() -> Study:
    trained = {size: _train(*size) for size in _RECORDS}
    return Study(
        LUTTRELL,
        "The torus",
        "x = (cos a, sin a, cos b, sin b), with M codes and n events. The paper compares three "
        f"hard codes. Here the exact encoder and the codebook also alternate from {_STARTS} random "
        "starts, and the best is scored on a finer grid than it was trained on.",
        _formulas() + _ranking() + _optima(trained),
        [_types(), _against_training(trained)],
    )


def _train(n_codes: int, n: int) -> tuple[float, Float[np.ndarray, "codes 4"]]:
    x = theory.torus(_SIDE)
    fits = [
        soft.alternate(soft.Quantizer.init(x, n_codes, n, "exact", key=key), x, max_iter=120)
        for key in jax.random.split(jax.random.key(0), _STARTS)
    ]
    model, _ = min(fits, key=lambda fit: fit[1].loss[-1])
    # A round reports the loss that it starts from, and at the size of x it is already compiled.
    parts = np.split(theory.torus(_FINER * _SIDE), _FINER**2)
    losses = [soft.alternate(model, part, max_iter=1)[1].loss[0] for part in parts]
    return float(np.mean(losses)), np.asarray(model.codebook)


def _formulas() -> list[Finding]:
    n_codes, n, x = 16, 20, theory.torus(320)
    findings = []
    for kind, place in zip(_TYPES, ("eq. 32, 33", "eq. 30, 31", "eq. 34-36"), strict=True):
        p, stated = theory.torus_code(kind, n_codes, n, x)
        solved = soft.optimal_codebook(x, p, n)
        lengths = (float(np.linalg.norm(c, axis=1).mean()) for c in (stated, solved))
        case = f"type {kind} at M = {n_codes}, n = {n}"
        total = sum(soft.distortion(x, p, solved, n))
        findings += [
            printed(
                place,
                f"The length of a code of {case}, against the solved codebook.",
                next(lengths),
                next(lengths),
                2e-4,
            ),
            printed(
                "eq. 37",
                f"D of {case}, against an integral.",
                theory.torus_distortion(kind, n_codes, n),
                total,
                2e-4,
            ),
        ]
    return findings


def _best_type(n_codes: int, n: int) -> int:
    return min(_TYPES, key=lambda kind: theory.torus_distortion(kind, n_codes, n))


def _ranking() -> list[Finding]:
    def third_beats(kind: int, n_codes: int, n: int) -> bool:
        return theory.torus_distortion(3, n_codes, n) < theory.torus_distortion(kind, n_codes, n)

    place, even = "eq. 37", range(4, 401, 2)
    return [
        printed(
            place,
            "Type 3 is the best as n grows: the best at M = 16, n = 1000.",
            3,
            _best_type(16, 1000),
        ),
        printed(
            place,
            "Type 2 is the best as M grows: the best at M = 10,000, n = 20.",
            2,
            _best_type(10_000, 20),
        ),
        *(
            correction(
                place,
                f"The least n at which type 3 beats type 2, for M = {m}.",
                least,
                next((n for n in range(1, 1000) if third_beats(2, m, n)), None),
            )
            for m, least in _CROSSOVERS.items()
        ),
        correction(
            place,
            "Type 3 never beats type 2 for n ≤ 4 or M = 4, nor type 1 at n = 1 (M, n ≤ 400).",
            True,
            not any(third_beats(2, m, n) for m in even for n in range(1, 5))
            and not any(third_beats(2, 4, n) for n in range(1, 401))
            and not any(third_beats(1, m, 1) for m in even),
        ),
    ]


def _optima(trained: dict[tuple[int, int], tuple[float, np.ndarray]]) -> list[Finding]:
    place, (total, _) = "eq. 30, 37", trained[16, 20]
    return [
        correction(
            place,
            "The types are far from optimal: the trained D over the best type's, M = 16, n = 20.",
            0.5,
            total / min(theory.torus_distortion(kind, 16, 20) for kind in _TYPES),
            relation="≤",
        ),
        *(
            correction(
                place,
                f"The best D known at M = {m}, n = {n}.",
                record,
                trained[m, n][0],
                0.02 * record,
            )
            for (m, n), record in _RECORDS.items()
            if record is not None
        ),
        correction(
            place,
            "No trained code is near factorial: the least mixing of the planes (0 is factorial).",
            0.1,
            min(theory.plane_mixing(codebook) for _, codebook in trained.values()),
            relation="≥",
        ),
    ]


def _types() -> Picture:
    figure, axes = panels(1, 3, (3.2, 3.7), share=True)
    side, n_codes = 192, 16
    for ax, (kind, title) in zip(axes, _TYPES.items(), strict=True):
        p = theory.torus_code(kind, n_codes, 20, theory.torus(side))[0].reshape(side, side, -1)
        # Every field is outlined, and two are filled: in type 3 they overlap.
        angles = theory.line(side, 360)[:, 0]
        for field in np.moveaxis(p > 0, -1, 0):
            ax.contour(angles, angles, field.T, [0.5], colors="0.45", linewidths=0.6)
        for code, colour in zip((5, 10), COLOURS, strict=False):
            field = np.ma.masked_equal(p[..., code].T, 0)
            ax.imshow(
                field, ListedColormap([colour]), alpha=0.55, origin="lower", extent=(0, 360, 0, 360)
            )
        ax.set(title=title, xlabel="a (degrees)", xticks=[0, 180, 360], yticks=[0, 180, 360])
        ax.spines[:].set_visible(True)
    axes[0].set_ylabel("b (degrees)")
    caption = (
        "Where each of 16 codes fires, with two filled in. In type 3, two fire for every input."
    )
    return Picture.of(figure, "torus_types", caption)


def _against_training(trained: dict[tuple[int, int], tuple[float, np.ndarray]]) -> Picture:
    sizes, events = sorted({m for m, _ in trained}), range(1, 65)
    figure, axes = panels(1, len(sizes), (3.2, 3.4), share=True)
    for ax, m in zip(axes, sizes, strict=True):
        for kind, label in _TYPES.items():
            style = ":" if kind == 2 and math.isqrt(m) ** 2 != m else "-"
            ax.loglog(
                events, [theory.torus_distortion(kind, m, n) for n in events], style, label=label
            )
        points = [(n, total) for (size, n), (total, _) in trained.items() if size == m]
        ax.plot(*np.transpose(points), "o", color=BLACK, label="trained, exact encoder")
        ax.set(title=f"M = {m}", xlabel="events n")
        ax.set_xticks([1, 2, 5, 20, 50], ["1", "2", "5", "20", "50"])
    axes[0].set_ylabel("D")
    axes[0].set_yticks([0.05, 0.1, 0.2, 0.5, 1, 2], ["0.05", "0.1", "0.2", "0.5", "1", "2"])
    legend_below(figure, axes[-1])
    caption = (
        "The three types and the trained code. Dotted: 8 is no square, so type 2 is a formula."
    )
    return Picture.of(figure, "torus_optimum", caption)
