"""The shell for Flax linen."""

from collections.abc import Callable
from typing import final

import equinox as eqx
import jax
from flax import linen
from jaxtyping import Array, ArrayLike, Bool, Float, Int, PRNGKeyArray

from ... import soft
from ..interface import AbstractQuantizer, Quantized
from ..step import Arrays, pure


@final
class LinenQuantizer(linen.Module):
    """Any quantiser of `jaxvq.nn`, or a `soft.Quantizer`, used as `linen.BatchNorm` is.

    Its state lies in the collection "batch_stats". `init` learns nothing from its example input.

    Attributes:
        make: Builds the layer from `key=`, as `partial(nn.VectorQuantizer, 8, 64)` does.
        use_running_average: Leave the state as it is. Give it here or in the call.
    """

    make: Callable[..., AbstractQuantizer | soft.Quantizer]
    use_running_average: bool | None = None

    def setup(self) -> None:
        if isinstance(self.make, AbstractQuantizer | soft.Quantizer):
            raise ValueError(
                "LinenQuantizer needs a function that builds the layer from key=, such as "
                f"partial(nn.VectorQuantizer, 8, 64); got a {type(self.make).__name__}."
            )
        if self.is_initializing():
            self.step, params, state = pure(self.make(key=self.make_rng("params")))
        else:
            outline = eqx.filter_eval_shape(lambda: pure(self.make(key=jax.random.key(0))))
            self.step, params, state = outline
        self.weights = {k: self.variable("params", k, lambda v=v: v) for k, v in params.items()}
        self.stats = {k: self.variable("batch_stats", k, lambda v=v: v) for k, v in state.items()}

    def __call__(
        self,
        z: Float[ArrayLike, "*batch dim"],
        use_running_average: bool | None = None,
        *,
        mask: Bool[ArrayLike, "*batch"] | None = None,
        key: PRNGKeyArray | None = None,
    ) -> Quantized:
        """Quantise a whole batch and, unless frozen, learn from it."""
        frozen = linen.merge_param(
            "use_running_average", self.use_running_average, use_running_average
        )
        frozen = frozen or self.is_initializing()
        out, state = self.step(*self._arrays(), z, mask=mask, key=key, inference=frozen)
        if not frozen:
            for name, array in state.items():
                self.stats[name].value = array
        return out

    def decode(self, codes: Int[ArrayLike, "..."]) -> Float[Array, "*batch dim"]:
        """The values that codes stand for."""
        return self.step.decode(*self._arrays(), codes)

    def codebook(self) -> Float[Array, "codes dim"]:
        """The codes of a `VectorQuantizer`, a `SoftQuantizer` or a `soft.Quantizer`."""
        return self.step.codebook(*self._arrays())

    def _arrays(self) -> tuple[Arrays, Arrays]:
        params, state = ({k: v.value for k, v in d.items()} for d in (self.weights, self.stats))
        return params, state
