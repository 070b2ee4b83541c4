"""How the files beside this one were written: `python write_files.py FORMAT`.

Format 1 needs the jaxvq of commit 61826d8, and format 2 that of 463a785. The files are the record
of what users have stored, so they are never written again.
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

KEY = jax.random.key(0)


def folder(version):
    return Path(__file__).parent / f"format{version}"


def estimators(version):
    first = {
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
    if version == 1:
        return first
    return {
        "KMeans-cosine": jaxvq.KMeans(6, metric="cosine", n_init=2, random_state=0),
        "KMeans-gaps": jaxvq.KMeans(6, allow_missing=True, random_state=0),  # it makes trials
        "StochasticVQ-map": jaxvq.StochasticVQ(shape=(2, 3), max_iter=200, random_state=0),
        "StochasticVQ-groups": jaxvq.StochasticVQ(
            6, 3, "softmax", n_groups=2, max_iter=200, n_init=2, metric="cosine", random_state=0
        ),
        "SequenceVQ": jaxvq.SequenceVQ(4, random_state=0),
        "SequenceVQ-causal": jaxvq.SequenceVQ(4, 2, "softmax", random_state=0),
    } | first


def rows_for(name, x):
    if name != "KMeans-gaps":
        return x
    return np.where(np.arange(x.size).reshape(x.shape) % 17, x, np.nan)


def wide_rows(x):
    """Enough features for a codec with a trellis."""
    return np.sin(x @ np.arange(1, 73).reshape(3, 24) / 100)


def layers(version):
    def residual():
        return nn.Residual(
            nn.VectorQuantizer(3, 4, update=update, key=KEY)
            for update in (nn.MovingAverage(), nn.GradientUpdate())
        )

    first = {
        "layer": eqx.nn.make_with_state(nn.VectorQuantizer)(3, 6, key=KEY),
        "residual": eqx.nn.make_with_state(residual)(),
    }
    if version == 1:
        return first
    return first | {"bottleneck": eqx.nn.make_with_state(nn.SoftQuantizer)(3, 6, 2, key=KEY)}


def own_loop(x, encoder):
    """What a user's loop over `soft.loss` stores: a quantiser, and Adam's filtered copies of it."""
    if encoder == "network":
        encoder = soft.SoftmaxEncoder.of(eqx.nn.MLP(3, 6, 4, 1, key=KEY), 6)
    model = soft.Quantizer.init(x, 6, 3, encoder, key=KEY)
    return model, optax.adam(1e-2).init(eqx.filter(model, eqx.is_inexact_array))


def own_step(model, moments, x):
    change, moments = optax.adam(1e-2).update(eqx.filter_grad(soft.loss)(model, x), moments)
    return eqx.apply_updates(model, change), moments


class VectorQuantizer(eqx.Module):
    """A user's own class, whose name happens to be that of the layer."""

    codes: jax.Array


def training():
    """What a user's training loop stores: filtered copies of a layer, in Adam's state."""
    update = nn.GradientUpdate()
    layer, state = eqx.nn.make_with_state(nn.VectorQuantizer)(3, 6, update=update, key=KEY)
    moments = optax.adam(1e-2).init(eqx.filter(layer, eqx.is_array))
    return moments, layer, state, VectorQuantizer(jax.numpy.arange(3.0))


def trainers(x, version):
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

    def alternate(progress=None):
        model = soft.Quantizer.init(x, 6, 3, "exact", codebook=x[:6], key=KEY)
        return soft.alternate(model, x, progress=progress)[1].loss[-1]

    first = {"train": train, "train_batch": batch}
    return first if version == 1 else first | {"alternate": alternate}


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


