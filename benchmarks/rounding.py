"""How the device rounds: the screen's error against its bound, and whether sums repeat."""

import functools
from collections.abc import Callable, Iterator

import jax
import jax.numpy as jnp
import numpy as np

import jaxvq
from jaxvq import hard
from jaxvq._core import ops
from jaxvq._core.ops.xla.screen import Arithmetic, Screen, scores

from . import datasets
from .accuracy import error_row
from .harness import Row

# Each backend's screens, and their numbers of features. Float32 is the second tier of both.
_SCREENS = {
    "xla": {Arithmetic.SPLIT: (1, 16, 256), Arithmetic.FLOAT16: (600,), Arithmetic.FLOAT32: (128,)},
    "hopper": {Arithmetic.SPLIT: (1, 42), Arithmetic.FLOAT16: (43, 128, 600)},
}
_REPEATS = 5


def bound_rows() -> Iterator[Row]:
    backend = jaxvq.search_backend()
    for arithmetic, features in _SCREENS[backend].items():
        for d in features:
            case = f"{arithmetic.name.lower()} screen's error over its bound, {d} features"
            yield error_row(case, _share_of_bound(arithmetic, d, backend == "hopper"), 1)


def _share_of_bound(arithmetic: Arithmetic, d: int, fused: bool) -> float:
    rng = np.random.default_rng(0)
    # Values of one sign, just short of rounding up, make every error pull the same way.
    even = np.full((1, d), 1 + 0.999 * 2.0 ** (-8 if arithmetic is Arithmetic.SPLIT else -11))
    mixed = rng.normal(size=(127, d)) * 10.0 ** rng.integers(-9, 0, (127, 1))
    positive = rng.uniform(0.5, 1, (1024, d))
    half = np.vstack([even, mixed, positive[:128]])
    x, codes = np.float32(np.vstack([half, 30 * mixed, positive])), np.float32([*half, *-half])
    program = jax.jit(functools.partial(_screened, arithmetic, fused))
    code, *figures = program(x, codes)
    rough, lowered, bound, origin, gain = (np.asarray(a, np.float64) for a in figures)
    near, centred = 64 * gain * (x - origin), 64 * gain * (codes - origin)
    true = np.sum(centred**2, axis=1) - 2 * near @ centred.T
    error = rough + lowered - np.take_along_axis(true, np.asarray(code), axis=1)
    return np.max(np.abs(error) / bound)


def _screened(arithmetic: Arithmetic, fused: bool, x: jax.Array, codes: jax.Array) -> tuple:
    """Codes, their scores, what those were lowered by, their bounds, and the screen's units."""
    screen = Screen.of(codes, arithmetic, False)
    operand, doubt = screen.enter(x)
    if fused:  # the kernel names only each row's best code
        from jaxvq._core.ops.gpu import hopper

        code, score = hopper.leaders(operand, screen.codes, screen.bias, 1)
        rough = score[:, :1]
    else:
        rough = scores(operand, screen.codes, screen.bias)
        code = jnp.broadcast_to(jnp.arange(len(codes)), rough.shape)
    lowered = screen.doubt[code]
    bound = doubt[:, None] + lowered
    return code, rough, lowered, bound, screen.origin, screen.gain


def sum_rows(small: bool) -> Iterator[Row]:
    n_rows, n_codes = (3001, 20) if small else (500_001, 300)
    x = 3 + datasets.noise(n_rows, 34)
    code = np.int32(np.minimum(np.random.default_rng(0).geometric(0.1, n_rows), n_codes) - 1)
    add = functools.partial(jax.jit(lambda x, code: ops.sum_by_code(x, code, n_codes)), x, code)
    yield error_row("sums by code, repeats that differ in any bit", _differing(add), 0)
    true = np.column_stack([np.bincount(code, column, n_codes) for column in x.T])
    error = np.max(np.abs(np.asarray(add()) - true) / np.maximum(true, 1))
    yield error_row("sums by code, relative error", error, 2e-6)

    def fit() -> np.ndarray:
        return hard.train_batch(hard.KMeansRule(), x[:n_codes], x, max_iter=5).prototypes

    yield error_row("k-means fit, repeats that differ in any bit", _differing(fit), 0)


def _differing(compute: Callable[[], jax.Array | np.ndarray]) -> int:
    first, *others = (np.asarray(compute()).tobytes() for _ in range(_REPEATS))
    return sum(other != first for other in others)
