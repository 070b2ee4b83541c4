"""Train a quantiser inside `jit`, and draw it beside k-means: python docs/draw_quantiser.py PNG"""

import sys

import equinox as eqx
import jax
import matplotlib.pyplot as plt
import numpy as np
import optax
from matplotlib.colors import to_rgba_array

import jaxvq
from jaxvq import soft

N_CODES, N_EVENTS, STEPS = 7, 16, 600
COLOURS = to_rgba_array(jaxvq.plot.cluster_colours(N_CODES))
BLUE, INK = "#0072b2", "#1c2430"

rng, key = np.random.default_rng(0), jax.random.key(0)
angle = rng.uniform(0, 2 * np.pi, 1200)
radius = 1 + 0.25 * np.cos(3 * angle) + 0.04 * rng.normal(size=len(angle))
x = np.float32(radius[:, None] * np.column_stack([np.cos(angle), np.sin(angle)]))
adam = optax.adam(optax.cosine_decay_schedule(0.02, STEPS))


@eqx.filter_jit
def train(model, x):
    def step(carry, _):
        model, state = carry
        loss, gradient = eqx.filter_value_and_grad(soft.loss)(model, x)
        change, state = adam.update(gradient, state)
        return (eqx.apply_updates(model, change), state), (loss, model.codebook)

    state = adam.init(eqx.filter(model, eqx.is_inexact_array))
    (model, _), course = jax.lax.scan(step, (model, state), length=STEPS)
    return model, course


turns = 2 * np.pi * (np.arange(N_CODES) + rng.uniform(0, 0.5, N_CODES)) / N_CODES
huddle = 0.12 * np.column_stack([np.cos(turns), np.sin(turns)])
start = soft.Quantizer.init(x, N_CODES, N_EVENTS, "softmax", key=key, codebook=huddle)
model, (losses, trails) = train(start, x)
kmeans = jaxvq.KMeans(N_CODES, random_state=0).fit(x)

side = np.linspace(-1.6, 1.6, 400)
plane = np.float32(np.stack(np.meshgrid(side, side), axis=-1))
cells = kmeans.predict(plane.reshape(-1, 2)).reshape(plane.shape[:2])
mixtures = np.asarray(model.probabilities(plane)) @ COLOURS
figure, (hard, smooth, curve) = plt.subplots(1, 3, figsize=(11, 3.9), layout="constrained")
for ax, colours, codes, title in [
    (
        hard,
        COLOURS[cells],
        kmeans.codebook_,
        "k-means gives each point one code.\nThat choice has no gradient.",
    ),
    (
        smooth,
        mixtures,
        model.codebook,
        "jaxvq mixes code vectors, and\ngradients move them (in blue).",
    ),
]:
    ax.imshow(colours.clip(0, 1), extent=(*side[[0, -1]],) * 2, origin="lower")
    ax.scatter(*x.T, s=3, color=INK, alpha=0.35, linewidths=0)
    ax.scatter(*codes.T, s=90, color="white", edgecolors=INK, linewidths=1.5, zorder=3)
    ax.set_title(title)
    ax.set_axis_off()
smooth.plot(*np.asarray(trails).T.swapaxes(1, 2), color=BLUE, linewidth=2)

curve.loglog(np.arange(1, STEPS + 1), losses / 2, color=BLUE, linewidth=2)
curve.axhline(floor := kmeans.inertia_ / len(x), color="grey", linestyle=":")
curve.annotate("k-means", (1.2, 1.08 * floor), color="dimgrey")
curve.set(title=f"Adam, inside your own jit\n({N_CODES} codes, {N_EVENTS} drawn for each point)")
curve.set(xlabel="step", ylabel="squared error")
curve.set_yticks(ticks := [0.03, 0.1, 0.3, 1], map(str, ticks))
curve.minorticks_off()
curve.spines[["top", "right"]].set_visible(False)
figure.savefig(sys.argv[1], dpi=100)
print(f"Drew {sys.argv[1]}")