def main(version):
    here, rng = folder(version), np.random.default_rng(0)
    x = 4 * rng.normal(size=(5, 3))[rng.integers(5, size=200)] + rng.normal(size=(200, 3)) + 20
    y, answers = np.sin(x[:, 0]) + x[:, 1], {"x": x}

    for name, model in estimators(version).items():
        rows = rows_for(name, x)
        answers[f"{name}.calls"] = interrupt(
            lambda progress, model=model, rows=rows: model.fit(rows, y, progress=progress),
            here / f"{name}.checkpoint.npz",
        )
        jaxvq.save(model.fit(rows, y), here / f"{name}.npz")
        answers[f"{name}.score"] = model.score(x, y)
        for method in ("predict", "transform", "encode"):
            if hasattr(model, method):
                answers[f"{name}.{method}"] = np.asarray(getattr(model, method)(x[:20]))
        if hasattr(model, "partial_fit"):
            answers[f"{name}.partial_fit"] = model.partial_fit(x[:20] + 1).codebook_
    model.write(x, here / "vectors.jvq")
    answers["vectors"] = model.decode(model.encode(x))

    for name, fit in trainers(x, version).items():
        answers[f"{name}.calls"] = interrupt(fit, here / f"{name}.checkpoint.npz")
        answers[f"{name}.error"] = fit()

    ring = soft.lattice_leak(graphs.ring(3))
    for name, model in {
        "Quantizer": soft.Quantizer.init(x, 6, 3, key=KEY),
        "Quantizer-groups": soft.Quantizer.init(x, 6, 3, "sigmoid", key=KEY, n_groups=2, leak=ring),
        "Chain": soft.Chain.init(x, [6, 3], 2, "softmax", key=KEY),
    }.items():
        jaxvq.save(model, here / f"{name}.npz")
        answers[f"{name}.probabilities"] = model.probabilities(x[:20])
        answers[f"{name}.loss"] = soft.loss(model, x)

    rules = [hard.KohonenRule(graphs.ring(6), 0.5), hard.NeuralGasRule(2), hard.KMeansRule()]
    jaxvq.save(rules, here / "rules.npz")
    answers["rules"] = [rule.psi(x[:6], x[9]) for rule in rules]
    network = hard.grow(hard.GridGrowth(), x, 6, steps=500, key=KEY)
    jaxvq.save((network, hard.train_batch(rules[2], x[:6], x)), here / "results.npz")
    answers["network"] = network.prototypes

    for name, (layer, state) in layers(version).items():
        for batch in np.split(x, 4):
            _, state = layer(batch, state)
        jaxvq.save((layer, state), here / f"{name}.npz")
        out, state = layer(x[:20], state)
        answers[f"{name}.values"], answers[f"{name}.loss"] = out.values, out.loss
        answers[f"{name}.next"] = layer(x[:20], state)[0].values

    jaxvq.save(training(), here / "training.npz")

    if version > 1:
        codec = jaxvq.Codec(96, metric="cosine", max_iter=4, random_state=0).fit(wide_rows(x))
        codec.write(wide_rows(x), here / "trellis.jvq")
        answers["trellis"] = codec.decode(codec.encode(wide_rows(x)))
        for encoder in "softmax", "network":
            jaxvq.save(stored := own_step(*own_loop(x, encoder), x), here / f"loop-{encoder}.npz")
            answers[f"loop-{encoder}.next"] = own_step(*stored, x)[0].probabilities(x[:20])

    table = pd.DataFrame((x * [1, 10, 100]).round(2), columns=["length", "width", "mass"])
    table.loc[3, "width"] = np.nan
    table.to_csv(here / "table.csv", index=False)
    for command in ["map table.csv -o out", "apply out/model.npz table.csv -o table.applied.csv"]:
        subprocess.run([sys.executable, "-m", "jaxvq", *command.split()], cwd=here, check=True)
    (here / "out" / "model.npz").rename(here / "table.npz")
    subprocess.run(["rm", "-r", here / "out"], check=True)
    np.savez_compressed(here / "answers.npz", **answers)


if __name__ == "__main__":
    main(int(sys.argv[1]))
