"""Running moments: the best codebook for moving averages of what small batches sum to.

After Bessa, Mazaré, Szilvasy, Touvron, Picard, Douze and Jégou, "e-means", whose fitted laws give
the size of a batch and the rate of the averages.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple, Self

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PyTree

from ..data import Dataset
from ..ops import (
    AnyArray,
    Count,
    Draws,
    array_module,
    cast_floats,
    control,
    matmul,
    take_rows,
)
from .repeat import Outcome, Report, repeat

_LEAST_BATCH = 1024  # a smaller one takes hardly less time
_LARGER = 2.5  # than the law has it, since beside so quick a search each update costs more
_BATCH_ELEMENTS = 2**25
_SOLVING_ROUNDS = 8


class Pace(NamedTuple):
    """The rows in a batch, the number of batches, the first one's share of the averages, and
    the part of that which is left for the last."""

    batch_size: int
    steps: int
    first_rate: float
    last_share: float = 0.1

    @classmethod
    def for_kmeans(cls, n_rows: int, n_features: int, n_codes: int, passes: int) -> Self:
        size = _LARGER * 0.0351 * n_codes**0.135 * n_rows**0.876 * passes**0.813
        size = max(size / (8 if n_features <= 16 else 1), 2 * n_codes)
        size = min(size, n_rows / 8, max(2 * n_codes, _BATCH_ELEMENTS / n_features))
        size = math.ceil(max(size, min(_LEAST_BATCH, n_rows / 4)))
        size = n_rows if n_rows < 2 * _LEAST_BATCH else size  # few rows make noisy batches
        rate = 0.824 * n_codes**-0.462 * size**0.9 * n_rows**-0.45 * passes**-0.106
        return cls.of(n_rows, size, passes, min(rate, 1.0))._replace(last_share=0.3)

    @classmethod
    def of(cls, n_rows: int, batch_size: int, passes: int, first_rate: float) -> Self:
        """With a whole number of batches to a pass, or all the rows if they fill under two."""
        batch_size = batch_size if 2 * batch_size <= n_rows else n_rows
        return cls(batch_size, passes * -(-n_rows // batch_size), first_rate)

    def rate(self, step: Any) -> Any:
        """It falls along a cosine."""
        falling = (1 + array_module(step).cos(np.pi * step / self.steps)) / 2
        return self.first_rate * (self.last_share + (1 - self.last_share) * falling)


class RunningMoments(NamedTuple):
    """Codes C that solve A C = B, where A and B are moving averages over the batches.

    B follows from the other two, so it is not kept, and nothing cancels in small cells.

    Attributes:
        codes: C.
        mass: A. With one event it is diagonal, and is held as one number for each code.
    """

    codes: Float[AnyArray, "codes d"]
    mass: Float[AnyArray, "codes ..."]

    def after(self, mass: AnyArray, pull: Float[AnyArray, "codes d"], rate: Any) -> Self:
        """With one more batch, from its own A, and its B - A C."""
        return type(self)(self.codes + self.move(mass, pull, rate), self.mass_after(mass, rate))

    def mass_after(self, mass: AnyArray, rate: Any) -> Float[AnyArray, "codes ..."]:
        return ((1 - rate) * self.mass + rate * mass).astype(self.mass.dtype)

    def move(self, mass: AnyArray, pull: AnyArray, rate: Any) -> Float[AnyArray, "codes d"]:
        """How far that batch moves the codes. One that it gives no mass stays put."""
        total, dtype = self.mass_after(mass, rate), self.codes.dtype
        if total.ndim == 2:
            return _solve(*cast_floats((total, rate * pull), dtype))
        share = rate / array_module(total).where(rate * mass > 0, total, np.inf)
        return (pull * share[:, None]).astype(dtype, copy=False)


def _solve(mass: Float[Array, "codes codes"], pull: Float[Array, "codes d"]) -> Array:
    """Nearly, by conjugate gradients: the next batch makes up what is left, and a factorisation
    would wake threads that go on spinning while that batch is encoded."""
    own = mass.sum(axis=1, keepdims=True)  # so scaled, the eigenvalues lie between 1 / n and 1
    own = jnp.where(own > 0, own, 1)

    def ratio(a: Array, b: Array) -> Array:
        return jnp.where(b > 0, a / b, 0)

    def improve(_: Any, state: tuple) -> tuple:
        answer, rest, direction, size = state
        image = matmul(mass, direction)
        length = ratio(size, jnp.sum(direction * image))
        rest = rest - length * image
        left = jnp.sum(rest**2 / own)
        return answer + length * direction, rest, rest / own + ratio(left, size) * direction, left

    first = jnp.zeros_like(pull), pull, pull / own, jnp.sum(pull**2 / own)
    return control.fori_loop(0, _SOLVING_ROUNDS, improve, first)[0]


def over_batches(
    step: Callable[[Any, Dataset, Any], tuple[Any, Report]],
    state: PyTree,
    dataset: Dataset,
    pace: Pace,
    draws: Draws,
    *,
    name: str,
    identity: Callable[[], Any],
    **options: Any,
) -> Outcome:
    """`repeat` for `step(state, batch, steps done)`. Each pass deals the rows out afresh."""

    def on_batch(state: PyTree, done: Count, _: int) -> tuple[Any, Report]:
        if pace.batch_size >= len(dataset):
            return step(state, dataset, done)
        index = draws.dealt(len(dataset), pace.batch_size, done)
        weight = None if dataset.weight is None else take_rows(dataset.weight, index)
        return step(state, dataset.select(index, weight), done)

    def course() -> Any:
        return identity(), pace, draws

    return repeat(on_batch, state, dataset, pace.steps, name=name, identity=course, **options)
