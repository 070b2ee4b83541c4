"""Luttrell's solution on the line, against models trained by gradient descent."""

from typing import NamedTuple

import jax
import numpy as np
import optax
from jaxtyping import Float

from ... import soft, theory
from .drawing import BLACK, BLUE, COLOURS, GREEN, RED, Picture, legend_below, panels
from .findings import LUTTRELL, Finding, Study, correction, printed

_EVENTS, _DRAWN = (1, 2, 3, 5, 20), (2, 5, 20)
_N_CODES, _STEPS = 6, 5000
_LEFT = _N_CODES // 2 - 1  # the code at the left of the middle cell


class _Fit(NamedTuple):
    """A trained model, in units that put its two middle codes at 0 and 1."""

    x: Float[np.ndarray, "rows 1"]
    p: Float[np.ndarray, "rows codes"]
    codes: Float[np.ndarray, "codes 1"]
    d1: float
    d2: float


def study() -> Study:
    fits = _train()
    return Study(
        LUTTRELL,
        "The line",
        f"Adam trains {_N_CODES} codes and a piecewise-linear encoder on uniform data, with each n "
        "starting from the codes of the last. A segment has ends, so its middle cell, scaled to "
        "unit length, stands for the endless line.",
        _findings(fits),
        [_probabilities(fits), _distortions(fits)],
    )


def _train() -> dict[int, _Fit]:
    x, key = theory.line(600, _N_CODES), jax.random.key(0)
    adam = optax.adam(optax.cosine_decay_schedule(0.05, _STEPS))
    fits, codebook = {}, None
    for n in _EVENTS:
        # One event wants an infinite slope, which gradients approach slowly: it restarts steep.
        for sharpness in (1, 30) if n == 1 else (1,):
            start = soft.Quantizer.init(
                x, _N_CODES, n, key=key, codebook=codebook, sharpness=sharpness
            )
            model, _ = soft.train(start, x, adam, steps=_STEPS, key=key)
            codebook = np.asarray(model.codebook)
            fits[n] = _middle_cell(model)
    return fits


def _middle_cell(model: soft.Quantizer) -> _Fit:
    codebook = np.asarray(model.codebook)
    order = codebook[:, 0].argsort()
    left, right = codebook[order[_LEFT : _LEFT + 2], 0]
    x, codes = theory.line(1800, 3) - 1, (codebook[order] - left) / (right - left)
    p = np.asarray(model.probabilities(left + (right - left) * x), float)[:, order]
    inside = (0 < x[:, 0]) & (x[:, 0] < 1)
    d1, d2 = soft.distortion(x[inside], p[inside], codes, model.n_events)
    return _Fit(x, p, codes, float(d1), float(d2))


def _findings(fits: dict[int, _Fit]) -> list[Finding]:
    n, fit = 5, fits[5]
    ramp = (abs(fit.p[:, _LEFT] - 0.5) < 0.4) & (fit.x[:, 0] > 0)
    slope = np.polyfit(fit.x[ramp, 0], fit.p[ramp, _LEFT], 1)[0]
    misfit = np.abs(fit.p - theory.line_probability(fit.x - fit.codes.T, n)).max()

    s, cell, ends = 0.15, theory.line(20_000), np.array([[0.0], [1.0]])
    stated = theory.line_distortion(n, s)
    d1, d2 = soft.distortion(cell, theory.line_probability(cell - ends.T, n, s), ends, n)
    trained = {n: fit.d1 + fit.d2 for n, fit in fits.items()}
    decay = np.log(trained[20] / trained[5]) / np.log(20 / 5)
    given = f"at n = {n} and s = {s}, against an integral."
    return [
        printed(
            "eq. 20",
            f"Pr(y|x) is a trapezium: the learned one's largest miss at n = {n}.",
            0,
            misfit,
            0.01,
        ),
        printed("eq. 21", f"D1 = (1 + 4s²) / 6n {given}", stated[0], d1, 1e-8),
        printed("eq. 22-26", f"D2 = (n - 1)(2s - 1)² / 6n {given}", stated[1], d2, 1e-8),
        printed(
            "eq. 27",
            f"D = (n(2s - 1)² + 4s) / 6n {given}",
            (n * (2 * s - 1) ** 2 + 4 * s) / (6 * n),
            d1 + d2,
            1e-8,
        ),
        printed(
            "eq. 28",
            f"The best s is (n - 1) / 2n, against the learned one at n = {n}.",
            theory.line_overlap(n),
            -0.5 / slope,
            0.004,
        ),
        *(
            printed(
                "eq. 29",
                f"The least D is (2n - 1) / 6n², against training at n = {n}.",
                best,
                total,
                0.01 * best,
            )
            for n, total in trained.items()
            for best in [sum(theory.line_distortion(n))]
        ),
        printed(
            "eq. 29",
            "The error falls as 1 / n: the log-log slope of √D from n = 5 to 20.",
            -1,
            decay / 2,
            0.1,
        ),
        correction("eq. 29", "It is the squared error that does: the slope of D.", -1, decay, 0.1),
    ]


def _probabilities(fits: dict[int, _Fit]) -> Picture:
    figure, axes = panels(1, len(_DRAWN), share=True)
    for ax, n in zip(axes, _DRAWN, strict=True):
        x, p, codes, *_ = fits[n]
        integers = np.arange(-1, 3)
        for colour, firing in zip(COLOURS, p[:, 1:-1].T, strict=False):
            ax.plot(x, firing, color=colour, linewidth=4, alpha=0.5)
        closed = ax.plot(
            x, theory.line_probability(x - integers, n), "--", color=BLACK, linewidth=1
        )
        closed[0].set_label("closed form")
        ax.lines[0].set_label("learned, one colour per code")
        ax.plot(codes[1:-1], np.full(4, -0.06), "^", color=BLACK, label="learned codes")
        ax.set(title=f"n = {n}", xlabel="x")
    axes[0].set_ylabel("Pr(y|x)")
    legend_below(figure, axes[0])
    caption = "More events widen the range of inputs that two neighbouring codes share."
    return Picture.of(figure, "line_probabilities", caption)


def _distortions(fits: dict[int, _Fit]) -> Picture:
    figure, (ax,) = panels(1, 1, (6, 3.8))
    events = np.arange(1, 31)
    closed = np.array([theory.line_distortion(int(n)) for n in events])
    learned = np.array([(fit.d1, fit.d2) for fit in fits.values()])
    curves = [("D", [0, 1], BLUE, "o"), ("D1", [0], GREEN, "x"), ("D2", [1], RED, "s")]
    for label, terms, colour, marker in curves:
        first = int(terms == [1])  # D2 is 0 for one event
        ax.loglog(events[first:], closed[first:, terms].sum(axis=1), color=colour, label=label)
        ax.plot(list(fits)[first:], learned[first:, terms].sum(axis=1), marker, color=colour)
    ax.set(xlabel="events n", ylabel="distortion per unit length")
    ax.set_xticks([1, 2, 3, 5, 10, 20], ["1", "2", "3", "5", "10", "20"])
    ax.legend(frameon=False)
    return Picture.of(
        figure, "line_distortion", "Lines are the closed forms; marks are trained models."
    )
