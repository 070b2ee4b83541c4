"""Where training starts: k-means codes, and an encoder that suits each one's cell."""

from collections.abc import Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float

from .._core.data import (
    Dataset,
    Scalar,
    Units,
    check_choice,
    choose_rows,
)
from .._core.ops import (
    CHUNK_ELEMENTS,
    AnyArray,
    Draws,
    Firing,
    compiled,
    is_traced,
    to_host,
)
from .coordinates import LocalCodes
from .encoders import (
    AbstractLogitEncoder,
    Encoder,
    PiecewiseLinearEncoder,
    SigmoidEncoder,
    SoftmaxEncoder,
)
from .exact import ExactEncoder
from .factorial import Factorial, partition
from .keys import with_key
from .leak import Leaky
from .survey import Survey

_PARAMETRIC: dict[str, type[AbstractLogitEncoder]] = {
    "piecewise-linear": PiecewiseLinearEncoder,
    "softmax": SoftmaxEncoder,
    "sigmoid": SigmoidEncoder,
}
ENCODERS = (*_PARAMETRIC, "exact")
"""The encoders that may be asked for by name."""

_PROBE_ROWS = 1024
_MOST_IN_NUMPY = 4096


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
    sharpness: Scalar | None,
) -> tuple[Encoder, LocalCodes, bool]:
    """A new model's encoder and codes, and whether its cells are fine. See `Quantizer.init`."""
    list(partition((n_codes, dataset.n_features), n_groups, blocks))  # checks them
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

    survey = Survey.of(dataset, units, n_groups, size, codes, draws)
    kind = _PARAMETRIC.get(encoder) if isinstance(encoder, str) else None
    parts: list[Any]
    # Tables of codes by codes take NumPy longer than compiling does, once they are large.
    coordinates = compiled(Survey.coordinates) if size > _MOST_IN_NUMPY else Survey.coordinates
    parts, local = coordinates(survey, kind, blocks, leak, n_events, sharpness, units.dtype)
    is_fine = not is_traced(survey.fine) and bool(survey.fine.any())
    if encoder == "exact":
        parts = [ExactEncoder(n_events)] * n_groups
    elif not isinstance(encoder, str):
        n_rows = min(_PROBE_ROWS, CHUNK_ELEMENTS // dataset.n_features)
        probe = units.enter(to_host(dataset.take(choose_rows(dataset, draws.fork(-1), n_rows))))
        parts = [_checked(encoder, jnp.asarray(probe), jnp.asarray(local.value()))]
    if leak is not None and leaks_within:
        parts = [Leaky(part, leak) for part in parts]
    whole = Factorial(parts, blocks) if n_groups > 1 or blocks is not None else parts[0]
    return (whole if leak is None or leaks_within else Leaky(whole, leak)), local, is_fine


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
