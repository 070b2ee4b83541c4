"""Training residual stages so that the first few serve alone."""

from typing import final

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float, Int, PRNGKeyArray, UInt32

from .._core.data import check_count
from .interface import AbstractQuantizer, Quantized, checked_input, replaced
from .residual import AbstractStages


@final
class StageDropout(AbstractQuantizer):
    """In each training call, keeps only the first few stages: a number drawn evenly.

    After Zeghidour et al., "SoundStream". The decoder then learns to work at every bit rate.
    Dropped stages give the code -1 and learn nothing. Inference uses all stages.

    Args:
        stages: A `Residual` or a `SharedResidual`.
        min_stages: The fewest that are kept.
        inference: Keep all stages. `eqx.nn.inference_mode` sets this.
        key: Decides the draws. They come from the state, so that all devices agree on them.
    """

    stages: AbstractStages
    min_stages: int = eqx.field(static=True)
    draws: eqx.nn.StateIndex[UInt32[Array, " 2"]]  # a seed, and the number of calls
    inference: bool

    def __init__(
        self,
        stages: AbstractStages,
        min_stages: int = 1,
        *,
        inference: bool = False,
        key: PRNGKeyArray,
    ):
        if not isinstance(stages, AbstractStages):
            raise ValueError(
                "StageDropout needs a Residual or a SharedResidual, built without state; got "
                f"{type(stages).__name__}."
            )
        self.min_stages = check_count(min_stages, "min_stages")
        if self.min_stages > (n_stages := stages.code_shape[0]):
            raise ValueError(f"min_stages must be at most the {n_stages} stages, got {min_stages}.")
        self.stages = eqx.nn.inference_mode(stages) if inference else stages
        self.draws = eqx.nn.StateIndex(jax.random.bits(key, (2,), jnp.uint32).at[1].set(0))
        self.inference = inference

    @property
    def dim(self) -> int:
        return self.stages.dim

    @property
    def code_shape(self) -> tuple[int, ...]:
        return self.stages.code_shape

    @property
    def is_straight_through(self) -> bool:
        return self.stages.is_straight_through

    def __call__(
        self,
        z: Float[ArrayLike, "*batch dim"],
        state: eqx.nn.State,
        *,
        mask: Bool[ArrayLike, "*batch"] | None = None,
        key: PRNGKeyArray | None = None,
    ) -> tuple[Quantized, eqx.nn.State]:
        if self.inference:
            return self.stages(z, state, mask=mask, key=key)
        z, mask = checked_input(self, z, mask)
        draws = jnp.asarray(state.get(self.draws))
        own_key = jax.random.fold_in(jax.random.key(draws[0]), draws[1])
        depth = jax.random.randint(own_key, (), self.min_stages, self.code_shape[0] + 1, jnp.int32)
        state = replaced(state, self.draws, draws.at[1].add(1))
        return self.stages._leading(depth, z, mask, state, key)

    def decode(
        self, codes: Int[ArrayLike, "..."], state: eqx.nn.State
    ) -> Float[Array, "*batch dim"]:
        """The sum of the stages' values. The codes of the first few give a coarser version."""
        return self.stages.decode(codes, state)
