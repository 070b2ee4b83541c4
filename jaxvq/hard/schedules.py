"""Settings that change as training goes on."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float, Int

from .._core.data import Dataset, check_count
from .._core.ops import AnyArray, array_module, is_traced
from ..graphs import Graph
from .neighbourhoods import Topology
from .rule import Rule, setting

Schedule = Callable[[Any], Any]
"""From a step number to a value, as optax's schedules are."""

Rebuild = Callable[[np.ndarray], Graph]
"""From the prototypes to a graph, such as `graphs.minimum_spanning_tree`."""

SomeRule = TypeVar("SomeRule", bound=Rule)


def decay(start: float, end: float, steps: int) -> Schedule:
    """The geometric schedule that is `start` at step 0 and `end` from step `steps` - 1 on."""
    if not (is_traced(start, end) or (0 < start < np.inf and 0 < end < np.inf)):
        raise ValueError(f"A geometric schedule needs positive ends, got {start} and {end}.")
    last = check_count(steps, "steps") - 1

    def schedule(step: Any) -> Any:
        left = (last - step) * (step < last) / max(last, 1)
        return end * (start / end) ** left

    return schedule


def sample(
    schedule: Schedule | float, steps: Int[AnyArray, " steps"], name: str
) -> Float[AnyArray, "steps ..."]:
    """The values at these steps. They reach traced code as data, so new ones compile nothing."""
    values = setting(schedule(steps) if callable(schedule) else schedule, name)
    return array_module(values).broadcast_to(values, steps.shape + values.shape[1:])


def with_settings(rule: SomeRule, values: Mapping[str, Any]) -> SomeRule:
    """The rule with new values in the named fields."""
    fields = [field.name for field in dataclasses.fields(rule)]  # pyright: ignore[reportArgumentType]
    for name, value in values.items():
        if name not in fields:
            raise ValueError(f"{type(rule).__name__} has no field {name!r}; it has {fields}.")
        xp = jnp if is_traced(value) else np
        value = xp.broadcast_to(value, np.shape(getattr(rule, name)))
        rule = eqx.tree_at(lambda rule, name=name: getattr(rule, name), rule, value)
    return rule


def check_rebuild(rebuild: Rebuild | None, dataset: Dataset) -> None:
    if rebuild is not None and dataset.is_traced:
        raise TypeError(
            "rebuild makes graphs on the host, so it cannot run under jit or vmap. Leave it out, "
            "or train in several calls and give each a rule on the new graph."
        )


def with_graph(rule: SomeRule, graph: Graph) -> SomeRule:
    """The rule on another graph."""
    if not isinstance(old := getattr(rule, "topology", None), Topology):
        raise ValueError(f"{type(rule).__name__} has no graph to rebuild.")
    return eqx.tree_at(lambda rule: rule.topology, rule, Topology(graph, old.metric))
