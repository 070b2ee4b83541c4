"""The soft quantiser as a layer, with true gradients."""

from collections.abc import Hashable
from typing import final

import equinox as eqx
import jax
import jax.numpy as jnp
from jax.lax import stop_gradient
from jaxtyping import Array, Float, PRNGKeyArray

from .. import soft
from .._core.data import Constant, Scalar, check_count, check_factor, held, value_of
from .._core.ops import Shards, compiled, control, matmul
from .batch import Batch, perplexity
from .codebook_layer import COMMITTING_STEPS, AbstractCodebookLayer
from .events import Fired, expected_distortion
from .interface import NO_CODE, Quantized
from .memory import SHIFT_GAIN, Memory
from .updates import Revival

_SHARPNESS = 1.5  # the logit that a code loses at the typical distance to the nearest code
_RATE = 0.1  # the weight of each batch in the running statistics
_LEAST_CELL = 1e-4  # as a share of the variance; logits would be lost in rounding below it


@final
class SoftQuantizer(AbstractCodebookLayer):
    r"""A bottleneck that is a smooth function in training, and gives discrete codes in inference.

    Build and call it as a `VectorQuantizer`. It works on u, which is z less its mean and over its
    spread: the batch's own in training, running ones in inference. An event has
    $p_y \propto \exp(-1.5 \|u - c_y\|^2 / s)$, where s is the recent mean squared distance to the
    nearest code. In training it stands for the mean of the codes weighted by $p_y / e_y$, with
    exponential noise e (Jang, Gu and Poole's Gumbel-softmax). Each of several events aims at what
    the earlier ones missed. The noise comes from the call's `key`, or else from the state.

    Args:
        dim: The number of features, on the last axis of z.
        n_codes: The size of the codebook, which your optimiser trains through `shift`.
        n_events: How many codes are averaged. With more than one, codes gain a last axis.
        commitment: The weight of D1 + D2 over the variance of z, which fades in over 1,000
            batches. The default suits a mean squared error on data of about unit range.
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
        axis_name: Hashable | None = None,
        inference: bool = False,
        key: PRNGKeyArray,
    ):
        self.dim, self.n_codes = check_count(dim, "dim"), check_count(n_codes, "n_codes")
        self.n_events = check_count(n_events, "n_events")
        self.commitment = held(check_factor(commitment, "commitment"))
        self.axis_name, self.inference = axis_name, inference
        code_key, memory_key = jax.random.split(key)
        # Codes taken from the first batch would depend on z, and its gradient would not be the true
        # one. So they start at random, and revival moves those that go unused.
        codes = jax.random.normal(code_key, (self.n_codes, self.dim)) / 2
        self.shift = jnp.zeros_like(codes)
        memory = Memory.fresh(codes, True, None, memory_key)
        level = memory.level + self.dim * self.n_events
        self.memory = eqx.nn.StateIndex(memory._replace(spread=memory.spread + 1, level=level))

    @property
    def is_straight_through(self) -> bool:
        return False

    def codebook(self, state: eqx.nn.State) -> Float[Array, "codes dim"]:
        """The codes that inference uses, in the units of z."""
        return _codebook(state.get(self.memory), self.shift)

    def _quantize(
        self, shards: Shards, z: Array, mask: Array, memory: Memory, key: PRNGKeyArray | None
    ) -> tuple[Quantized, Memory]:
        batch, n = Batch.of(z, mask, memory.codebook.dtype, shards), self.n_events
        if len(batch.x) == 1 and not (self.inference or shards.axes):
            raise ValueError(
                "In training, a SoftQuantizer takes its units from the batch, and got one vector. "
                "Call it on the whole batch, or under vmap give it the axis_name."
            )
        origin, spread = (memory.origin, memory.spread) if self.inference else _units(batch, memory)
        u = jnp.where(batch.valid[:, None], batch.x - origin, 0) / spread
        codes = memory.codebook + SHIFT_GAIN * self.shift
        events = soft.choose_events(u, codes, n)
        errors = misses = Fired(events).distortion(u, codes)
        if self.inference:
            values = soft.mean_code(events, _codebook(memory, self.shift))
        else:
            keys = batch.own_share(jax.random.split, memory.key(0) if key is None else key)
            values, errors = _relaxed(u, codes, _SHARPNESS / memory.level, n, keys)
            values = origin + spread * values

        hits = batch.hits(events, self.n_codes)
        valid, distortion = batch.valid[:, None], batch.mean(errors)
        values = jnp.where(valid, values, jnp.where(mask.reshape(-1, 1), jnp.nan, 0))
        out = Quantized(
            values=values.reshape(z.shape).astype(z.dtype),
            codes=jnp.where(valid, events, NO_CODE).reshape(mask.shape + self.code_shape),
            loss=value_of(self.commitment) * memory.ramp(COMMITTING_STEPS) * distortion / self.dim,
            perplexity=perplexity(hits),
            distortion=spread**2 * distortion,
        )
        if self.inference:
            return out, memory

        u, codes, misses, origin, spread = stop_gradient((u, codes, misses, origin, spread))
        rate = jnp.where(batch.size() > 0, jnp.maximum(_RATE, 1 / (memory.steps + 1)), 0)
        cell = jnp.maximum(n**2 * batch.mean(misses) / 2, _LEAST_CELL * self.dim)
        revived = Revival()(memory._replace(codebook=codes).aged(hits), batch._replace(x=u), events)
        return out, revived._replace(
            codebook=memory.codebook + (revived.codebook - codes),
            origin=memory.origin + rate * (origin - memory.origin),
            spread=memory.spread ** (1 - rate) * spread**rate,  # geometric, to damp outliers
            level=memory.level + rate * (cell - memory.level),
        )


def _units(batch: Batch, memory: Memory) -> tuple[Float[Array, " d"], Float[Array, ""]]:
    """The batch's mean and spread. Rows that are alike to rounding keep the running spread."""
    origin = batch.mean(batch.x)
    variance = batch.scatter(origin) / len(origin)
    varies = variance > jnp.mean((4 * jnp.finfo(origin.dtype).eps * origin) ** 2)
    return origin, jnp.sqrt(jnp.where(varies, variance, memory.spread**2))


