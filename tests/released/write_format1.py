"""How the files in format1/ were written. It must be run with the jaxvq of commit 61826d8.

The files are the record of what users have stored, so they are never written again.
"""

import subprocess
import sys
from pathlib import Path

import equinox as eqx
import jax
import numpy as np
import optax
import pandas as pd

import jaxvq
from jaxvq import graphs, hard, nn, soft

HERE = Path(__file__).parent / "format1"
KEY = jax.random.key(0)


def estimators():
    return {
        "KMeans": jaxvq.KMeans(6, random_state=0),
        "SOM": jaxvq.SOM((3, 3), random_state=0),
        "NeuralGas": jaxvq.NeuralGas(6, method="online", n_epochs=60, random_state=0),
        "GrowingNeuralGas": jaxvq.GrowingNeuralGas(8, n_epochs=120, random_state=0),
        "GrowingCellStructures": jaxvq.GrowingCellStructures(6, random_state=0),
        "GrowingGrid": jaxvq.GrowingGrid(6, random_state=0),
        "GrowingSOM": jaxvq.GrowingSOM(6, random_state=0),
        "RecruitingRegressor": jaxvq.RecruitingRegressor(6, n_epochs=60, random_state=0),
        "StochasticVQ": jaxvq.StochasticVQ(6, 3, max_iter=200, random_state=0),
        "StochasticVQ-exact": jaxvq.StochasticVQ(6, 3, "exact", random_state=0),
        "Codec": jaxvq.Codec(16, max_iter=8, random_state=0),
    }


def layers():
    def residual():
        return nn.Residual(
            nn.VectorQuantizer(3, 4, update=update, key=KEY)
            for update in (nn.MovingAverage(), nn.GradientUpdate())
        )

    return {
        "layer": eqx.nn.make_with_state(nn.VectorQuantizer)(3, 6, key=KEY),
        "residual": eqx.nn.make_with_state(residual)(),
    }


class VectorQuantizer(eqx.Module):
    """A user's own class, whose name happens to be that of the layer."""

    codes: jax.Array


def training():
    """What a user's training loop stores: filtered copies of a layer, in Adam's state."""
    update = nn.GradientUpdate()
    layer, state = eqx.nn.make_with_state(nn.VectorQuantizer)(3, 6, update=update, key=KEY)
    moments = optax.adam(1e-2).init(eqx.filter(layer, eqx.is_array))
    return moments, layer, state, VectorQuantizer(jax.numpy.arange(3.0))


def trainers(x):
    """The calls below the estimators that a checkpoint may hold. Each gives its error."""

    def start():
        return soft.Quantizer.init(x, 6, 3, codebook=x[:6], key=KEY)

    def train(progress=None):
        adam = optax.adam(1e-2)
        model, _ = soft.train(
            start(), x, adam, steps=200, batch_size=64, key=KEY, progress=progress
        )
        return soft.evaluate(model, x).loss

    def batch(progress=None):
        rule, schedules = hard.NeuralGasRule(), {"width": hard.decay(2, 0.1, 12)}
        found = hard.train_batch(
            rule, x[:6], x, max_iter=12, schedules=schedules, progress=progress
        )
        return found.energies[-1]

    return {"train": train, "train_batch": batch}


def interrupt(fit, path):
    """Press Ctrl-C half way through. Returns the progress calls of a whole run, and those made."""
    whole, calls = [], []
    fit(progress=lambda *_: whole.append(0))

    def stop(*_):
        calls.append(0)
        if len(calls) > len(whole) // 2:
            raise KeyboardInterrupt

    try:
        with jaxvq.checkpoint(path):
            fit(progress=stop)
    except KeyboardInterrupt:
        return len(whole), len(calls)
    raise AssertionError("the fit ended first")


def main():
    rng = np.random.default_rng(0)
    x = 4 * rng.normal(size=(5, 3))[rng.integers(5, size=200)] + rng.normal(size=(200, 3)) + 20
    y, answers = np.sin(x[:, 0]) + x[:, 1], {"x": x}

    for name, model in estimators().items():
        answers[f"{name}.calls"] = interrupt(
            lambda progress, model=model: model.fit(x, y, progress=progress),
            HERE / f"{name}.checkpoint.npz",
        )
        jaxvq.save(model.fit(x, y), HERE / f"{name}.npz")
        answers[f"{name}.score"] = model.score(x, y)
        for method in ("predict", "transform", "encode"):
            if hasattr(model, method):
                answers[f"{name}.{method}"] = np.asarray(getattr(model, method)(x[:20]))
        if hasattr(model, "partial_fit"):
            answers[f"{name}.partial_fit"] = model.partial_fit(x[:20] + 1).codebook_
    model.write(x, HERE / "vectors.jvq")
    answers["vectors"] = model.decode(model.encode(x))

    for name, fit in trainers(x).items():
        answers[f"{name}.calls"] = interrupt(fit, HERE / f"{name}.checkpoint.npz")
        answers[f"{name}.error"] = fit()

    ring = soft.lattice_leak(graphs.ring(3))
    for name, model in {
        "Quantizer": soft.Quantizer.init(x, 6, 3, key=KEY),
        "Quantizer-groups": soft.Quantizer.init(x, 6, 3, "sigmoid", key=KEY, n_groups=2, leak=ring),
        "Chain": soft.Chain.init(x, [6, 3], 2, "softmax", key=KEY),
    }.items():
        jaxvq.save(model, HERE / f"{name}.npz")
        answers[f"{name}.probabilities"] = model.probabilities(x[:20])
        answers[f"{name}.loss"] = soft.loss(model, x)

    rules = [hard.KohonenRule(graphs.ring(6), 0.5), hard.NeuralGasRule(2), hard.KMeansRule()]
    jaxvq.save(rules, HERE / "rules.npz")
    answers["rules"] = [rule.psi(x[:6], x[9]) for rule in rules]
    network = hard.grow(hard.GridGrowth(), x, 6, steps=500, key=KEY)
    jaxvq.save((network, hard.train_batch(rules[2], x[:6], x)), HERE / "results.npz")
    answers["network"] = network.prototypes

    for name, (layer, state) in layers().items():
        for batch in np.split(x, 4):
            _, state = layer(batch, state)
        jaxvq.save((layer, state), HERE / f"{name}.npz")
        out, state = layer(x[:20], state)
        answers[f"{name}.values"], answers[f"{name}.loss"] = out.values, out.loss
        answers[f"{name}.next"] = layer(x[:20], state)[0].values

    jaxvq.save(training(), HERE / "training.npz")

    table = pd.DataFrame((x * [1, 10, 100]).round(2), columns=["length", "width", "mass"])
    table.loc[3, "width"] = np.nan
    table.to_csv(HERE / "table.csv", index=False)
    for command in ["map table.csv -o out", "apply out/model.npz table.csv -o table.applied.csv"]:
        subprocess.run([sys.executable, "-m", "jaxvq", *command.split()], cwd=HERE, check=True)
    (HERE / "out" / "model.npz").rename(HERE / "table.npz")
    subprocess.run(["rm", "-r", HERE / "out"], check=True)
    np.savez_compressed(HERE / "answers.npz", **answers)


if __name__ == "__main__":
    main()
