"""What Luttrell leaves out: a Markov prior over the events, on a toy signal and on a real one."""

import matplotlib.cbook
import numpy as np
import scipy
from jaxtyping import Float, Int
from sklearn.metrics import adjusted_rand_score

from ... import plot
from ...estimators import KMeans, SequenceVQ
from .drawing import BLUE, GREY, RED, Picture, panels
from .findings import LUTTRELL, Finding, Study, further

CORNERS = np.array([[0.0, 0], [2, 0], [2, 2], [0, 2]])
ROUND_THE_SQUARE = 0.95 * np.eye(4) + 0.05 * np.roll(np.eye(4), 1, axis=1)
_PLACE = "conclusions"

Curves = dict[str, Float[np.ndarray, "sizes 2"]]
"""For each way to code a signal, the squared error and the bits of a step at several sizes."""


def study() -> Study:
    x, states = walk(CORNERS, ROUND_THE_SQUARE, 20_000, np.random.default_rng(0))
    models = {
        "k-means": KMeans(4, random_state=0).fit(x),
        "causal encoder": SequenceVQ(4, encoder="softmax", random_state=0).fit(x),
        "exact encoder": SequenceVQ(4, random_state=0).fit(x),
    }
    scores = {name: adjusted_rand_score(states, model.labels_) for name, model in models.items()}
    scores["filter"] = adjusted_rand_score(states, forward_filter(CORNERS, ROUND_THE_SQUARE, x))
    curves = rate_curves(*_membrane(), sizes=(4, 8, 16, 32))
    return Study(
        LUTTRELL,
        "Time",
        "The paper leaves out temporal information. Here the events are sent in a Markov code, "
        "and training lowers the same description length. The toy signal goes round four unit "
        "Gaussians on a square of side 2, and stays with a chance of 0.95. A score is the adjusted "
        "Rand index against its true states. The real signal is matplotlib's recording of a "
        "membrane potential, two samples to a step, with alternate stretches for training and "
        "testing.",
        [*_toy_findings(scores), *_real_findings(curves)],
        [_picture(x[:400], models, curves)],
    )


def walk(
    means: Float[np.ndarray, "states d"],
    transitions: Float[np.ndarray, "states states"],
    steps: int,
    rng: np.random.Generator,
) -> tuple[Float[np.ndarray, "steps d"], Int[np.ndarray, " steps"]]:
    """A Markov chain's states, and their means with unit noise."""
    below, states = transitions.cumsum(axis=1)[:, :-1], [rng.integers(len(means))]
    for chance in rng.random(steps - 1):
        states.append(below[states[-1]].searchsorted(chance))
    return means[states] + rng.normal(size=(steps, means.shape[1])), np.array(states)


def forward_filter(
    means: Float[np.ndarray, "states d"],
    transitions: Float[np.ndarray, "states states"],
    x: Float[np.ndarray, "steps d"],
) -> Int[np.ndarray, " steps"]:
    """The true model's likeliest state given the steps so far: the best that a causal rule does."""
    likelihoods = scipy.special.softmax(-(scipy.spatial.distance.cdist(x, means) ** 2) / 2, axis=1)
    belief, states = np.ones(len(means)), []
    for likelihood in likelihoods:
        belief = likelihood * (belief @ transitions)
        belief /= belief.sum()
        states.append(belief.argmax())
    return np.array(states)


