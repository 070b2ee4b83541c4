"""`save` and `load`: an object as a JSON description and its arrays, with no pickle."""

import dataclasses
import os
from collections.abc import Iterator
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from sklearn.base import BaseEstimator

from ..io import read_archive, write_archive
from ..soft import Quantizer
from .migrations import migrate
from .saved_classes import LAYER_CLASSES, SAVED_CLASSES


def save(model: Any, path: str | os.PathLike) -> None:
    """Write an estimator, a pipeline of a scaler and one, an index, or any Equinox model.

    The scaler may be a `StandardScaler` or the command's `ColumnScaler`. The file appears whole
    or not at all.
    """
    description = _Description()
    content = description.of(model)
    if isinstance(content, dict) and "foreign" in content and not callable(model):
        raise ValueError(f"jaxvq.save cannot store a {type(model).__name__}. Use pickle for that.")
    if description.foreign and isinstance(model, BaseEstimator):
        other = ", or save its model_ and load that with like=" * hasattr(model, "model_")
        raise ValueError(
            f"jaxvq.save cannot store {', '.join(description.foreign)} inside an estimator. "
            f"Use pickle for that{other}."
        )
    write_archive(path, content, description.arrays)


def load(path: str | os.PathLike, like: Any = None) -> Any:
    """Read what `save` wrote. See `jaxvq.load`."""
    content, arrays = read_archive(path, migrate)
    template = _Description()
    if like is not None:
        if difference := next(_differences(content, template.of(like), "model"), None):
            raise ValueError(f"{path} does not match `like`: {difference}.")
    try:
        return _build(content, arrays, template)
    except LookupError as error:
        raise ValueError(
            f"{path} holds {error}, which this jaxvq does not define. If it is your own, pass a "
            "model built the same way: jaxvq.load(path, like=model)."
        ) from None


class _Description:
    """Turns an object into JSON, setting aside its arrays and whatever jaxvq does not define."""

    def __init__(self) -> None:
        self.arrays: dict[str, np.ndarray] = {}
        self.foreign: dict[str, Any] = {}
        self.names = {kind: name for name, kind in SAVED_CLASSES.items()}
        self.layer_names = {kind: name for name, kind in LAYER_CLASSES.items()}

    def of(self, value: Any, path: str = "model") -> Any:
        if isinstance(value, np.generic):
            value = value.item()
        if value is None or isinstance(value, bool | int | float | str):
            return value
        if isinstance(value, np.ndarray | jax.Array):
            return self._array(value, path)
        if isinstance(value, np.random.RandomState):
            return {"random_state": self.of(value.get_state(), path)}
        if isinstance(value, np.random.Generator):
            return {"generator": self.of(value.bit_generator.state, path)}
        if type(value) in (list, tuple):
            items = [self.of(item, f"{path}[{i}]") for i, item in enumerate(value)]
            return {type(value).__name__: items}
        if type(value) is dict:
            return {"dict": [[self.of(k), self.of(v, f"{path}[{k!r}]")] for k, v in value.items()]}
        if (fields := _fields(value)) is None:
            if any(isinstance(leaf, np.ndarray | jax.Array) for leaf in jax.tree.leaves(value)):
                raise ValueError(f"Cannot save the arrays in {path}, a {type(value).__name__}.")
            name = f"{path} ({getattr(value, '__name__', type(value).__name__)})"
            self.foreign[name] = value
            return {"foreign": name}
        if (name := self.names.get(type(value))) is None:
            name = self.layer_names.get(type(value), type(value).__qualname__)
            self.foreign[name := f"{name} at {path}"] = type(value)
        return {"class": name, "fields": {k: self.of(v, f"{path}.{k}") for k, v in fields.items()}}

    def _array(self, value: Any, path: str) -> Any:
        node = {"array": path, "shape": list(value.shape), "jax": isinstance(value, jax.Array)}
        if jnp.issubdtype(value.dtype, jax.dtypes.prng_key):
            node["key"], value = str(jax.random.key_impl(value)), jax.random.key_data(value)
        node["dtype"] = str(value.dtype)
        self.arrays[path] = np.asarray(value, str if value.dtype == object else None)
        return node


