"""A `soft.Quantizer` behind the layers' interface, for `pure` and the Flax modules."""

from typing import final

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float, Int, PRNGKeyArray

from .. import soft
from .._core.ops import compiled, matmul
from ..soft.steps import loss_gain
from .batch import perplexity
from .interface import (
    NO_CODE,
    AbstractLayer,
    Quantized,
    check_range,
    checked_codes,
)


@final
class StochasticLayer(AbstractLayer):
    """Its loss is D1 + D2 as `soft.train` shows it to an optimiser. Its codes are chosen events.

    In training its values are the expected reconstruction, with true gradients. In inference they
    are the mean of the chosen codes. It keeps no state, and so revives no code.
    """

    model: soft.Quantizer
    dim: int = eqx.field(static=True)
    code_shape: tuple[int, ...] = eqx.field(static=True)
    inference: bool

    def __init__(self, model: soft.Quantizer):
        self.model, self.inference = model, False
        self.dim, self.code_shape = model.outline.shape[1], (model.whole_events(),)

    @property
    def n_codes(self) -> int:
        return self.model.outline.shape[0]

    @property
    def is_straight_through(self) -> bool:
        return False

    def _call(
        self, z: Array, state: eqx.nn.State, mask: Array, key: PRNGKeyArray | None
    ) -> tuple[Quantized, eqx.nn.State]:
        return _quantize(self, z, mask, key), state

    def decode(
        self, codes: Int[ArrayLike, "*batch n"], state: eqx.nn.State
    ) -> Float[Array, "*batch dim"]:
        check_range(codes := checked_codes(codes, self.code_shape), self.n_codes)
        return _decode(self.model, codes)

    def codebook(self, state: eqx.nn.State) -> Float[Array, "codes dim"]:
        return jnp.asarray(self.model.codebook)


@compiled
def _quantize(layer: StochasticLayer, z: Array, mask: Array, key: PRNGKeyArray | None) -> Quantized:
    model, is_real = layer.model.plain(), mask[..., None]
    rows, weight, *_ = model.enter_batch(z, mask)
    p = model.stages(rows, key)[0].p
    events = soft.choose_events(rows, model.codes, *layer.code_shape)
    codes = jnp.where(is_real, events.reshape(*mask.shape, -1), NO_CODE)
    expected = model.frame.leave(matmul(p, model.codes)).reshape(z.shape)
    values = _decode(model, codes) if layer.inference else jnp.where(is_real, expected, 0)
    # This runs the encoder again, but on lists of the codes that fire. That is much faster than
    # taking the loss and its gradient from the whole table p.
    distortion = soft.loss(model, z, sample_weight=mask, key=key)
    loss = distortion * (loss_gain(layer.model) / model.frame.scale.value**2)
    usage = matmul(weight, p)
    return Quantized(values.astype(z.dtype), codes, loss, perplexity(usage), distortion)


@compiled
def _decode(model: soft.Quantizer, codes: Int[Array, "*batch n"]) -> Float[Array, "*batch dim"]:
    is_masked = (codes == NO_CODE).all(axis=-1, keepdims=True)
    return jnp.where(is_masked, 0, model.reconstruct(jnp.where(is_masked, 0, codes)))
