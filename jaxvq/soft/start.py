"""Where training starts: codes from the data, and an encoder that favours the near ones."""

from collections.abc import Sequence

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float

from .._core import Source, check_choice, search, seed_rows
from .encoders import (
    AbstractLogitEncoder,
    Encoder,
    PiecewiseLinearEncoder,
    SigmoidEncoder,
    SoftmaxEncoder,
)
from .exact import ExactEncoder
from .factorial import Factorial, partition
from .leak import Leaky

_PARAMETRIC: dict[str, type[AbstractLogitEncoder]] = {
    "piecewise-linear": PiecewiseLinearEncoder,
    "softmax": SoftmaxEncoder,
    "sigmoid": SigmoidEncoder,
}
ENCODERS = (*_PARAMETRIC, "exact")
_PROBE_ROWS = 1024


def start(
    source: Source,
    n_codes: int,
    n_events: int,
    encoder: str | Encoder,
    rng: np.random.Generator,
    leak: ArrayLike | None,
    n_groups: int,
    blocks: Sequence[Sequence[int]] | None,
    codes: Float[Array, "codes d"] | None,
    sharpness: float | None,
) -> tuple[Encoder, Float[Array, "codes d"]]:
    """The encoder and codes of a new model, in working units. See `Quantizer.init`."""
    groups = list(partition((n_codes, source.n_features), n_groups, blocks))
    if isinstance(encoder, str):
        check_choice(encoder, "encoder", ENCODERS)
    elif n_groups > 1 or blocks is not None:
        raise ValueError("To group encoders of your own, pass encoder=soft.Factorial([...]).")
    size = n_codes // n_groups
    if leak is not None and np.shape(leak) not in [(size, size), (n_codes, n_codes)]:
        raise ValueError(f"Expected a leak of shape {(size, size)}, got {np.shape(leak)}.")
    leaks_within = leak is not None and np.shape(leak) == (size, size)

    if codes is None:
        codes = source.take(np.concatenate([seed_rows(source, size, rng) for _ in groups]))
    probe = source.draw(rng, _PROBE_ROWS)
    # More events reward a softer encoder, and training softens a sharp start only slowly.
    sharpness = n_events ** (-2 / 3) if sharpness is None else sharpness
    parts = []
    for members, features in groups:
        if encoder == "exact":
            part = ExactEncoder(n_events)
        elif isinstance(encoder, str):
            seen = probe[:, features], codes[members][:, features]
            part = _near(_PARAMETRIC[encoder], *seen, jnp.asarray(sharpness, codes.dtype))
        else:
            part = encoder
        parts.append(Leaky(part, leak) if leak is not None and leaks_within else part)
    whole = Factorial(parts, blocks) if n_groups > 1 or blocks is not None else parts[0]
    return (whole if leak is None or leaks_within else Leaky(whole, leak)), codes


@eqx.filter_jit
def _near(
    kind: type[AbstractLogitEncoder],
    x: Float[Array, "rows d"],
    codes: Float[Array, "codes d"],
    sharpness: Array,
) -> AbstractLogitEncoder:
    """Soft on the scale of the gap between a typical row's best two codes."""
    _, distance = search(x, codes, k=min(2, len(codes)))
    gap = jnp.mean(distance[:, -1] - distance[:, 0])
    encoder = kind.near(codes, sharpness * kind.logit_gap / jnp.where(gap > 0, gap, 1))
    if kind is SigmoidEncoder:  # positive logits saturate, and would all fire alike
        encoder = kind(encoder.network, encoder.bias - encoder.logits(x).max())
    return encoder