def _fields(value: Any) -> dict[str, Any] | None:
    if isinstance(value, BaseEstimator):
        fitted = {k: v for k, v in vars(value).items() if k.endswith(("_", "_output_config"))}
        return value.get_params(deep=False) | fitted
    if isinstance(value, eqx.nn.State):
        return vars(value)
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        fields = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
        if isinstance(value, Quantizer):
            fields |= {name: value.held(name) for name in ("encoder", "codes")}
        return fields
    return value._asdict() if isinstance(value, tuple) and hasattr(value, "_asdict") else None  # pyright: ignore


def _build(node: Any, arrays: dict[str, np.ndarray], template: _Description) -> Any:
    def build(child: Any) -> Any:
        return _build(child, arrays, template)

    match node:
        case {"array": name}:
            return _restore(arrays[name], node)
        case {"list": items}:
            return [build(item) for item in items]
        case {"tuple": items}:
            return tuple(build(item) for item in items)
        case {"dict": pairs}:
            return {build(key): build(value) for key, value in pairs}
        case {"random_state": state}:
            generator = np.random.RandomState()
            generator.set_state(build(state))
            return generator
        case {"generator": description}:
            state = build(description)
            kinds = {kind.__name__: kind for kind in np.random.BitGenerator.__subclasses__()}
            (bits := kinds[state["bit_generator"]]()).state = state
            return np.random.Generator(bits)
        case {"foreign": name}:
            return template.foreign[name]
        case {"class": name, "fields": fields}:
            kind = SAVED_CLASSES.get(name) or template.foreign[name]
            return _instantiate(kind, {key: build(value) for key, value in fields.items()})
    return node


def _restore(array: np.ndarray, node: dict) -> Any:
    if node["dtype"] == "object":
        return array.astype(object)
    array = array.view(jnp.dtype(node["dtype"]))  # bfloat16 is stored as plain bytes
    if "key" in node:
        return jax.random.wrap_key_data(jnp.asarray(array), impl=node["key"])
    keeps_width = jax.dtypes.canonicalize_dtype(array.dtype) == array.dtype
    return jnp.asarray(array) if node["jax"] and keeps_width else array


def _instantiate(kind: type, fields: dict[str, Any]) -> Any:
    if issubclass(kind, tuple):
        return kind(**fields)
    if issubclass(kind, BaseEstimator):
        # The constructor fills in any parameter added since the file was written.
        value = kind(**{k: fields[k] for k in kind._get_param_names() if k in fields})
    else:
        value = object.__new__(kind)
    for name, field in fields.items():
        object.__setattr__(value, name, field)
    return value


def _without_coordinates(node: Any) -> Any:
    """A quantiser is the same kind of model with or without them. Their moves have the shapes of
    the plain weights."""
    is_local = isinstance(node, dict) and node.get("class") in ("LocalCodes", "LocalLogits")
    return node["fields"]["move"] if is_local else node


def _differences(saved: Any, given: Any, path: str) -> Iterator[str]:
    """Where two descriptions differ in anything but the arrays' values and types."""
    saved, given = _without_coordinates(saved), _without_coordinates(given)
    if isinstance(saved, dict) and isinstance(given, dict):
        if "array" in saved and "array" in given:
            saved, given = tuple(saved["shape"]), tuple(given["shape"])
        elif saved.keys() == given.keys():
            # The layer's default has changed, and a file keeps the one that it was trained with.
            is_older = (saved.get("is_corrected"), given.get("is_corrected")) == (False, True)
            for key in (k for k in saved if not (is_older and k in ("is_corrected", "commitment"))):
                inner = path if key in ("fields", "list", "tuple") else f"{path}.{key}"
                yield from _differences(saved[key], given[key], inner)
            return
    elif isinstance(saved, list) and isinstance(given, list) and len(saved) == len(given):
        for number, pair in enumerate(zip(saved, given, strict=True)):
            yield from _differences(pair[0], pair[1], f"{path}[{number}]")
        return
    if saved != given:
        yield f"{path} is {saved!s:.80} in the file, and {given!s:.80} in `like`"
