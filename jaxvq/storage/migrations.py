"""Every change to the saved format, as a step from one format to the next.

A file names classes and fields. To rename either, or to add a field that old files lack, raise
`io._archive.FORMAT_VERSION` and add a step here. tests/released holds files of every format.
"""

from collections.abc import Iterator
from typing import Any

import jax.numpy as jnp
import numpy as np

from .._core.data import Constant, checksums
from ..soft import Noise
from .checkpoint_migrations import Arrays, name_the_loops


def migrate(version: int, content: Any, arrays: Arrays) -> None:
    """Bring what a file of this format holds up to date, in place."""
    if isinstance(content, dict) and "checkpoint" in content:
        if version < 3:
            name_the_loops(version, content["checkpoint"], arrays)
        return
    if version < 2:
        _to_format_2(content, arrays)
    if version < 3:
        _sequences_to_format_3(content, arrays)
        for node in _objects(content):
            if node["class"] == "Cascade":
                node["fields"]["length_bytes"] = 0


def _to_format_2(content: Any, arrays: Arrays) -> None:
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


def _sequences_to_format_3(content: Any, arrays: Arrays) -> None:
    """The exact encoder's noise was a round Gaussian."""

    def constant(value: np.ndarray | None, stack: list[int]) -> dict:
        if value is None:
            return {"class": "Constant", "fields": {"bits": None}}
        bits = np.broadcast_to(bits := np.asarray(Constant(value).bits), (*stack, *bits.shape))
        return {"class": "Constant", "fields": {"bits": _added(arrays, bits.copy())}}

    for node in _objects(content):
        if node["class"] != "SequenceQuantizer":
            continue
        fields, quantizer = node["fields"], node["fields"]["quantizer"]["fields"]
        fields |= {"noise": None, "allow_missing": False}
        if quantizer["encoder"]["class"] == "ExactEncoder":
            *stack, n_codes, d = quantizer["codes"]["shape"]  # `vmap` may have stacked models
            is_filtered = quantizer["frame"]["fields"]["scale"]["fields"]["bits"] is None
            noise = vars(Noise.round(n_codes, d, stays_round=False))
            held = {
                name: constant(None if is_filtered else value, stack)
                for name, value in noise.items()
                if name != "is_round"
            }
            fields["noise"] = {"class": "Noise", "fields": noise | held}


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
