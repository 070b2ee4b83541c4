"""The kernel for NVIDIA's Hopper cards, and when it is used. Pallas loads only then.

Pallas is experimental, so the kernel must first solve a small problem in each process.
"""

import functools
import os
import warnings
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import jax
import jax.numpy as jnp
import numpy as np

from ..devices import gpu_capabilities

_MOST_LEADERS = 32
_TRIAL_ROWS, _TRIAL_CODES = 300, 700  # which fill no tile, and outlast the ring
_TRIAL_FORMS = (30, jnp.bfloat16), (128, jnp.float16), (600, jnp.float16)  # the last streams rows


def kernel_for(count: int) -> Callable | None:
    """`hopper.leaders`, if it is to find so many here.

    `JAXVQ_KERNEL=hopper` asks for it to find more than the winner, or to be used with no card.
    """
    asked = os.environ.get("JAXVQ_KERNEL")
    serves = asked != "0" and count <= (_MOST_LEADERS if asked == "hopper" else 1)
    if asked != "hopper" or gpu_capabilities():
        serves = serves and _has_hopper() and _passes_trial(count)
    if not serves:
        return None
    from . import hopper

    return hopper.leaders


def _has_hopper() -> bool:
    """JAX lowers the kernel from 0.10.2 on, but it has not run with a version before 0.11."""
    return gpu_capabilities() == {"9.0"} and jax.__version_info__ >= (0, 11)


def _passes_trial(count: int) -> bool:
    """Its two rankings are tried apart, since most programs need only the first."""
    return _solves(1) and (count == 1 or _solves(2))


@functools.cache
def _solves(count: int) -> bool:
    with ThreadPoolExecutor() as pool:  # other threads are outside the caller's trace and mesh
        trials = [pool.submit(_try, count, *form) for form in _TRIAL_FORMS]
    error = next(filter(None, (trial.exception() for trial in trials)), None)
    if error is not None:
        warnings.warn(
            f"jaxvq's GPU kernel does not work with JAX {jax.__version__}, so XLA does its work, "
            f"more slowly. {type(error).__name__}: {str(error)[:300]}",
            RuntimeWarning,
            stacklevel=2,
        )
    return error is None


def _try(count: int, d: int, dtype: type) -> None:
    from . import hopper

    # Small whole numbers, whose scores every correct product gives exactly.
    rng, n_rows, n_codes = np.random.default_rng(0), _TRIAL_ROWS, _TRIAL_CODES
    rows, codes = (rng.integers(-3, 4, (n, d)).astype(np.float32) for n in (n_rows, n_codes))
    bias = rng.integers(-99, 99, n_codes).astype(np.float32)
    scores = bias + rows @ codes.T
    with jax.enable_x64(False), jax.disable_jit(False):
        search = jax.jit(hopper.leaders, static_argnums=(3, 4))
        code, score = jax.device_get(
            search(rows.astype(dtype), codes.astype(dtype), bias, count, 2)
        )
    order = np.argsort(scores, axis=1, kind="stable")[:, : count + 1]
    expected = order[:, :count], np.take_along_axis(scores, order, axis=1)
    if not all(map(np.array_equal, (code[:, :count], score[:, : count + 1]), expected)):
        raise ArithmeticError("It gave wrong answers to a small problem.")
