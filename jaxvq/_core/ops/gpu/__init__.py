"""The kernel for NVIDIA's Hopper cards, and when it is used. Pallas loads only then.

Pallas is experimental, so the kernel must first solve a small problem in each process.
"""

import functools
import os
import warnings
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import jax
import numpy as np

from ..devices import gpu_capabilities

_MOST_LEADERS = 32
_TRIAL = 300, 700, 600  # rows, codes and features, which fill no tile and outlast the ring


def kernel_for(count: int) -> Callable | None:
    """`hopper.leaders`, if it is to find so many here.

    `JAXVQ_KERNEL=hopper` asks for it to find more than the winner, or to be used with no card.
    """
    asked, is_here = os.environ.get("JAXVQ_KERNEL"), _has_hopper()
    if asked == "hopper":
        serves = count <= _MOST_LEADERS and (not is_here or _passes_trial(count))
    else:
        serves = asked != "0" and count == 1 and is_here and _passes_trial(count)
    if not serves:
        return None
    from . import hopper

    return hopper.leaders


def _has_hopper() -> bool:
    """Earlier versions of JAX lower the kernel, but it has not run with them."""
    return gpu_capabilities() == {"9.0"} and jax.__version_info__ >= (0, 11)


def _passes_trial(count: int) -> bool:
    """Its two rankings are tried apart, since most programs need only the first."""
    return _solves(1) and (count == 1 or _solves(2))


@functools.cache
def _solves(count: int) -> bool:
    with ThreadPoolExecutor(1) as pool:  # another thread is outside the caller's trace and mesh
        error = pool.submit(_try, count).exception()
    if error is not None:
        warnings.warn(
            f"jaxvq's GPU kernel does not work with JAX {jax.__version__}, so XLA does its work, "
            f"more slowly. {type(error).__name__}: {str(error)[:300]}",
            RuntimeWarning,
            stacklevel=2,
        )
    return error is None


def _try(count: int) -> None:
    from . import hopper

    # Small whole numbers, whose scores every correct product gives exactly.
    rng, (n_rows, n_codes, d) = np.random.default_rng(0), _TRIAL
    rows, codes = (rng.integers(-3, 4, (n, d)).astype(np.float32) for n in (n_rows, n_codes))
    bias = rng.integers(-99, 99, n_codes).astype(np.float32)
    scores = bias + rows @ codes.T
    with jax.enable_x64(False), jax.disable_jit(False):
        search = jax.jit(hopper.leaders, static_argnums=(3, 4))
        code, score = jax.device_get(search(np.float16(rows), np.float16(codes), bias, count, 2))
    order = np.argsort(scores, axis=1, kind="stable")[:, : count + 1]
    expected = order[:, :count], np.take_along_axis(scores, order, axis=1)
    if not all(map(np.array_equal, (code[:, :count], score[:, : count + 1]), expected)):
        raise ArithmeticError("It gave wrong answers to a small problem.")
