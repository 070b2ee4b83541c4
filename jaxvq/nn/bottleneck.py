"""The soft quantiser as a layer, with true gradients."""

from collections.abc import Hashable
from typing import NamedTuple, final

import equinox as eqx
import jax
import jax.numpy as jnp
from jax.lax import stop_gradient
from jaxtyping import Array, ArrayLike, Bool, Float, Int, PRNGKeyArray

from .. import soft
from .._core.data import Constant, Scalar, check_count, check_factor, held, value_of
from .._core.ops import Shards, by_shard, compiled, control, matmul
from ..soft.simplex import softmax
from .batch import Batch, perplexity, with_axis
from .codebook_layer import COMMITTING_STEPS, AbstractCodebookLayer, given_codebook
from .events import Fired
from .interface import NO_CODE, Quantized, at_least_float32, checked_input
from .memory import SHIFT_GAIN, Memory
from .updates import Revival

_SHARPNESS = 1.5  # the logit that a code loses at the typical distance to the nearest code
_RATE = 0.1  # the weight of each batch in the running statistics
_LEAST_CELL = 1e-4  # as a share of the variance; logits would be lost in rounding below it
_WILD = 30  # in spreads from the mean; a row or a code beyond this takes no part in the units
_OUTERMOST = 3  # in spreads; such rows are set aside to find the spread of the rest
_TRIMMINGS = 2  # the wildest rows hide the next
_RECENT = 0.1  # what the count of a wild event fades to in about 200 batches


