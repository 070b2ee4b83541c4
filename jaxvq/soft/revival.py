"""Reseeding dead codes during gradient training."""

import dataclasses
from typing import TypeVar, cast

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from .._core.ops import compiled, control, matmul, split
from .chain import layers_of
from .encoders import AbstractLogitEncoder, Encoder, Linear
from .factorial import Factorial, partition
from .keys import with_key
from .leak import Leaky
from .quantizer import Quantizer
from .stage import AbstractModel

Model = TypeVar("Model", bound=AbstractModel)


@compiled
def revive(model: Model, dead: Bool[Array, " codes"], x: Float[Array, "rows d"]) -> Model:
    """Give each dead code, in turn, the part of the sample `x` that is served worst."""
    for number, layer in enumerate(layers_of(model)):
        own, dead = jnp.split(dead, [len(layer.codes)])
        layer = _revive_layer(layer, own, model.stages(x)[number].x)
        model = eqx.tree_at(lambda m, number=number: layers_of(m)[number], model, layer)
    return cast(Model, model.constrained())


def _revive_layer(layer: Quantizer, dead: Bool[Array, " codes"], x: Array) -> Quantizer:
    (arrays, skeleton), codes = split(layer), jnp.flatnonzero(dead, size=len(dead))

    def one(turn: Array, arrays: list) -> list:
        return split(_revive_one(skeleton.fill(arrays), codes[turn], x))[0]

    return skeleton.fill(control.fori_loop(0, dead.sum(), one, arrays))


def _revive_one(layer: Quantizer, code: Array, x: Float[Array, "rows d"]) -> Quantizer:
    target = x[jnp.argmax(layer.stages(x)[0].errors())]
    codes = layer.codes.at[code].set(target)
    encoder = _wake(layer.encoder, jnp.arange(len(codes)) == code, x, target, layer.codes)
    share = with_key(encoder, None)(x, codes)[:, code]
    centroid = jnp.where(share.sum() > 1e-3, matmul(share, x) / share.sum(), target)
    return dataclasses.replace(layer, encoder=encoder, codes=codes.at[code].set(centroid))


def _wake(
    encoder: Encoder,
    chosen: Bool[Array, " codes"],
    x: Float[Array, "rows d"],
    target: Float[Array, " d"],
    codes: Float[Array, "codes d"],
) -> Encoder:
    """Make the chosen code fire. An encoder without logits has only the moved code to go by."""
    if isinstance(encoder, Leaky):
        inner = _wake(encoder.encoder, chosen, x, target, codes)
        return eqx.tree_at(lambda leaky: leaky.encoder, encoder, inner)
    if isinstance(encoder, Factorial):
        groups = partition(codes.shape, len(encoder.encoders), encoder.blocks)
        parts = [
            _wake(part, chosen[members], x[:, seen], target[seen], codes[members][:, seen])
            for part, (members, seen) in zip(encoder.encoders, groups, strict=True)
        ]
        return Factorial(parts, encoder.blocks)
    if not isinstance(encoder, AbstractLogitEncoder):
        return encoder
    if isinstance(encoder.network, Linear):
        # Split the target's cell: the same logit as its owner, tilted towards the target.
        owner = jnp.argmax(jnp.where(chosen, -jnp.inf, encoder.logits(target[None])[0]))
        weight, away = encoder.network.weight, target - codes[owner]
        tilt = 4 * encoder.logit_gap * away / jnp.maximum(jnp.sum(away**2), 1e-8)
        weight = jnp.where(chosen[:, None], weight[owner] + tilt, weight)
        encoder = dataclasses.replace(encoder, network=Linear(weight))
    logits = encoder.logits(x)
    rival = jnp.where(chosen, -jnp.inf, logits).max(axis=1)
    lead = jnp.where(chosen, logits, 0).sum(axis=1) - rival
    shift = jnp.quantile(lead, 1 - 0.5 / len(codes))  # wins half of an average code's rows
    return dataclasses.replace(encoder, bias=jnp.where(chosen, encoder.bias - shift, encoder.bias))