def _relaxed(
    u: Float[Array, "rows d"], codes: Float[Array, "codes d"], beta: Array, n: int, keys: Array
) -> tuple[Float[Array, "rows d"], Float[Array, " rows"]]:
    """A smooth, noisy form of the greedy choice of n events: their mean, and its D1 + D2."""
    encoder, centre = soft.SoftmaxEncoder.near(codes, beta), codes.mean(axis=0)

    def fire(wanted: Array, event: Array | int) -> tuple[Array, Array]:
        def noise(key: PRNGKeyArray) -> Array:
            return jax.random.exponential(jax.random.fold_in(key, event), (len(codes),), u.dtype)

        p = encoder(wanted, codes)
        # The largest weight is an exact draw from p. Without noise, the decoder would learn to read
        # exact mixtures, which no discrete code can carry.
        weights = p / (jax.vmap(noise)(keys) + jnp.finfo(u.dtype).eps)
        return wanted - matmul(weights, codes) / weights.sum(axis=1, keepdims=True), p

    wanted = n * u - (n - 1) * centre  # the mean code stands in for events still to come
    if n > 1:
        wanted = control.fori_loop(0, n - 1, lambda i, left: fire(left, i)[0] + centre, wanted)
    missed, p = fire(wanted, n - 1)
    return u - missed / n, expected_distortion(wanted, p, codes, 1) / n**2


@compiled
def _codebook(memory: Memory, shift: Float[Array, "codes d"]) -> Float[Array, "codes d"]:
    return memory.origin + memory.spread * (memory.codebook + SHIFT_GAIN * shift)
