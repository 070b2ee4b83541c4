"""The stochastic quantiser: a recognition model Pr(y|x) and a generative model x'(y)."""

from collections.abc import Sequence
from typing import Any, Self, final

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, Int, PRNGKeyArray

from .._core.data import Dataset, Frame, as_matrix, check_count, check_finite
from .._core.ops import (
    AnyArray,
    Draws,
    array_module,
    cast_floats,
    has_float64,
    split,
    to_host,
    to_jax,
)
from .encoders import Encoder
from .events import mean_code, sample_events
from .stage import AbstractModel, Stage
from .start import start


@final
class Quantizer(AbstractModel):
    """An input x fires `n_events` codes drawn from Pr(y|x); their mean reconstructs it.

    Attributes:
        encoder: The recognition model, `encoder(x, codes) -> Pr(y|x)`.
        codes: The generative model in working units. `codebook` gives it in yours.
        frame: The mean and overall scale of the data seen at `init`. No optimiser changes it.
        n_events: The number of events n.
        fine: Whether the cells at `init` were tiny beside the data's spread. The loss then takes
            a slower form that does not cancel. A traced `init` cannot tell, and says False.
        metric: With "cosine", rows are scaled to unit length, and with one event so are the codes.
    """

    encoder: Encoder
    codes: Float[Array, "codes d"]
    frame: Frame
    n_events: int = eqx.field(static=True)
    fine: bool = eqx.field(static=True, default=False)
    metric: str = eqx.field(static=True, default="euclidean")

    @classmethod
    def init(
        cls,
        x: Float[ArrayLike, "rows d"] | Dataset,
        n_codes: int,
        n_events: int = 1,
        encoder: str | Encoder = "piecewise-linear",
        *,
        key: PRNGKeyArray,
        leak: Float[ArrayLike, "codes codes"] | None = None,
        n_groups: int = 1,
        blocks: Sequence[Sequence[int]] | None = None,
        codebook: Float[ArrayLike, "codes d"] | None = None,
        sharpness: float | None = None,
        metric: str = "euclidean",
        sample_weight: Float[ArrayLike, " rows"] | None = None,
    ) -> Self:
        """Start a model from the data: k-means++ codes, and an encoder that favours near ones.

        It works under `jit` and `vmap`.

        Args:
            x: The rows. They fix the working units.
            n_codes: The number of codes M.
            n_events: The number of events n.
            encoder: "piecewise-linear", "softmax", "sigmoid", "exact", or a module of your own.
            key: Seeds the start.
            leak: A row-stochastic matrix over all the codes, or over those of each group.
            n_groups: Split the codes into this many independent groups (a factorial code).
            blocks: The features that each group sees, if not all of them.
            codebook: Start from these codes, in the units of `x`.
            sharpness: Of a named encoder's start: at 1 a typical row's nearest code fires almost
                alone. The default falls as n rises.
            metric: "euclidean" or "cosine".
            sample_weight: One weight per row.
        """
        n_codes, n_events = check_count(n_codes, "n_codes"), check_count(n_events, "n_events")
        beside = key, encoder, leak, codebook, sharpness
        dataset = Dataset.of(x, sample_weight, metric, beside=beside)
        units, groups = dataset.units(jnp.result_type(float)), check_count(n_groups, "n_groups")
        with dataset.computing(has_float64()):
            codes = None
            if codebook is not None:
                shape = n_codes, dataset.n_features
                codes = _enter_codebook(codebook, units.frame, shape, units.dtype)
            settings = leak, groups, blocks, codes, sharpness
            parts, codes, fine = start(
                dataset, units, n_codes, n_events, encoder, Draws.of(key), *settings
            )
            model = cls(
                encoder=cast_floats(parts, units.dtype),
                codes=jnp.asarray(codes),
                frame=units.frame,
                n_events=n_events,
                fine=fine,
                metric=dataset.metric.name,
            )
            return to_jax(dataset.vouched(model.constrained(), codes))

    @property
    def codebook(self) -> Float[AnyArray, "codes d"]:
        """The codes x'(y) in the user's units: NumPy float64, unless under a trace.

        Models that `vmap` has stacked give one codebook each.
        """
        if self.codes.ndim > 2:
            arrays, skeleton = split(self)
            each = [skeleton.fill(a[i] for a in arrays).codebook for i in range(len(self.codes))]
            return array_module(each).stack(each)
        return self.frame.leave(self.codes)

    def with_codebook(self, codebook: Float[ArrayLike, "codes d"]) -> Self:
        """The same encoder with other codes, given in the user's units."""
        codes = _enter_codebook(codebook, self.frame, self.codes.shape, self.codes.dtype)
        return eqx.tree_at(lambda model: model.codes, self, codes)

    def constrained(self) -> Self:
        codes = self.units.project(self.codes) if self.n_events == 1 else self.codes
        return self if codes is self.codes else eqx.tree_at(lambda model: model.codes, self, codes)

    def stages(self, x: Float[Array, "rows d"]) -> list[Stage]:
        return [Stage(x, self.encoder(x, self.codes), self.codes, self.n_events, fine=self.fine)]

    def sample(self, x: Float[ArrayLike, "rows d"], *, key: PRNGKeyArray) -> Int[Array, "rows n"]:
        """Draw each row's n events."""
        return sample_events(self.probabilities(x), self.n_events, key=key)

    def reconstruct(self, events: Int[ArrayLike, "rows n"]) -> Float[AnyArray, "rows d"]:
        """The mean of the codes that fired, in the user's units."""
        return mean_code(events, self.codebook)


def _enter_codebook(
    codebook: Any, frame: Frame, shape: tuple[int, ...], dtype: np.dtype
) -> Float[Array, "codes d"]:
    codebook = to_host(as_matrix(codebook, "codebook"))
    if codebook.shape != shape:
        raise ValueError(f"Expected a codebook of shape {shape}, got {codebook.shape}.")
    check_finite(codebook, "codebook")
    return jnp.asarray(frame.enter(codebook, dtype))