@final
class SoftQuantizer(AbstractCodebookLayer):
    r"""A bottleneck that is a smooth function in training, and gives discrete codes in inference.

    Build and call it as a `VectorQuantizer`. It works on u, which is z less its mean and over its
    spread: the batch's own in training, running ones in inference. An event has
    $p_y \propto \exp(-1.5 \|u - c_y\|^2 / s)$, where s is the recent mean squared distance to the
    nearest code. In training it stands for the code vectors' mean, weighted by $p_y / e_y$, with
    exponential noise e (Jang, Gu and Poole's Gumbel-softmax). Each of several events aims at what
    the earlier ones missed. The noise comes from the call's `key`, or else from the state.
    A wild vector, over 30 spreads from the rest, counts in neither the units nor the loss.

    Args:
        dim: The number of features, on the last axis of z.
        n_codes: The size of the codebook, which your optimiser trains through `shift`.
        n_events: How many codes are averaged. With more than one, codes gain a last axis.
        commitment: The weight of D1 + D2 over the variance of z, which fades in over 1,000
            batches. The default suits a mean squared error on data of about unit range.
        codebook: Codes to start from, in the units of z. By default they start at random.
        axis_name: The `shard_map`, `pmap` or `vmap` axis over which the batch is split.
        inference: Give discrete codes and keep the state. `eqx.nn.inference_mode` sets this.
        key: Decides the start, the revivals, and the noise of calls without a key.
    """

    dim: int = eqx.field(static=True)
    n_codes: int = eqx.field(static=True)
    n_events: int = eqx.field(static=True)
    commitment: float | Constant
    axis_name: Hashable | None = eqx.field(static=True)
    shift: Float[Array, "codes dim"]
    memory: eqx.nn.StateIndex[Memory]  # its codebook is in the units of u, and its level is s
    inference: bool

    def __init__(
        self,
        dim: int,
        n_codes: int,
        n_events: int = 1,
        *,
        commitment: Scalar = 0.005,
        codebook: Float[ArrayLike, "codes dim"] | None = None,
        axis_name: Hashable | None = None,
        inference: bool = False,
        key: PRNGKeyArray,
    ):
        self.dim, self.n_codes = check_count(dim, "dim"), check_count(n_codes, "n_codes")
        self.n_events = check_count(n_events, "n_events")
        self.commitment = held(check_factor(commitment, "commitment"))
        self.axis_name, self.inference = axis_name, inference
        shape, (code_key, memory_key) = (self.n_codes, self.dim), jax.random.split(key)
        # Codes taken from the first batch would depend on z, and its gradient would not be the true
        # one. So they start at random, and revival moves those that go unused.
        codes = jax.random.normal(code_key, shape) / 2
        self.shift = jnp.zeros_like(codes)
        memory = Memory.fresh(codes, codebook is None, None, memory_key)
        level = memory.level + self.dim * self.n_events
        memory = memory._replace(spread=memory.spread + 1, level=level)
        if codebook is not None:  # in units of their own, until there is a batch
            given = given_codebook(codebook, shape)
            units = _units_of(Batch(given, jnp.ones(len(given), bool), Shards()), memory)
            memory = memory._replace(codebook=units.enter(given), **units._asdict())
        self.memory = eqx.nn.StateIndex(memory)

    @property
    def is_straight_through(self) -> bool:
        return False

    def codebook(self, state: eqx.nn.State) -> Float[Array, "codes dim"]:
        """The codes that inference uses, in the units of z."""
        return _codebook(self._memory(state), self.shift)

    def probabilities(
        self,
        z: Float[ArrayLike, "*batch dim"],
        state: eqx.nn.State,
        *,
        mask: Bool[ArrayLike, "*batch"] | None = None,
    ) -> Float[Array, "... codes"]:
        """Pr(y|x), in the shape of `out.codes` with one more axis for the codes.

        It is in the units that a call on this batch would use, has no noise, and has true gradients
        for z and the codes. Of several events, each has its distribution given the chosen others.
        A masked vector gets zeros. The state is not used up, so ask before you call the layer.
        """
        return _probabilities(self, *checked_input(self, z, mask), self._memory(state))

    def _view(self, batch: Batch, memory: Memory) -> "_View":
        running = _Units(memory.origin, memory.spread)
        codes = memory.codebook + SHIFT_GAIN * at_least_float32(self.shift)
        if self.inference:
            tame, units = batch, running
        elif len(batch.x) == 1 and not batch.shards.axes:
            raise ValueError(
                "In training, a SoftQuantizer takes its units from the batch, and got one vector. "
                "Call it on the whole batch, or under vmap give it the axis_name."
            )
        else:
            tame = batch._replace(valid=batch.valid & ~_is_wild(batch))
            units = _units_of(tame, memory)
            is_fixed = (_is_far(codes) | ~memory.is_placed)[:, None]
            codes = jnp.where(is_fixed, units.enter(running.leave(codes)), codes)
        u = units.enter(jnp.where(batch.valid[:, None], batch.x, units.origin))
        is_near = ~_is_far(codes)[:, None]
        centre = jnp.where(is_near, codes, 0).sum(axis=0) / jnp.maximum(is_near.sum(), 1)
        events = soft.choose_events(u, codes, self.n_events, origin=centre)
        return _View(tame, units, u, codes, centre, events)

    def _quantize(
        self, shards: Shards, z: Array, mask: Array, memory: Memory, key: PRNGKeyArray | None
    ) -> tuple[Quantized, Memory]:
        batch = Batch.of(z, mask, memory.codebook.dtype, shards)
        tame, units, u, codes, _, events = view = self._view(batch, memory)
        errors = Fired(events).distortion(u, codes)
        if self.inference:
            values = soft.mean_code(events, _codebook(memory, self.shift))
        else:
            keys = batch.own_share(jax.random.split, memory.key(0) if key is None else key)
            mixed, expected = _relaxed(view, _SHARPNESS / memory.level, keys)
            values = jnp.where(tame.valid[:, None], mixed, soft.mean_code(events, codes))
            values, errors = units.leave(values), jnp.where(tame.valid, expected, errors)

        hits, valid = batch.hits(events, self.n_codes), batch.valid[:, None]
        values = jnp.where(valid, values, jnp.where(mask.reshape(-1, 1), jnp.nan, 0))
        weight = value_of(self.commitment) * memory.ramp(COMMITTING_STEPS)
        out = Quantized(
            values=values.reshape(z.shape).astype(z.dtype),
            codes=jnp.where(valid, events, NO_CODE).reshape(mask.shape + self.code_shape),
            loss=weight * tame.mean(errors) / self.dim,
            perplexity=perplexity(hits),
            distortion=units.spread**2 * batch.mean(errors),
        )
        if self.inference:
            return out, memory
        return out, _learnt(memory, batch, view, hits, self.shift)


