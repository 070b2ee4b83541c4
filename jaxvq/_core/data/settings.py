"""Numbers that a model is given and never learns, which a user may schedule or sweep."""

import dataclasses
import numbers
from typing import Any, NoReturn, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from ..ops import invalidated, is_traced
from .frame import Constant
from .validation import check_non_negative

Scalar: TypeAlias = float | Float[Array, ""]


def check_events(value: Any) -> Scalar:
    """The n of the loss, which is any real number from 1 to infinity."""
    if _is_traced_scalar(value, "n_events"):
        return invalidated(jnp.asarray(value, float), unless=value >= 1)
    n = _unwrapped(value)
    if isinstance(n, bool) or not isinstance(n, numbers.Real) or not float(n) >= 1:
        raise ValueError(f"n_events must be a number of at least 1, got {value!r}.")
    return int(n) if float(n).is_integer() else float(n)  # pyright: ignore[reportArgumentType]


def check_factor(value: Any, name: str) -> Scalar:
    """The weight of a term in a loss. A negative one is an error, or under a trace NaN."""
    if _is_traced_scalar(value, name):
        return invalidated(jnp.asarray(value, float), unless=value >= 0)
    return check_non_negative(_unwrapped(value), name)


def held(value: Any) -> Any:
    """A setting for a module's field. An array becomes a `Constant`, which no optimiser moves."""
    if not isinstance(value, jax.Array | np.ndarray):
        return value
    return Constant(_without_gradient(value) if is_traced(value) else value)


def value_of(setting: Any) -> Scalar:
    """What `held` was given. Modules that `vmap` has stacked give one value each."""
    return setting.terms(float).sum(axis=-1) if isinstance(setting, Constant) else setting


class Setting:
    """A module's field that is static while it holds a Python number, and traced as an array."""

    def __set_name__(self, _: type, name: str) -> None:
        self.name = name

    def __get__(self, module: Any, _: Any = None) -> Any:
        if module is None:
            raise AttributeError(self.name)  # which tells the dataclass that there is no default
        stored = vars(module)[self.name]
        return stored.value if isinstance(stored, _Static) else value_of(stored)

    def __set__(self, module: Any, value: Any) -> None:
        is_number = isinstance(value, numbers.Real)
        vars(module)[self.name] = _Static(_unwrapped(value)) if is_number else held(value)


@jax.tree_util.register_static
@dataclasses.dataclass(frozen=True)
class _Static:
    value: float


@jax.custom_jvp
def _without_gradient(value: Array) -> Array:
    return value


@_without_gradient.defjvp
def _refuse_gradient(*_: Any) -> NoReturn:
    raise TypeError(
        "A setting that a model holds has no gradient. To differentiate by the number of events, "
        "use soft.loss(model, x, n_events=n) with a parametric encoder, and soft.distortion of "
        "soft.optimal_probabilities in place of the exact one."
    )


def _is_traced_scalar(value: Any, name: str) -> bool:
    if is_traced(value) and jnp.ndim(value):
        raise ValueError(f"{name} must be one number, got shape {jnp.shape(value)}. Use jax.vmap.")
    return is_traced(value)


def _unwrapped(value: Any) -> Any:
    is_scalar = isinstance(value, jax.Array | np.ndarray | np.generic) and value.ndim == 0
    return value.item() if is_scalar else value
