"""The vector-quantisation layer."""

import functools
from collections.abc import Hashable
from types import UnionType
from typing import final

import equinox as eqx
import jax
import jax.numpy as jnp
from jax.lax import stop_gradient
from jaxtyping import Array, ArrayLike, Float, PRNGKeyArray

from .. import soft
from .._core.data import (
    Constant,
    Scalar,
    check_count,
    check_factor,
    held,
    metric_named,
    value_of,
)
from .._core.ops import Shards, compiled
from ..soft.events import events_at
from .batch import Batch, perplexity
from .codebook_layer import COMMITTING_STEPS, AbstractCodebookLayer, given_codebook
from .correction import Correction
from .events import AbstractEvents, ChosenEvents, Fired
from .interface import NO_CODE, Quantized, at_least_float32, straight_through
from .memory import CALIBRATION_STEPS, Memory
from .updates import AbstractTrainedUpdate, AbstractUpdate, MovingAverage, Revival, TaskUpdate

_SLIGHT_COMMITMENT = 0.002  # enough to guide a network that has no other loss


@final
class VectorQuantizer(AbstractCodebookLayer):
    r"""Replaces each vector by its nearest code, or by the mean of `n_events` codes.

    Build it with `eqx.nn.make_with_state`, and call it on a whole batch:
    `out, state = layer(z, state, mask=None, key=None)`. The loss is
    $\beta (D_1 + D_2 + \rho V) / V_0$. V is the batch's total variance and $V_0$ its peak over the
    first 100 batches, so neither the scale nor the offset of z matters. The term in V fades in
    over those batches, and the term in D1 + D2 over the first 1,000.

    Args:
        dim: The number of features, on the last axis of z.
        n_codes: The size of the codebook.
        n_events: How many codes are averaged. With more than one, codes gain a last axis.
        metric: With "cosine", vectors are scaled to unit length, and with one event so are the
            codes. A vector of zeros counts as the first axis.
        commitment: $\beta$, how hard the loss pulls z towards its codes. By default no such weight
            need be tuned: the gradient loses the parts that carry z off its codes, and $\beta$ is
            0.002. With a number, the gradient reaches z unchanged; 0.04 suits a mean squared error
            on data of about unit range.
        restraint: $\rho$. Straight-through gradients inflate z. This holds it in from all sides,
            where commitment alone would flatten it onto a few directions. Both may be traced.
        codebook: Codes to start from. By default k-means++ picks them from the first batch.
        events: `ChosenEvents()` or `SampledEvents()`.
        update: `MovingAverage()`, `GradientUpdate()` or `TaskUpdate()`.
        revival: What to do about dead codes. With None they stay where they are.
        axis_name: The `shard_map`, `pmap` or `vmap` axis over which the batch is split.
        inference: Leave the state as it is. `eqx.nn.inference_mode` sets this.
        key: Decides the start and the revivals.
    """

    dim: int = eqx.field(static=True)
    n_codes: int = eqx.field(static=True)
    n_events: int = eqx.field(static=True)
    metric: str = eqx.field(static=True)
    commitment: float | Constant
    restraint: float | Constant
    is_corrected: bool  # whether the layer asks for a `Correction` in training
    axis_name: Hashable | None = eqx.field(static=True)
    events: AbstractEvents
    update: AbstractUpdate
    revival: Revival | None
    shift: Float[Array, "codes dim"] | None
    memory: eqx.nn.StateIndex[Memory]
    inference: bool

    def __init__(
        self,
        dim: int,
        n_codes: int,
        n_events: int = 1,
        *,
        metric: str = "euclidean",
        commitment: Scalar | None = None,
        restraint: Scalar = 0.03,
        codebook: Float[ArrayLike, "codes dim"] | None = None,
        events: AbstractEvents = ChosenEvents(),  # noqa: B008
        update: AbstractUpdate = MovingAverage(),  # noqa: B008
        revival: Revival | None = Revival(),  # noqa: B008
        axis_name: Hashable | None = None,
        inference: bool = False,
        key: PRNGKeyArray,
    ):
        self.dim, self.n_codes = check_count(dim, "dim"), check_count(n_codes, "n_codes")
        self.n_events = check_count(n_events, "n_events")
        self.metric = metric_named(metric).name
        self.is_corrected = commitment is None
        commitment = _SLIGHT_COMMITMENT if commitment is None else commitment
        self.commitment = held(check_factor(commitment, "commitment"))
        self.restraint = held(check_factor(restraint, "restraint"))
        _check_kind(events, "events", AbstractEvents, "ChosenEvents() or SampledEvents()")
        _check_kind(
            update, "update", AbstractUpdate, "MovingAverage(), GradientUpdate() or TaskUpdate()"
        )
        _check_kind(revival, "revival", Revival | None, "Revival() or None")
        self.events = eqx.nn.inference_mode(events) if inference else events
        self.update, self.revival = update, revival
        self.axis_name, self.inference = axis_name, inference

        shape, (code_key, memory_key) = (self.n_codes, self.dim), jax.random.split(key)
        codes = (
            jax.random.normal(code_key, shape)
            if codebook is None
            else given_codebook(codebook, shape)
        )
        self.shift = jnp.zeros_like(codes) if isinstance(update, AbstractTrainedUpdate) else None
        memory = Memory.fresh(codes, codebook is not None, self.shift, memory_key)
        self.memory = eqx.nn.StateIndex(memory)

    @property
    def is_straight_through(self) -> bool:
        return metric_named(self.metric).is_flat

    def codebook(self, state: eqx.nn.State) -> Float[Array, "codes dim"]:
        """The codes as they stand, in the units of z."""
        return _current(self, self._memory(state)).codebook

    def _uncorrected(
        self, z: Array, state: eqx.nn.State, mask: Array, key: PRNGKeyArray | None
    ) -> tuple[Quantized, eqx.nn.State]:
        return self._run(VectorQuantizer._round, z, state, mask, key)

    def _correction(self, state: eqx.nn.State) -> Correction | None:
        return self._correction_from(self._memory(state))

    def _correction_from(self, memory: Memory) -> Correction | None:
        is_wanted = self.is_corrected and not self.inference
        return Correction(memory, self.axis_name) if is_wanted else None

    def _ready(self, memory: Memory, batch: Batch) -> Memory:
        """The memory with the optimiser's moves applied, and started if this batch is the first."""
        memory = _current(self, memory)
        return memory if self.inference else memory.started(batch, self.n_events)

    def _on_surface(self, codebook: Float[Array, "codes dim"]) -> Float[Array, "codes dim"]:
        # A mean of several codes lies inside their sphere, so they must be free to grow beyond it.
        if self.n_events > 1:
            return codebook
        return jnp.asarray(metric_named(self.metric).project(codebook))

    def _quantize(
        self, shards: Shards, z: Array, mask: Array, memory: Memory, key: PRNGKeyArray | None
    ) -> tuple[Quantized, Memory]:
        wide, metric = at_least_float32(z), metric_named(self.metric)
        if not metric.is_flat:
            rows = jnp.where(mask[..., None], z, 0).astype(memory.codebook.dtype)
            wide = jnp.reshape(metric.project(rows.reshape(-1, self.dim)), z.shape)
        out, new_memory = self._round(shards, wide, mask, memory, key)
        values = out.values
        if (correction := self._correction_from(memory)) is not None:
            values = correction.on_device(shards, wide, values, mask)
        return out._replace(values=values.astype(z.dtype)), new_memory

    def _round(
        self, shards: Shards, z: Array, mask: Array, memory: Memory, key: PRNGKeyArray | None
    ) -> tuple[Quantized, Memory]:
        """Quantise by Euclidean distance and learn, with a plain straight-through gradient."""
        live = Batch.of(z, mask, memory.codebook.dtype, shards)
        batch = live._replace(x=stop_gradient(live.x))  # only `live` passes a gradient to z
        memory = self._ready(memory, batch)
        trained, learns_from_task = self._trained(memory), isinstance(self.update, TaskUpdate)
        fired = self._fire(batch, memory.codebook, key)
        errors = fired.distortion(live.x, memory.codebook)
        distortion, variance = batch.mean(errors), live.scatter(live.mean(live.x))
        restrained = memory.ramp(CALIBRATION_STEPS) * value_of(self.restraint) * variance
        loss = value_of(self.commitment) * (memory.ramp(COMMITTING_STEPS) * distortion + restrained)
        if self.shift is not None:
            weight = value_of(self.commitment) if learns_from_task else 1
            loss += weight * batch.mean(fired.distortion(batch.x, trained))
        # The distortion takes over for a batch with next to no variance, such as a single row.
        memory = memory.with_loss_unit(stop_gradient(jnp.maximum(variance, distortion / 2)))

        hits = batch.hits(fired.events, self.n_codes)
        codes = jnp.where(batch.valid[:, None], fired.events, NO_CODE).astype(jnp.int32)
        codebook = trained if learns_from_task else stop_gradient(memory.codebook)
        values = jnp.asarray(soft.mean_code(fired.events, codebook))
        out = Quantized(
            values=straight_through(z, values.reshape(z.shape), mask),
            codes=codes.reshape(mask.shape + self.code_shape),
            loss=loss / jnp.where(memory.loss_unit > 0, memory.loss_unit, 1),
            perplexity=perplexity(hits),
            distortion=distortion,
        )
        if self.inference:
            return out, memory
        memory = self.update(memory, batch, fired.events, hits).aged(hits)
        if self.revival is not None:
            memory = self.revival(memory, batch, fired.events)
        return out, memory

    def _fire(self, batch: Batch, codebook: Array, key: PRNGKeyArray | None) -> Fired:
        if key is None or not batch.shards.axes:
            return self.events(batch.x, codebook, self.n_events, key)
        own_key = jax.random.fold_in(key, batch.shards.own)
        fired = self.events(batch.x, codebook, self.n_events, own_key)
        if fired.p is None:
            return fired
        # Redraw by each row's place in the whole batch, so that its split changes no event.
        uniform = functools.partial(jax.random.uniform, dtype=jnp.float32)
        return fired._replace(
            events=events_at(fired.p, batch.own_share(uniform, key, self.n_events))
        )

    def _trained(self, memory: Memory) -> Float[Array, "codes dim"]:
        """The same codes, with a gradient that reaches `shift` and nothing else."""
        codebook = stop_gradient(memory.codebook)
        if self.shift is None or self.inference:
            return codebook
        shift = at_least_float32(self.shift)
        moved = self._on_surface(codebook + memory.moves(shift - stop_gradient(shift)))
        return codebook + (moved - stop_gradient(moved))


@compiled
def _current(layer: VectorQuantizer, memory: Memory) -> Memory:
    memory = memory.shifted(layer.shift)
    return memory._replace(codebook=layer._on_surface(memory.codebook))


def _check_kind(value: object, name: str, kind: type | UnionType, choices: str) -> None:
    if not isinstance(value, kind):
        raise ValueError(f"{name} must be {choices}, from jaxvq.nn; got {value!r}.")