class _Units(NamedTuple):
    origin: Float[Array, " d"]
    spread: Float[Array, ""]

    def enter(self, x: Float[Array, "rows d"]) -> Float[Array, "rows d"]:
        return (x - self.origin) / self.spread

    def leave(self, u: Float[Array, "rows d"]) -> Float[Array, "rows d"]:
        return self.origin + self.spread * u


class _View(NamedTuple):
    """A batch and the codes, in the units of one call."""

    tame: Batch  # the rows that are not wild, in the units of z
    units: _Units
    u: Float[Array, "rows d"]
    codes: Float[Array, "codes d"]
    centre: Float[Array, " d"]  # of the codes that are not far out
    events: Int[Array, "rows n"]

    def distances(self, points: Float[Array, "rows d"]) -> Float[Array, "rows codes"]:
        """Squared, from each point to each code."""
        points, codes = points - self.centre, self.codes - self.centre
        lengths = jnp.sum(points**2, axis=1, keepdims=True) + jnp.sum(codes**2, axis=1)
        return lengths - 2 * matmul(points, codes.T)


def _units_of(batch: Batch, memory: Memory) -> _Units:
    """The batch's mean and spread. Rows that are alike to rounding keep the running spread."""
    origin = batch.mean(batch.x)
    variance = batch.scatter(origin) / len(origin)
    return _Units(
        origin, jnp.sqrt(jnp.where(_varies(origin, variance), variance, memory.spread**2))
    )


def _varies(origin: Float[Array, " d"], variance: Float[Array, ""]) -> Bool[Array, ""]:
    return variance > jnp.mean((4 * jnp.finfo(origin.dtype).eps * origin) ** 2)


def _is_wild(batch: Batch) -> Bool[Array, " rows"]:
    """Whether a row lies far out, by the spread that is left once the outermost are set aside."""

    def measured(core: Batch) -> tuple[Array, Array, Array]:
        origin = core.mean(core.x)
        squares = jnp.mean((core.x - origin) ** 2, axis=1)
        return origin, squares, core.mean(squares)

    core = batch._replace(x=stop_gradient(batch.x))
    for _ in range(_TRIMMINGS):
        _, squares, variance = measured(core)
        core = core._replace(valid=core.valid & (squares <= _OUTERMOST**2 * variance))
    origin, squares, variance = measured(core)
    return _varies(origin, variance) & (squares > _WILD**2 * variance)


def _is_far(codes: Float[Array, "codes d"]) -> Bool[Array, " codes"]:
    """Such a code keeps its place in z, since any change of units would move it a long way."""
    return jnp.mean(codes**2, axis=1) > _WILD**2


