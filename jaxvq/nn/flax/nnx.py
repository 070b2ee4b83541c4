"""The shell for Flax NNX."""

from typing import final

from flax import nnx
from jaxtyping import Array, ArrayLike, Bool, Float, Int, PRNGKeyArray

from ... import soft
from ..interface import AbstractQuantizer, Quantized
from ..step import AbstractTokeniser, Arrays, pure


@final
class Quantizer(nnx.Module, AbstractTokeniser):
    """Any quantiser of `jaxvq.nn`, or a `soft.Quantizer`, as an NNX module with its own state.

    As in `nnx.BatchNorm`, what the optimiser trains is an `nnx.Param`, the rest is an
    `nnx.BatchStat`, and `eval()` and `train()` stop and start the learning.

    Args:
        layer: Such as `nn.VectorQuantizer(8, 64, key=rngs.params())`.
        use_running_average: Leave the state as it is. The name is the one that `eval()` sets.
    """

    def __init__(
        self, layer: AbstractQuantizer | soft.Quantizer, *, use_running_average: bool = False
    ):
        self.step, params, state = pure(layer)
        self.params = nnx.data({name: nnx.Param(array) for name, array in params.items()})
        self.state = nnx.data({name: nnx.BatchStat(array) for name, array in state.items()})
        self.use_running_average = use_running_average

    def __call__(
        self,
        z: Float[ArrayLike, "*batch dim"],
        use_running_average: bool | None = None,
        *,
        mask: Bool[ArrayLike, "*batch"] | None = None,
        key: PRNGKeyArray | None = None,
    ) -> Quantized:
        """Quantise a whole batch and, unless frozen, learn from it."""
        frozen = self._is_frozen(use_running_average)
        out, state = self.step(*self.arrays(), z, mask=mask, key=key, inference=frozen)
        if not frozen:
            for name, array in state.items():
                self.state[name].set_value(array)  # `[...] =` fails on restored NumPy arrays
        return out

    def probabilities(
        self,
        z: Float[ArrayLike, "*batch dim"],
        use_running_average: bool | None = None,
        *,
        mask: Bool[ArrayLike, "*batch"] | None = None,
    ) -> Float[Array, "... codes"]:
        """The Pr(y|x) of a `SoftQuantizer`. It learns nothing."""
        frozen = self._is_frozen(use_running_average)
        return self.step.probabilities(*self.arrays(), z, mask=mask, inference=frozen)

    def decode(self, codes: Int[ArrayLike, "..."]) -> Float[Array, "*batch dim"]:
        """The values that codes stand for."""
        return self.step.decode(*self.arrays(), codes)

    def codebook(self) -> Float[Array, "codes dim"]:
        """The codes of a `VectorQuantizer`, a `SoftQuantizer` or a `soft.Quantizer`."""
        return self.step.codebook(*self.arrays())

    def arrays(self) -> tuple[Arrays, Arrays]:
        """The `params` and `state` that `self.step` takes."""
        params, state = ({k: v[...] for k, v in d.items()} for d in (self.params, self.state))
        return params, state

    def set_view(self, use_running_average: bool | None = None) -> None:
        """What `nnx.view` calls.

        Args:
          use_running_average: if True, the quantiser stops learning.
        """
        if use_running_average is not None:
            self.use_running_average = use_running_average

    def _is_frozen(self, given: bool | None) -> bool:
        return self.use_running_average if given is None else given

    def _outline(self) -> AbstractQuantizer:
        return self.step._outline()