def rate_curves(train: list[np.ndarray], test: list[np.ndarray], sizes: tuple[int, ...]) -> Curves:
    """On the test sequences, with every code and table of probabilities from the training ones."""
    points: dict[str, list] = {"static": [], "static, then a Markov code": [], "SequenceVQ": []}
    for size in sizes:
        static = KMeans(size, random_state=0).fit(np.concatenate(train))
        known, new = ([static.predict(each) for each in part] for part in (train, test))
        error = -static.score(rows := np.concatenate(test)) / len(rows)
        pairs = np.full((size, size), 1 / size)  # as `SequenceVQ` adds
        for codes in known:
            np.add.at(pairs, (codes[:-1], codes[1:]), 1)
        alone, after = -np.log2(pairs.sum(0) / pairs.sum()), -np.log2(pairs / pairs.sum(1)[:, None])
        linked = sum(alone[codes[0]] + after[codes[:-1], codes[1:]].sum() for codes in new)
        cost = SequenceVQ(size, noise="round", random_state=0).fit(train).cost(test)
        bits = alone[np.concatenate(new)].mean(), linked / len(rows), cost.event_bits
        for curve, *point in zip(points.values(), (error, error, cost.d1 / 2), bits, strict=True):
            curve.append(point)
    return {name: np.array(curve) for name, curve in points.items()}


def bits_at(curve: Float[np.ndarray, "sizes 2"], error: float) -> float:
    """By interpolation in the logarithm of the error; NaN outside the curve."""
    errors, bits = curve[np.argsort(curve[:, 0])].T
    return float(np.interp(np.log(error), np.log(errors), bits, left=np.nan, right=np.nan))


def _membrane() -> tuple[list[np.ndarray], list[np.ndarray]]:
    samples = np.fromfile(matplotlib.cbook.get_sample_data("membrane.dat", asfileobj=False), "<f4")
    stretches = list(samples.reshape(12, -1, 2))
    return stretches[::2], stretches[1::2]


def _toy_findings(scores: dict[str, float]) -> list[Finding]:
    return [
        further(
            _PLACE,
            "k-means, which ignores time, scores little.",
            0.45,
            scores["k-means"],
            relation="≤",
        ),
        further(
            _PLACE,
            "The exact encoder finds the states.",
            0.9,
            scores["exact encoder"],
            relation="≥",
        ),
        further(
            _PLACE,
            "The causal encoder finds most of them.",
            0.65,
            scores["causal encoder"],
            relation="≥",
        ),
        further(
            _PLACE, "The true model's forward filter, for comparison.", 0.8, scores["filter"], 0.03
        ),
    ]


def _real_findings(curves: Curves) -> list[Finding]:
    error, bits = curves["SequenceVQ"][1]
    return [
        further(
            _PLACE,
            f"On the recording, 8 codes take fewer bits a step than '{name}' at equal error.",
            bits_at(curve, error),
            bits,
            relation="≤",
        )
        for name, curve in curves.items()
        if name != "SequenceVQ"
    ]


def _picture(x: np.ndarray, models: dict, curves: Curves) -> Picture:
    figure, axes = panels(3, 2, (5.2, 1.75))
    for ax, (name, model) in zip(axes[::2], models.items(), strict=True):
        plot.codes_over_time(model, x, ax=ax).set(title=name, xlabel="")
        ax.get_legend().remove()  # pyright: ignore[reportOptionalMemberAccess]
    axes[4].set(xlabel="step")
    for ax in axes[1::2]:
        ax.remove()
    ax = figure.add_subplot(axes[0].get_gridspec()[:, 1])  # pyright: ignore[reportOptionalSubscript]
    for (name, curve), colour in zip(curves.items(), (GREY, BLUE, RED), strict=True):
        ax.semilogx(*curve.T, "o-", color=colour, label=name)
    ax.set(title="a membrane potential", xlabel="squared error of a step", ylabel="bits a step")
    ax.set_ylim(bottom=0)
    ax.set_xticks(ticks := [0.0005, 0.001, 0.002], [f"{tick:g}" for tick in ticks])
    ax.minorticks_off()
    ax.spines[["top", "right"]].set_visible(False)
    ax.legend(frameon=False)
    return Picture.of(
        figure,
        "time",
        "Left: the toy signal's two features, over a colour for each step's code. Right: bits "
        "against error on the recording, with 4, 8, 16 and 32 codes.",
    )
