"""Reseeding dead codes during gradient training."""

import dataclasses
from typing import Any, TypeVar, cast

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from .._core.ops import AnyArray, compiled, control, is_traced, matmul, search, split
from .chain import layers_of
from .coordinates import LocalCodes, is_local, map_local, moved_to, plain
from .encoders import AbstractLogitEncoder, Encoder, Linear
from .evaluation import FIRING
from .factorial import Factorial, partition
from .implicit import unless_differentiated
from .keys import with_key
from .leak import Leaky
from .quantizer import Quantizer
from .stage import AbstractModel

Model = TypeVar("Model", bound=AbstractModel)

_PATIENCE = 12  # a living code misses so many rows by chance once in e^12 times
_LEAN = 0.1
_RARE = 1 / 16  # of an even share: what a code is due if its starting cell is empty or unknown


def missed_after(
    missed: Float[Array, " codes"],
    model: AbstractModel,
    usage: Float[Array, "steps codes"],
    n_rows: Any,
) -> Float[Array, " codes"]:
    """The rows that each code has missed, after more steps of so many rows.

    A code is due its starting cell's share of them. So one that serves a single far row is not
    taken for dead while it waits for that row.
    """
    due = jnp.concatenate([shares_of(layer) for layer in layers_of(model)])

    def add(total: Array, shortfall: Array) -> tuple[Array, None]:
        return jnp.maximum(total + shortfall.astype(total.dtype), 0), None

    return control.scan(add, missed, n_rows * (due - usage / FIRING))[0]


def is_dead(missed: Float[AnyArray, " codes"]) -> Bool[AnyArray, " codes"]:
    return missed > _PATIENCE


@compiled
def revive(
    model: Model, missed: Float[Array, " codes"], x: Float[Array, "rows d"]
) -> tuple[Model, Float[Array, " codes"]]:
    """Give each dead code, in turn, the part of the sample `x` that is served worst."""
    dead = is_dead(missed)
    for number, layer in enumerate(layers_of(model)):
        own, dead = jnp.split(dead, [layer.outline.shape[0]])
        revived = _revive_layer(plain(layer), own, model.stages(x)[number].x)
        layer = _in_neighbours_units(moved_to(layer, revived), own, revived.codes)
        model = eqx.tree_at(lambda m, number=number: layers_of(m)[number], model, layer)
    return cast(Model, model.constrained()), jnp.where(is_dead(missed), 0, missed)


def may_revive(model: AbstractModel) -> Any:
    """A revived code gets new coordinates, which are constants and would lose its derivative."""
    moves = [c.move for layer in layers_of(model) if is_local(c := layer.held("codes"))]
    return unless_differentiated(1, moves) > 0 if is_traced(moves) else True


def shares_of(layer: Quantizer) -> Float[Array, " codes"]:
    """The part of the rows that each code is due."""
    codes, (n_codes, _) = layer.held("codes"), layer.outline.shape
    dtype, known = layer.units.dtype, isinstance(codes, LocalCodes)
    share = codes.share.astype(dtype) if known else jnp.zeros(n_codes, dtype)
    return jnp.where(share > 0, share, _RARE / n_codes)


def _in_neighbours_units(
    layer: Quantizer, moved: Bool[Array, " codes"], codes: Float[Array, "codes d"]
) -> Quantizer:
    """Codes that have moved take the coordinates of the nearest in their group that has not."""
    n_encoders = sum(map(is_local, jax.tree.leaves(layer.held("encoder"), is_leaf=is_local)))
    n_groups, donors = max(1, n_encoders), []
    for own, flags in zip(jnp.split(codes, n_groups), jnp.split(moved, n_groups), strict=True):
        apart = jnp.where(flags, 4 * jnp.sum(jnp.ptp(own, axis=0) ** 2), 0)
        donors.append(jnp.where(flags, search(own, own, 1, apart)[0][:, 0], jnp.arange(len(own))))
    every = jnp.concatenate([len(part) * group + part for group, part in enumerate(donors)])
    in_turn = iter([*donors[:n_encoders], every])
    return map_local(lambda local: local.in_units_of(next(in_turn)), layer)


def _revive_layer(layer: Quantizer, dead: Bool[Array, " codes"], x: Array) -> Quantizer:
    (arrays, skeleton), codes = split(layer), jnp.flatnonzero(dead, size=len(dead))

    def one(turn: Array, arrays: list) -> list:
        return split(_revive_one(skeleton.fill(arrays), codes[turn], x))[0]

    return skeleton.fill(control.counted_loop(dead.sum(), len(dead), one, arrays))


def _revive_one(layer: Quantizer, code: Array, x: Float[Array, "rows d"]) -> Quantizer:
    errors = layer.stages(x)[0].errors()
    target = x[jnp.argmax(errors)]
    codes = layer.codes.at[code].set(target)
    encoder = _wake(layer.encoder, jnp.arange(len(codes)) == code, x, target, layer.codes)
    p, per_event = with_key(encoder, None)(x, codes), 1 / layer.n_events
    # The best place for this code, while the others and the encoder stay as they are.
    share, aim = p[:, code], x - (1 - per_event) * matmul(p, codes)
    mass = jnp.sum(share * (per_event + (1 - per_event) * share))
    best = target + matmul(share, aim - per_event * target) / jnp.maximum(mass, 1e-3)
    woken = dataclasses.replace(layer, encoder=encoder, codes=codes.at[code].set(best))
    is_harmless = woken.stages(x)[0].errors().sum() <= (1 + 1 / len(codes)) * errors.sum()
    (new, skeleton), old = split(woken), split(layer)[0]
    return skeleton.fill(jnp.where(is_harmless, a, b) for a, b in zip(new, old, strict=True))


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
    if not isinstance(encoder.network, Linear):
        logits = encoder.logits(x)
        lead = jnp.where(chosen, logits, 0).sum(1) - jnp.where(chosen, -jnp.inf, logits).max(1)
        shift = jnp.quantile(lead, 1 - 0.5 / len(codes))  # wins half of an average code's rows
        return dataclasses.replace(encoder, bias=encoder.bias - chosen * shift)
    # It shares the cell of the target's best code, leaning a little towards the second best. A
    # logit that is steeper than both would capture whatever lies far out.
    rivals = jnp.where(chosen, -jnp.inf, encoder.logits(target[None])[0])
    pair = jax.lax.top_k(rivals, min(2, len(rivals)))[1]
    weight, bias, owner = encoder.network.weight, encoder.bias, pair[0]
    tilt = _LEAN * (weight[pair[-1]] - weight[owner])
    weight = jnp.where(chosen[:, None], weight[owner] + tilt, weight)
    bias = jnp.where(chosen, bias[owner] - jnp.sum(tilt * codes[owner]), bias)
    return dataclasses.replace(encoder, network=Linear(weight), bias=bias)