def _learnt(memory: Memory, batch: Batch, view: _View, hits: Array, shift: Array) -> Memory:
    """The memory after a training batch."""
    x, u, shift = stop_gradient((batch.x, view.u, SHIFT_GAIN * at_least_float32(shift)))
    units, codes, events = stop_gradient((view.units, view.codes, view.events))
    tame, has_rows = view.tame._replace(x=u), batch.size() > 0
    rate = jnp.where(has_rows, jnp.maximum(_RATE, 1 / (memory.steps + 1)), 0)
    running = _Units(
        memory.origin + rate * (units.origin - memory.origin),
        memory.spread ** (1 - rate) * units.spread**rate,  # geometric, to damp outliers
    )
    misses = tame.mean(Fired(events).distortion(tame.x, codes))
    cell = jnp.maximum(events.shape[1] ** 2 * misses / 2, _LEAST_CELL * x.shape[1])
    revived = Revival()(memory._replace(codebook=codes).aged(hits), tame, events)

    # No optimiser could carry a code out to wild rows. One that they fire again jumps to them.
    wild = Batch(x, batch.valid & ~tame.valid, batch.shards)
    wild_hits = wild.hits(events, len(codes))
    means = wild.sum_by_code(x, events, len(codes)) / jnp.maximum(wild_hits, 1)[:, None]
    jumps = (wild_hits > 0) & ((memory.counts > _RECENT) | _is_far(codes))
    codes = revived.codebook
    codes = jnp.where(_is_far(codes)[:, None], running.enter(units.leave(codes)), codes)
    codes = jnp.where(jumps[:, None], running.enter(means), codes)
    is_moved = has_rows & (jumps | _is_far(view.codes) | ~memory.is_placed)
    codebook = memory.codebook + (revived.codebook - stop_gradient(view.codes))
    return revived._replace(
        codebook=jnp.where(is_moved[:, None], codes - shift, codebook),
        is_placed=memory.is_placed | has_rows,
        counts=jnp.where(wild_hits > 0, 1, memory.counts * (1 - _RATE * rate)),
        level=memory.level + rate * (cell - memory.level),
        **running._asdict(),
    )


def _relaxed(
    view: _View, beta: Float[Array, ""], keys: PRNGKeyArray
) -> tuple[Float[Array, "rows d"], Float[Array, " rows"]]:
    """A smooth, noisy form of the greedy choice of n events: their mean, and its D1 + D2."""
    codes, centre, n = view.codes, view.centre, view.events.shape[1]
    u = jnp.where(view.tame.valid[:, None], view.u, 0)

    def fire(wanted: Array, event: Array | int) -> tuple[Array, Array]:
        def noise(key: PRNGKeyArray) -> Array:
            return jax.random.exponential(jax.random.fold_in(key, event), (len(codes),), u.dtype)

        distances = view.distances(wanted)
        p = softmax(-beta * distances)
        # The largest weight is an exact draw from p. Without noise, the decoder would learn to read
        # exact mixtures, which no discrete code can carry.
        weights = p / (jax.vmap(noise)(keys) + jnp.finfo(u.dtype).eps)
        missed = wanted - matmul(weights, codes) / weights.sum(axis=1, keepdims=True)
        return missed, 2 * jnp.sum(p * distances, axis=1)

    wanted = n * u - (n - 1) * centre  # the mean code stands in for events still to come
    if n > 1:
        wanted = control.fori_loop(0, n - 1, lambda i, left: fire(left, i)[0] + centre, wanted)
    missed, errors = fire(wanted, n - 1)
    return u - missed / n, errors / n**2


@compiled
def _probabilities(layer: SoftQuantizer, z: Array, mask: Array, memory: Memory) -> Array:
    def on_device(shards: Shards, rows: tuple, layer: SoftQuantizer, memory: Memory) -> tuple:
        z, mask = rows
        batch = Batch.of(z, mask, memory.codebook.dtype, with_axis(shards, layer.axis_name))
        view = layer._view(batch, memory)
        miss = layer.n_events * (view.u - soft.mean_code(view.events, view.codes))
        wanted = miss[:, None] + view.codes[view.events]
        p = softmax(-_SHARPNESS / memory.level * view.distances(wanted.reshape(-1, layer.dim)))
        missing = jnp.where(mask.reshape(-1, 1), jnp.nan, 0)
        p = jnp.where(batch.valid[:, None], p.reshape(len(miss), -1), missing)
        return p.reshape(*mask.shape, *layer.code_shape, layer.n_codes), None

    return by_shard(on_device, (z, mask), layer, memory, batch_axes=mask.ndim)[0]


@compiled
def _codebook(memory: Memory, shift: Float[Array, "codes d"]) -> Float[Array, "codes d"]:
    return memory.origin + memory.spread * (memory.codebook + SHIFT_GAIN * at_least_float32(shift))
