"""Handing a key to the encoders and networks that take one."""

import functools
import inspect
from collections.abc import Callable

import equinox as eqx
import jax
from jaxtyping import PRNGKeyArray


def takes_key(function: Callable) -> bool:
    return "key" in inspect.signature(function).parameters


def with_key(function: Callable, key: PRNGKeyArray | None) -> Callable:
    """The function with its `key`, if it takes one.

    Without a key it runs in inference mode, and if it needs one even then, it gets a fixed one.
    """
    if not takes_key(function):
        return function
    if key is None:
        function = eqx.nn.inference_mode(function)
        if inspect.signature(function).parameters["key"].default is not inspect.Parameter.empty:
            return function
        key = jax.random.key(0)
    return functools.partial(function, key=key)


def split_key(key: PRNGKeyArray | None, count: int) -> list[PRNGKeyArray | None]:
    return [None] * count if key is None else list(jax.random.split(key, count))
