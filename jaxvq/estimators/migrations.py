"""Every change to the saved format, as a step from one format to the next.

A file names classes and fields. To rename either, or to add a field that old files lack, raise
`io._archive.FORMAT_VERSION` and add a step here. tests/released holds files of every format.
"""

import hashlib
from collections.abc import Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from .._core.data import checksums

Arrays = dict[str, np.ndarray]

_LATER_PARAMETERS: dict[str, dict[str, Any]] = {
    "StochasticVQ": {"batch_size": None},
    "KMeans": {"algorithm": "lloyd", "copy_x": True, "verbose": 0},
}


def migrate(version: int, content: Any, arrays: Arrays) -> None:
    """Bring what a file of this format holds up to date, in place."""
    for step in [_to_format_2][version - 1 :]:
        step(content, arrays)


def format_1_identity(name: str, parameters: dict[str, Any]) -> np.ndarray:
    """The digest by which a checkpoint of format 1 knows its estimator's settings."""
    later = {"metric": "euclidean"} | _LATER_PARAMETERS.get(name, {})
    parameters = {k: v for k, v in parameters.items() if k not in later or v != later[k]}
    leaves, structure = jax.tree.flatten(((name, parameters),))
    digest = hashlib.sha256(str(structure).encode())
    for leaf in leaves:
        if isinstance(leaf, jax.Array | np.ndarray | np.generic | int | float | str):
            array = np.ascontiguousarray(leaf)
            digest.update(f"{array.dtype}{array.shape}".encode() + array.tobytes())
    return np.frombuffer(digest.digest(), np.uint8)


def _to_format_2(content: Any, arrays: Arrays) -> None:
    if isinstance(content, dict) and "checkpoint" in content:
        return _loops_to_format_2(content["checkpoint"], arrays)
    for node in _objects(content):
        fields = node["fields"]
        if node["class"] == "Quantizer":
            fields["metric"] = "euclidean"
        elif _is_layer(node):
            fields |= {"metric": "euclidean", "is_corrected": False}
            if _is_filtered(node):  # its settings are now leaves, which a filter drops
                fields |= dict.fromkeys(["commitment", "restraint", "is_corrected"])
        elif node["class"] == "Cascade":
            fields |= {"trellis": None, "metric": "euclidean", "beam": None}
        elif node["class"] in ("KMeans", "SOM") and "codebook_" in fields:
            codebook = arrays[fields["codebook_"]["array"]]
            fields["code_checksums_"] = _added(arrays, checksums(codebook))
    _shifts_to_format_2(content, arrays)


def _shifts_to_format_2(content: Any, arrays: Arrays) -> None:
    """A layer's `shift` now moves its codes ten times as far, so a move still due must shrink."""
    memories: dict[str, list] = {}
    for node in _objects(content):
        if node["class"].startswith("State at "):
            for marker, memory in node["fields"]["_state"]["dict"]:
                memories.setdefault(str(marker), []).append(memory)
    # Beside a whole layer, filtered copies are an optimiser's moments.
    has_whole_layers = any(_is_layer(n) and not _is_filtered(n) for n in _objects(content))
    for node in _objects(content):
        fields = node["fields"]
        if _is_layer(node) and not (_is_filtered(node) and has_whole_layers):
            found = memories.get(str(fields["memory"]["fields"]["marker"]))
            shift, applied = fields["shift"], found.pop(0)["fields"]["applied"] if found else None
            if shift and applied:
                now = arrays[shift["array"]].view(jnp.dtype(shift["dtype"]))
                before = arrays[applied["array"]]
                arrays[applied["array"]] = (now - (now - before) / 10).astype(before.dtype)


def _loops_to_format_2(loops: list[dict], arrays: Arrays) -> None:
    """Each run's figures become lines, and a codec's rounds one loop for each stage."""
    merged = []
    for place, loop in enumerate(loops):
        state = [arrays.pop(f"{place}.state.{i}") for i in range(len(loop["state"]))]
        history, identity = arrays.pop(f"{place}.history"), arrays.pop(f"{place}.identity")
        lines = [shape if len(shape) == 2 else [1, *shape] for shape in loop["history"]]
        kinds = loop["state"]
        # The flag that it had converged goes, so that the rows in hand decide that afresh.
        if kinds[-1] == "bool":
            state, kinds = state[:-1], kinds[:-1]
        if len(state) == 2 and state[0].ndim == 2 and lines and lines[0][1] == len(state[0]) + 2:
            # A round of alternation: it had no momentum, and kept the loss without its terms.
            state = [state[0], state[0], history[-lines[0][1] :], np.zeros(())]
            kinds = [kinds[0], kinds[0], "float64", "float64"]
        is_round = kinds == ["float32"] * 4 and loop["state"][-1] == "bool"
        if is_round and merged and merged[-1][0]["state"] == kinds:
            earlier, _, figures, _ = merged.pop()
            lines, history = earlier["history"] + lines, np.append(figures, history)
        about = {"state": kinds, "history": lines, "converged": False, "verifiable": False}
        merged.append((about, state, history, identity))
    loops[:] = [about for about, *_ in merged]
    for place, (_, state, history, identity) in enumerate(merged):
        arrays |= {f"{place}.state.{i}": leaf for i, leaf in enumerate(state)}
        arrays |= {f"{place}.history": history, f"{place}.identity": identity}


def _is_layer(node: dict) -> bool:
    """A user's own class may have the same name."""
    has_fields = {"memory", "shift", "restraint", "inference"} <= node["fields"].keys()
    return has_fields and node["class"].startswith("VectorQuantizer at ")


def _is_filtered(node: dict) -> bool:
    return node["fields"]["inference"] is None


def _objects(node: Any) -> Iterator[dict]:
    """The descriptions of objects, at any depth."""
    children = node.values() if isinstance(node, dict) else node if isinstance(node, list) else ()
    for child in list(children):
        yield from _objects(child)
    if isinstance(node, dict) and node.keys() == {"class", "fields"}:
        yield node


def _added(arrays: Arrays, array: np.ndarray) -> dict:
    arrays[name := f"migrated[{len(arrays)}]"] = array
    return {"array": name, "shape": list(array.shape), "jax": False, "dtype": str(array.dtype)}
