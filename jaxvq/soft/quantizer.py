"""The stochastic quantiser: a recognition model Pr(y|x) and a generative model x'(y)."""

import dataclasses
import math
from collections.abc import Sequence
from typing import Any, Self, final

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, Int, PRNGKeyArray

from .._core.data import (
    Constant,
    Dataset,
    Frame,
    Scalar,
    Setting,
    as_matrix,
    check_count,
    check_events,
    check_factor,
    check_finite,
)
from .._core.ops import (
    AnyArray,
    DenseFiring,
    Draws,
    array_module,
    cast_floats,
    compiled,
    has_float64,
    invalidated,
    is_traced,
    map_shards,
    map_tiles,
    split,
    table_rows,
    to_host,
    to_jax,
)
from .coordinates import Local, LocalCodes, moved_to, plain
from .encoders import AbstractLogitEncoder, Encoder, is_noisy
from .events import mean_code, sample_events
from .exact import ExactEncoder
from .keys import takes_key, with_key
from .routes import map_stages
from .stage import AbstractModel, Stage
from .start import start


@final
class Quantizer(AbstractModel):
    """An input x fires `n_events` codes drawn from Pr(y|x); their mean reconstructs it.

    `init` holds the codes, and a named encoder's weights, as moves from their start in units of
    each code's cell. Those moves are what an optimiser sees. The attributes give the plain values.

    Attributes:
        encoder: The recognition model, `encoder(x, codes) -> Pr(y|x)`.
        codes: The generative model in working units. `codebook` gives it in yours.
        frame: The mean and overall scale of the data seen at `init`. No optimiser changes it.
        n_events: The number of events n. The loss takes any real number from 1 to infinity, which
            may be traced. To draw events it must be a whole number that is not.
        fine: Whether the cells at `init` were tiny beside the data's spread. The loss then always
            takes the slower form that does not cancel. A traced `init` says False, and each batch
            decides.
        metric: With "cosine", rows are scaled to unit length, and with one event so are the codes.
    """

    encoder: Local[Encoder] = Local()
    codes: Local[Float[Array, "codes d"]] = Local()
    frame: Frame
    n_events: Setting = Setting()
    fine: bool = eqx.field(static=True, default=False)
    metric: str = eqx.field(static=True, default="euclidean")

    def __check_init__(self) -> None:
        if not jnp.ndim(self.n_events):  # models that `vmap` has stacked hold one each
            check_events(self.n_events)

    @classmethod
    def init(
        cls,
        x: Float[ArrayLike, "rows d"] | Dataset,
        n_codes: int,
        n_events: Scalar = 1,
        encoder: str | Encoder = "piecewise-linear",
        *,
        key: PRNGKeyArray,
        leak: Float[ArrayLike, "codes codes"] | None = None,
        n_groups: int = 1,
        blocks: Sequence[Sequence[int]] | None = None,
        codebook: Float[ArrayLike, "codes d"] | None = None,
        sharpness: Scalar | None = None,
        metric: str = "euclidean",
        sample_weight: Float[ArrayLike, " rows"] | None = None,
    ) -> Self:
        """Start a model from the data: k-means codes, and an encoder that suits each one's cell.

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
            codebook: Start from these code vectors, in the units of `x`.
            sharpness: Of a named encoder's start: at 1 a typical row's nearest code fires almost
                alone. The default suits the cells and n, and training goes on to learn it.
            metric: "euclidean" or "cosine".
            sample_weight: One weight per row.
        """
        n_codes, n_events = check_count(n_codes, "n_codes"), check_events(n_events)
        sharpness = None if sharpness is None else check_factor(sharpness, "sharpness")
        other_inputs = key, n_events, encoder, leak, codebook, sharpness
        dataset = Dataset.of(x, sample_weight, metric, other_inputs=other_inputs)
        units, groups = dataset.units(jnp.result_type(float)), check_count(n_groups, "n_groups")
        dataset = dataset.for_precision(units.dtype)
        with dataset.computing(has_float64()):
            codes = None
            if codebook is not None:
                shape = n_codes, dataset.n_features
                codes = _enter_codebook(codebook, units.frame, shape, units.dtype)
            settings = leak, groups, blocks, codes, sharpness
            parts, local, fine = start(
                dataset, units, n_codes, n_events, encoder, Draws.of(key), *settings
            )
            model = cls(
                encoder=cast_floats(parts, units.dtype),
                codes=local,
                frame=units.frame,
                n_events=n_events,
                fine=fine,
                metric=dataset.metric.name,
            )
            weights, fixed = eqx.partition(model.constrained(), eqx.is_inexact_array)
            return to_jax(
                eqx.combine(dataset.flag_bad_input(weights, 0.0 if codes is None else codes), fixed)
            )

    @property
    def outline(self) -> jax.ShapeDtypeStruct:
        codes = self.held("codes")
        codes = codes.move if isinstance(codes, LocalCodes) else codes
        return jax.ShapeDtypeStruct(codes.shape, codes.dtype)

    def held(self, name: str) -> Any:
        """A field as the model holds it, with any coordinates."""
        return vars(self)[name]

    @property
    def codebook(self) -> Float[AnyArray, "codes d"]:
        """The codes x'(y) in the user's units: NumPy float64, unless under a trace.

        Models that `vmap` has stacked give one codebook each.
        """
        if self.outline.ndim > 2:
            arrays, skeleton = split(self)
            each = [
                skeleton.fill(a[i] for a in arrays).codebook for i in range(self.outline.shape[0])
            ]
            return array_module(each).stack(each)
        return self.frame.leave(self.codes)

    def with_codebook(self, codebook: Float[ArrayLike, "codes d"]) -> Self:
        """The same encoder with other code vectors, given in the user's units."""
        return self.with_codes(
            _enter_codebook(codebook, self.frame, self.outline.shape, self.outline.dtype)
        )

    def with_codes(self, codes: Float[AnyArray, "codes d"]) -> Self:
        """The same, for codes in working units."""
        return eqx.tree_at(_held_codes, self, moved_to(self.held("codes"), codes))

    def plain(self) -> Self:
        """The same model with plain weights, for `eqx.tree_at` or for gradients by the codes."""
        return plain(self)

    def with_events(self, n_events: Scalar) -> Self:
        n_events = check_events(n_events)

        def holds_events(node: Any) -> bool:
            return isinstance(node, ExactEncoder)

        def renewed(node: Any) -> Any:
            return dataclasses.replace(node, n_events=n_events) if holds_events(node) else node

        encoder = jax.tree.map(renewed, self.held("encoder"), is_leaf=holds_events)
        is_local = isinstance(self.held("codes"), LocalCodes)
        codes = (self.constrained() if is_local else self).held("codes")
        model = dataclasses.replace(self, encoder=encoder, codes=codes, n_events=n_events)
        return model.constrained() if is_local else model

    def constrained(self, n_events: Scalar | None = None) -> Self:
        if self.units.metric.is_flat:
            return self
        is_single = (self.n_events if n_events is None else n_events) == 1
        if isinstance(codes := self.held("codes"), LocalCodes):
            origin, scale = self.frame.origin.value, self.frame.scale.value
            sphere = Constant(-origin[None] / scale), Constant((is_single / scale)[None, None])
            codes = codes.on_sphere(*sphere)
        elif is_traced(is_single) or is_single:
            codes = jnp.where(is_single, self.units.project(codes), codes)
        return eqx.tree_at(_held_codes, self, codes)

    def stages(
        self, x: Float[Array, "rows d"], key: PRNGKeyArray | None = None, listed: bool = False
    ) -> list[Stage]:
        encoder, codes = self.encoder, self.codes
        fire = getattr(encoder, "fire", None) if listed else None
        if fire is not None and key is not None and is_noisy(encoder) and not takes_key(fire):
            fire = None  # its lists would leave out the noise
        firing = None if fire is None else with_key(fire, key)(x, codes)
        if firing is None:
            firing = DenseFiring(with_key(encoder, key)(x, codes))
        elif not isinstance(encoder, AbstractLogitEncoder | ExactEncoder):
            firing = firing.closed_up()
        return [Stage(x, firing, codes, self.n_events, fine=self.fine)]

    def likeliest(
        self, x: Float[ArrayLike, "*batch d"], k: int
    ) -> tuple[Int[Array, "*batch k"], Float[Array, "*batch k"]]:
        """Each row's `k` most probable codes and their Pr(y|x), the most probable first.

        It builds no table of all the rows by codes, and works under `jit` and `vmap`. If fewer
        codes fire, the other slots hold -1 and 0. For gradients, use `probabilities`.
        """
        if (k := check_count(k, "k")) > self.outline.shape[0]:
            raise ValueError(f"Cannot find k={k} likeliest codes among {self.outline.shape[0]}.")
        rows = self.enter(x)
        code, p = _likeliest(self, rows.reshape(-1, rows.shape[-1]), k)
        return code.reshape(*rows.shape[:-1], k), p.reshape(*rows.shape[:-1], k)

    def sample(
        self, x: Float[ArrayLike, "*batch d"], *, key: PRNGKeyArray
    ) -> Int[Array, "*batch n"]:
        """Draw each row's n events."""
        n_events, p = self.whole_events(), self.probabilities(x)
        events = sample_events(p.reshape(-1, p.shape[-1]), n_events, key=key)
        return events.reshape(*p.shape[:-1], n_events)

    def reconstruct(self, events: Int[ArrayLike, "*batch n"]) -> Float[AnyArray, "*batch d"]:
        """The mean of the events' vectors, in the user's units."""
        events = events if is_traced(events) else np.asarray(events)
        *batch, count = np.shape(events) or (1,)
        if not batch and count != self.whole_events():
            raise ValueError(
                f"Expected the {self.n_events} events of one vector, got {count}. If these are one "
                "event for each of several rows, pass events[:, None]."
            )
        means = mean_code(events.reshape(math.prod(batch), count), self.codebook)  # pyright: ignore
        return means.reshape(*batch, means.shape[1])

    def whole_events(self) -> int:
        if is_traced(n_events := check_events(self.n_events)) or not isinstance(n_events, int):
            raise ValueError(
                f"Events come in whole numbers that are not traced, but n_events is {n_events}. "
                "Set one with model.with_events(n)."
            )
        return n_events


@compiled
def _likeliest(model: Quantizer, x: Float[Array, "rows d"], k: int) -> tuple[Array, Array]:
    def on_device(x: Array, model: Quantizer) -> tuple[Array, Array]:
        def tile(x: Array) -> tuple[Array, Array]:
            found = map_stages(lambda stage: stage.firing.largest(k), model, x)
            return invalidated(found, unless=jnp.isfinite(x).all(axis=1))

        return map_tiles(tile, table_rows(len(x), model.outline.shape[0]), x)

    return map_shards(on_device, x, model)


def _held_codes(model: Quantizer) -> Any:
    return model.held("codes")


def _enter_codebook(
    codebook: Any, frame: Frame, shape: tuple[int, ...], dtype: np.dtype
) -> Float[Array, "codes d"]:
    codebook = to_host(as_matrix(codebook, "codebook"))
    if codebook.shape != shape:
        raise ValueError(f"Expected a codebook of shape {shape}, got {codebook.shape}.")
    check_finite(codebook, "codebook")
    return jnp.asarray(frame.enter(codebook, dtype))
