"""Where training starts: k-means codes, and an encoder that suits each one's cell."""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float

from .._core.data import Constant, Dataset, Scalar, Units, cells_are_fine, check_choice, choose_rows
from .._core.fit import Partition, kmeans_start, sample_for
from .._core.ops import (
    CHUNK_ELEMENTS,
    AnyArray,
    Draws,
    Firing,
    array_module,
    is_traced,
    to_host,
)
from .coordinates import LocalCodes, LocalLogits
from .encoders import (
    AbstractLogitEncoder,
    Encoder,
    PiecewiseLinearEncoder,
    SigmoidEncoder,
    SoftmaxEncoder,
)
from .exact import ExactEncoder
from .factorial import Factorial, partition
from .first_logits import Cells, first_encoder, over_pairs
from .keys import with_key
from .leak import Leaky

_PARAMETRIC: dict[str, type[AbstractLogitEncoder]] = {
    "piecewise-linear": PiecewiseLinearEncoder,
    "softmax": SoftmaxEncoder,
    "sigmoid": SigmoidEncoder,
}
ENCODERS = (*_PARAMETRIC, "exact")
_PROBE_ROWS = 1024


def start(
    dataset: Dataset,
    units: Units,
    n_codes: int,
    n_events: Scalar,
    encoder: str | Encoder,
    draws: Draws,
    leak: ArrayLike | None,
    n_groups: int,
    blocks: Sequence[Sequence[int]] | None,
    codes: Float[AnyArray, "codes d"] | None,
    sharpness: float | None,
) -> tuple[Encoder, LocalCodes, bool]:
    """A new model's encoder and codes, and whether its cells are fine. See `Quantizer.init`."""
    groups = list(partition((n_codes, dataset.n_features), n_groups, blocks))
    if isinstance(encoder, str):
        check_choice(encoder, "encoder", ENCODERS)
    elif not callable(encoder):
        raise ValueError(f"encoder must be one of {ENCODERS} or a module, got {encoder!r}.")
    elif isinstance(encoder, ExactEncoder) and _differ(encoder.n_events, n_events):
        raise ValueError(
            f"The exact encoder is for {encoder.n_events} events, but n_events={n_events}. "
            "Give both the same number."
        )
    elif n_groups > 1 or blocks is not None:
        raise ValueError("To group encoders of your own, pass encoder=soft.Factorial([...]).")
    size = n_codes // n_groups
    if leak is not None and np.shape(leak) not in [(size, size), (n_codes, n_codes)]:
        raise ValueError(f"Expected a leak of shape {(size, size)}, got {np.shape(leak)}.")
    leaks_within = leak is not None and np.shape(leak) == (size, size)

    found = [
        _find_cells(dataset, units, size, None if codes is None else codes[own], draws.fork(number))
        for number, (own, _) in enumerate(groups)
    ]
    codes, share, scatter, fine = jax.tree.map(lambda *a: array_module(a).stack(a), *found)
    # With one event the nearest code is best, but its logits grow as a distance's square.
    is_nearest = (n_events == 1) & (units.is_wide | ~fine.any()) & (leak is None)
    kind = _PARAMETRIC.get(encoder) if isinstance(encoder, str) else None
    given = codes, share, scatter, leak, n_events, sharpness
    xp = jnp if dataset.is_traced else np
    with jax.default_matmul_precision("highest"):
        arrays = (None if a is None else xp.asarray(a, float) for a in given)
        parts, local = _coordinates(kind, blocks, is_nearest, units.dtype, *arrays)
    is_fine = not is_traced(fine) and bool(fine.any())
    if encoder == "exact":
        parts = [ExactEncoder(n_events)] * n_groups
    elif not isinstance(encoder, str):
        n_rows = min(_PROBE_ROWS, CHUNK_ELEMENTS // dataset.n_features)
        probe = units.enter(to_host(dataset.take(choose_rows(dataset, draws.fork(-1), n_rows))))
        parts = [_checked(encoder, jnp.asarray(probe), jnp.asarray(codes[0]))]
    if leak is not None and leaks_within:
        parts = [Leaky(part, leak) for part in parts]
    whole = Factorial(parts, blocks) if n_groups > 1 or blocks is not None else parts[0]
    return (whole if leak is None or leaks_within else Leaky(whole, leak)), local, is_fine


def _find_cells(
    dataset: Dataset,
    units: Units,
    n_codes: int,
    codes: Float[AnyArray, "codes d"] | None,
    draws: Draws,
) -> tuple[AnyArray, AnyArray, AnyArray, Bool[AnyArray, ""]]:
    """One group's codes, each cell's share and scatter, and whether they are fine."""
    if codes is None:
        codebook, sample = kmeans_start(dataset, n_codes, draws)
    else:
        codebook = units.leave(codes)
        sample = sample_for(dataset, n_codes, codebook, draws)
    cells, variance = Partition.of(sample, codebook), units.frame.scale.value**2
    share = array_module(cells).maximum(cells.share, 1 / len(dataset))
    codes = units.enter(codebook) if codes is None else to_host(codes)
    return codes, share, cells.scatter / variance, cells_are_fine(cells.squared / variance)


def _differ(a: Scalar, b: Scalar) -> bool:
    return not is_traced(a, b) and bool(a != b)


def _checked(
    encoder: Encoder, x: Float[Array, "rows d"], codes: Float[Array, "codes d"]
) -> Encoder:
    try:
        p = to_host(with_key(encoder, None)(x, codes))
    except (TypeError, ValueError) as error:
        error.add_note(
            f"This was encoder(x, codebook), on a trial batch of shape {x.shape} and {len(codes)} "
            "codes. For a network from one vector to one logit for each code, pass "
            "encoder=soft.SoftmaxEncoder.of(network, n_codes)."
        )
        raise
    if p.shape != (expected := (len(x), len(codes))):
        raise ValueError(
            f"The encoder must return shape (rows, codes) = {expected}, not {p.shape}. "
            "Check that n_codes is the encoder's own number of codes."
        )
    if not (is_traced(p) or (p.min() >= 0 and np.allclose(p.sum(axis=1), 1, atol=1e-2))):
        raise ValueError(
            "The encoder must return probabilities: not negative, in rows that sum to 1."
        )
    firing = with_key(encoder.fire, None)(x, codes) if hasattr(encoder, "fire") else None  # pyright: ignore
    if not isinstance(firing, Firing | None):
        raise ValueError(f"`fire` must return a soft.Firing, not a {type(firing).__name__}.")
    if firing is not None and not is_traced(p):
        firing = firing.closed_up()
        listed = np.asarray(firing.times(jnp.asarray(codes)) - p @ codes)[
            np.asarray(firing.is_listed)
        ]
        if not np.allclose(listed, 0, atol=1e-2):
            raise ValueError(
                "The encoder's `fire` must list the probabilities that its call returns."
            )
    return encoder


def _coordinates(
    kind: type[AbstractLogitEncoder] | None,
    blocks: Sequence[Sequence[int]] | None,
    is_nearest: Any,
    dtype: np.dtype,
    codes: Float[AnyArray, "groups codes d"],
    share: Float[AnyArray, "groups codes"],
    scatter: Float[AnyArray, "groups codes"],
    leak: Float[AnyArray, "_ _"] | None,
    n_events: Float[AnyArray, ""],
    sharpness: Float[AnyArray, ""] | None,
) -> tuple[list[LocalLogits], LocalCodes]:
    """Each group's encoder, if they are of a parametric kind, and all the codes."""
    xp, n_groups, every = array_module(codes), len(codes), codes.reshape(-1, codes.shape[2])
    if leak is not None:  # a row is then served by other codes too, and draws them far
        spread = [
            over_pairs(lambda squared, own: xp.sum(leak[own] * squared, axis=1), leaking)
            for leaking in every.reshape(-1, len(leak), every.shape[1])
        ]
        scatter = scatter + share * xp.stack(spread).reshape(share.shape)
    encoders, reach = [], []
    for *group, (_, seen) in zip(
        codes, share, scatter, partition(every.shape, n_groups, blocks), strict=True
    ):
        cells = Cells.of(*group)
        reach.append(cells.reach(n_events))
        if kind is not None:
            cells = cells if blocks is None else Cells.of(group[0][:, seen], *group[1:])
            sharp = cells.sharpness(n_events) if sharpness is None else sharpness
            encoders.append(first_encoder(kind, cells, sharp, is_nearest, dtype))
    fixed = every, xp.concatenate(reach), share.ravel() / n_groups, 2 * scatter.sum() / n_groups
    constants = (Constant.exactly(xp.asarray(value, dtype)) for value in fixed)
    return encoders, LocalCodes(xp.zeros(every.shape, dtype), *constants)
