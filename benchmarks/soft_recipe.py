"""The stochastic quantiser's time to a good model, on data that did not choose its defaults.

    python -m benchmarks.soft_recipe quality     the README's recipe beside k-means
    python -m benchmarks.soft_recipe estimator   a default `StochasticVQ`, in a new process
    python -m benchmarks.soft_recipe peer        the README's recipe beside PyTorch

Further words keep only the data sets whose names hold one of them.
"""

import functools
import sys
from collections.abc import Iterator

import equinox as eqx
import jax
import numpy as np
import optax
from sklearn.cluster import KMeans

from jaxvq import soft

from .harness import Row, duration, race, speed_row, table
from .soft_speed import in_new_process
from .unseen import SETS, Problem, problem

N_EVENTS = 4
ENCODERS = "softmax", "piecewise-linear"
KEY = jax.random.key(0)
_STEPS = (4, 8, 16, 32, 64, 125, 250, 500, 1000)

# From commit 463a785 on an AMD EPYC with AVX-512. The first are the held-out losses of a default
# `StochasticVQ`; the second its seconds and held-out loss on Fashion-MNIST with n = 16.
RELEASED = {
    "Fashion-MNIST": 32.481,
    "MiniLM words": 1.7855,
    "SIFT": 110670.0,
    "TF-IDF topics": 0.053449,
    "power spectra": 0.18883,
    "word counts": 10.452,
    "Pareto": 1.8947,
    "breast cancer": 17861.0,
}
RELEASED_FITS = {"piecewise-linear": (12.6, 27.265), "exact": (24.6, 25.290)}


@eqx.filter_jit
def recipe(x: jax.Array, n_codes: int, encoder: str, rate: jax.Array, steps: int) -> soft.Quantizer:
    model = soft.Quantizer.init(x, n_codes, N_EVENTS, encoder, key=KEY)
    return soft.train(model, x, optax.adam(rate), steps=steps, batch_size=256, key=KEY)[0]


def kmeans_loss(given: Problem) -> float:
    kmeans = KMeans(given.n_codes, random_state=0).fit(given.train)
    return -2 * kmeans.score(given.test) / len(given.test)


def held_out_loss(given: Problem, encoder: str, rate: float = 1e-2) -> float:
    model = recipe(given.train, given.n_codes, encoder, np.array(rate, "f"), 1000)
    return soft.evaluate(model, given.test).loss


def quality(names: list[str]) -> Iterator[Row]:
    """Held-out loss over that of scikit-learn's k-means, with Adam at 1e-2 and at 1e-3."""
    over_released = []
    for name in names:
        train, _, n_codes = given = problem(name)
        kmeans = kmeans_loss(given)
        losses = [
            held_out_loss(given, encoder, rate)
            for encoder in ("piecewise-linear", "softmax")
            for rate in (1e-2, 1e-3)
        ]
        over_released.append(losses[0] / RELEASED[name])
        yield Row(
            f"{name}, {train.shape}, {n_codes} codes",
            " ".join(f"{loss / kmeans:.3f}" for loss in losses),
            target="< 1",
            met=max(losses) < kmeans,
            quality=f"{over_released[-1]:.3f} of the released estimator's",
        )
    median = float(np.median(over_released))
    yield Row(
        "median over the released estimator", f"{median:.3f}", "", "", "≤ 1.02", median <= 1.02
    )


def fit_in_new_process(encoder: str) -> tuple[float, float]:
    """The median seconds of three seeds, and their mean held-out loss."""
    setup = "from benchmarks.unseen import problem\ntrain, test, _ = problem('Fashion-MNIST')"
    fit = f"vq = StochasticVQ(256, 16, {encoder!r}, random_state={{}}).fit(train)"
    runs = [in_new_process(fit.format(seed), setup, "-vq.score(test)") for seed in range(3)]
    return float(np.median([run[0] for run in runs])), float(np.mean([run[2] for run in runs]))


def estimator(_: list[str]) -> Iterator[Row]:
    for encoder, target in {"piecewise-linear": 3, "exact": 4}.items():
        (seconds, loss), (before, old) = fit_in_new_process(encoder), RELEASED_FITS[encoder]
        met = before >= target * seconds and loss <= 1.01 * old
        figures = duration(seconds), duration(before), f"{before / seconds:.2f}x"
        case = f"StochasticVQ(256, 16), {encoder}, 30,000 x 784"
        yield Row(case, *figures, f"≥ {target}x, ≤ 1.01", met, f"D {loss:.4g}, {loss / old:.4f}")


def peer(names: list[str]) -> Iterator[Row]:
    """Each side's time to within 1% of the peer's best held-out loss, its start included.

    The peer's encoder is a softmax, so jaxvq's softmax is the like for it.
    """
    from . import soft_peer

    for name in names:
        given = problem(name)
        setting, goal = soft_peer.quickest(given, N_EVENTS)
        rate, rows = np.array(1e-2, "f"), jax.device_put(given.train)
        steps = {encoder: _steps_to(goal, given, encoder) for encoder in ENCODERS}
        ours = {e: functools.partial(recipe, rows, given.n_codes, e, rate, steps[e]) for e in steps}
        times = race(
            None, **ours, torch=lambda g=given, s=setting: list(soft_peer.run(g, N_EVENTS, s))
        )
        for encoder in ENCODERS:
            share = soft.evaluate(times[encoder].result, given.test).loss / goal
            note = f"{share:.3f} of the goal in {steps[encoder]:,} steps"
            note += f"; the peer takes {setting.steps:,}"
            case = f"{name}, {given.n_codes} codes, {encoder}"
            row = speed_row(case, times[encoder], times["torch"], 10, quality=note)
            yield row if share <= 1 else row._replace(ratio="misses the goal", met=False)


def _steps_to(goal: float, given: Problem, encoder: str) -> int:
    train, test, n_codes = given
    # The steps of a longer run are like those of a shorter one, which spares compiling each.
    start = eqx.filter_jit(soft.Quantizer.init)(train, n_codes, N_EVENTS, encoder, key=KEY)
    descend = functools.partial(soft.train, start, train, _ADAM, batch_size=256, key=KEY)
    enough = (s for s in _STEPS if soft.evaluate(descend(steps=s)[0], test).loss <= goal)
    return next(enough, _STEPS[-1])


_ADAM = optax.adam(1e-2)

if __name__ == "__main__":
    part, *words = sys.argv[1:] or ["quality"]
    chosen = [name for name in SETS if not words or any(word in name for word in words)]
    print(table({"quality": quality, "estimator": estimator, "peer": peer}[part](chosen)))
