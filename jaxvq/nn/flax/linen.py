"""The shell for Flax linen."""

import functools
from collections.abc import Callable, Iterable
from typing import final

import equinox as eqx
import jax
from flax import linen
from jaxtyping import Array, ArrayLike, Bool, Float, Int, PRNGKeyArray

from ... import soft
from ..interface import AbstractQuantizer, Quantized
from ..step import AbstractTokeniser, Arrays, Step, pure


@final
class LinenQuantizer(linen.Module, AbstractTokeniser):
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

        @functools.cache
        def fresh() -> dict[str, Arrays]:
            """Built only if a variable is missing: in `init`, or in `apply` without statistics."""
            key = self.make_rng("params") if self.has_rng("params") else jax.random.key(0)
            return dict(zip(("params", "batch_stats"), pure(self.make(key=key))[1:], strict=True))

        def variables(kind: str, names: Iterable[str]) -> dict:
            return {k: self.variable(kind, k, lambda k=k: fresh()[kind][k]) for k in names}

        self.step, params, state = _shapes(self.make)
        self.weights, self.stats = variables("params", params), variables("batch_stats", state)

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
        out, state = self.step(*self._arrays(), z, mask=mask, key=key, inference=frozen)
        if not frozen:
            for name, array in state.items():
                self.stats[name].value = array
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
        return self.step.probabilities(*self._arrays(), z, mask=mask, inference=frozen)

    def decode(self, codes: Int[ArrayLike, "..."]) -> Float[Array, "*batch dim"]:
        """The values that codes stand for."""
        return self.step.decode(*self._arrays(), codes)

    def codebook(self) -> Float[Array, "codes dim"]:
        """The codes of a `VectorQuantizer`, a `SoftQuantizer` or a `soft.Quantizer`."""
        return self.step.codebook(*self._arrays())

    def _arrays(self) -> tuple[Arrays, Arrays]:
        params, state = ({k: v.value for k, v in d.items()} for d in (self.weights, self.stats))
        return params, state

    def _is_frozen(self, given: bool | None) -> bool:
        frozen = linen.merge_param("use_running_average", self.use_running_average, given)
        return frozen or self.is_initializing()

    @linen.nowrap
    def _outline(self) -> AbstractQuantizer:
        return _shapes(self.make)[0]._outline()


def _shapes(make: Callable[..., AbstractQuantizer | soft.Quantizer]) -> tuple[Step, dict, dict]:
    return eqx.filter_eval_shape(lambda: pure(make(key=jax.random.key(0))))
