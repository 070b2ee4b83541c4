"""An estimator's `random_state`, as a JAX key."""

import numbers
from typing import Any, TypeAlias

import jax
import numpy as np
from jaxtyping import PRNGKeyArray
from sklearn.utils.validation import check_random_state

from .._core.data import check_hosts_agree, from_first_host
from .._core.fit import journal
from .._core.ops import host_generator

Seed: TypeAlias = int | np.random.RandomState | np.random.Generator | PRNGKeyArray | None


def key_of(random_state: Seed) -> PRNGKeyArray:
    return jax.random.key(_seed_of(random_state))


def generator_for_fit(estimator: Any) -> np.random.RandomState:
    """For a function of the user's own that scikit-learn would give one."""
    if isinstance(estimator.random_state, numbers.Integral):
        return check_random_state(estimator.random_state)
    return check_random_state(_seed_of(key_for_fit(estimator)))


def key_for_fit(estimator: Any) -> PRNGKeyArray:
    return jax.random.key(seed_for_fit(estimator))


def seed_for_fit(estimator: Any) -> int:
    """The same on every host, and again when a checkpoint is resumed."""

    def settings() -> tuple[str, dict]:
        return type(estimator).__name__, estimator.get_params()

    check_hosts_agree(lambda: type(estimator).__name__)
    seed = from_first_host(np.array(_seed_of(estimator.random_state)))
    return int(journal.remembered("seed", seed, settings))


def _seed_of(random_state: Seed) -> int:
    if isinstance(random_state, jax.Array):
        random_state = host_generator(random_state)
    if isinstance(random_state, np.random.Generator):
        return int(random_state.integers(2**31 - 1))
    return check_random_state(random_state).randint(2**31 - 1)
