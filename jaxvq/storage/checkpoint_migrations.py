"""Checkpoints of formats 1 and 2, whose entries had no names and went by their place in a fit.

An entry is named from the shapes of its state. Where its recipe has gone, what is left is the
latest weights, as the start of today's recipe.
"""

import hashlib
import itertools
from typing import Any, NamedTuple

import jax
import numpy as np

from .._core.data import fingerprint

Arrays = dict[str, np.ndarray]

# By the format that first had them, with the values that earlier ones imply.
_LATER_PARAMETERS: dict[int, dict[str, dict[str, Any]]] = {
    2: {
        "StochasticVQ": {"batch_size": None},
        "KMeans": {"algorithm": "lloyd", "copy_x": True, "verbose": 0},
    },
    3: {
        "KMeans": {"size_min": None, "size_max": None},
        "StochasticVQ": {"sparse_output": False},
        "SequenceVQ": {"noise": "learned", "allow_missing": False},
    },
}


class _Loop(NamedTuple):
    name: str
    identity: np.ndarray | None
    state: list[np.ndarray]
    lines: list[list[int]]  # the shape of each run's figures
    figures: np.ndarray
    converged: bool = False


def identities(name: str, course: Any) -> list[np.ndarray]:
    """The digests by which a checkpoint may know a loop, today's first."""
    if name != "seed":
        return [fingerprint(course)]
    kind, parameters = course
    in_format_2 = _without(_LATER_PARAMETERS[3].get(kind, {}), parameters)
    in_format_1 = _without(
        {"metric": "euclidean"} | _LATER_PARAMETERS[2].get(kind, {}), in_format_2
    )
    return [
        fingerprint(course),
        fingerprint((kind, in_format_2)),
        _format_1_digest(kind, in_format_1),
    ]


def name_the_loops(version: int, described: list[dict], arrays: Arrays) -> None:
    """Bring a checkpoint's content up to format 3, in place."""
    loops = [_read(version, place, about, arrays) for place, about in enumerate(described)]
    loops = [loop for loop in loops if loop.lines or loop.name in ("seed", "codec rows")]
    loops = _without_old_stochastic_recipe(_without_hard_paths(loops))
    loops = _without_first_recipes(loops) if version == 1 else _without_codec_starts(loops)
    described.clear()
    for place, loop in enumerate(loops):
        arrays |= {f"{place}.state.{i}": leaf for i, leaf in enumerate(loop.state)}
        arrays[f"{place}.history"] = loop.figures
        if loop.identity is not None:
            arrays[f"{place}.identity"] = loop.identity
        kinds = [str(leaf.dtype) for leaf in loop.state]
        described.append(
            {
                "name": loop.name,
                "state": kinds,
                "history": loop.lines,
                "converged": loop.converged,
                "migrated": True,
            }
        )


def _read(version: int, place: int, about: dict, arrays: Arrays) -> _Loop:
    state = [arrays.pop(f"{place}.state.{i}").view(kind) for i, kind in enumerate(about["state"])]
    figures, identity = arrays.pop(f"{place}.history"), arrays.pop(f"{place}.identity")
    lines = [shape if len(shape) == 2 else [1, *shape] for shape in about["history"]]
    if version == 1 and state[-1].dtype == bool:  # the rows in hand decide afresh if it converged
        state = state[:-1]
    name = _name_of(state, lines[0][1] if lines else 0)
    # Of format 1's identities, only an estimator's settings can be computed again.
    is_known = name == "seed" or about.get("verifiable", False)
    converged = about.get("converged", False)
    return _Loop(name, identity if is_known else None, state, lines, figures, converged)


def _name_of(state: list[np.ndarray], n_figures: int) -> str:
    shapes = [leaf.shape for leaf in state]
    if shapes in ([], [()]):
        return "seed" if shapes else "codec rows"
    if frames := _frames(state):
        n_codes = len(state[frames[0] - 1])
        if shapes[frames[0] + 2 : frames[0] + 4] != [(n_codes,), (n_codes, n_codes)]:  # a prior
            return "soft.train"
        return "sequence alternation" if len(frames) == 2 else "sequence descent"
    if shapes[1:] == [shapes[0][:1], (), ()]:
        return "codec stage"
    if shapes[-1] == () and state[-1].dtype.kind == "f" and n_figures == len(state[0]) + 2:
        return "soft.alternate"
    return "hard.train_batch" if len(state) == 1 and n_figures == 1 else "online"


def _frames(state: list[np.ndarray]) -> list[int]:
    """Where each quantiser's origin and scale lie. They follow its codes."""
    triples = zip(state, state[1:], state[2:], strict=False)
    return [
        place
        for place, (codes, origin, scale) in enumerate(triples, 1)
        if origin.dtype == scale.dtype == np.int32
        and (origin.shape, scale.shape) == ((3, *codes.shape[1:]), (3,))
    ]


def _without_hard_paths(loops: list[_Loop]) -> list[_Loop]:
    """Alternations on sequences become a start. A `SequenceVQ` keeps only its last one."""
    kept: list[_Loop] = []
    for loop in loops:
        if loop.name != "sequence alternation":
            kept.append(loop)
            continue
        names = [other.name for other in kept]
        if names[-2:] == ["seed", "sequence start"]:  # an earlier trial
            kept.pop()
        elif pairs := [i for i in range(len(names) - 1) if names[i] == names[i + 1] == "seed"]:
            if set(names[pairs[-1] :]) <= {"seed", "hard.train_batch"}:  # its calls of `KMeans`
                del kept[pairs[-1] + 1 :]
        place = _frames(loop.state)[0]
        codes, origin, scale, *prior = loop.state[place - 1 : place + 4]
        origin, scale = (a.view(np.float32).sum(axis=0, dtype=float) for a in (origin, scale))
        kept.append(
            _Loop("sequence start", None, [origin + scale * codes, *prior], [], np.empty(0))
        )
    return kept


def _without_old_stochastic_recipe(loops: list[_Loop]) -> list[_Loop]:
    """`soft`'s loops become starts. A `StochasticVQ` keeps only the last one of each attempt."""
    kept, in_estimator = [], False
    for place, loop in enumerate(loops):
        later = [other.name for other in loops[place + 1 :]]
        if loop.name == "seed" and later[:1] == ["seed"]:  # an estimator that called `KMeans`
            in_estimator = True
        elif loop.name.startswith("soft."):
            if in_estimator and later[:1] and later[0].startswith("soft."):
                continue
            loop = _Loop("soft start", None, _weights(loop), [], np.empty(0))
        elif in_estimator and loop.name in ("seed", "hard.train_batch"):
            purpose = next((name for name in later if name not in ("seed", "hard.train_batch")), "")
            is_latest = loop.name == "hard.train_batch" and not later
            if purpose.startswith("soft.") or not (purpose or is_latest):
                continue
            if is_latest:  # it was stopped in its k-means, which today's goes on from
                loop = loop._replace(identity=None)
        elif loop.name.startswith("sequence"):  # its start is no longer the same to the last digit
            loop = loop._replace(identity=None)
        kept.append(loop)
    return kept


def _weights(loop: _Loop) -> list[np.ndarray]:
    """The model's, without the optimiser's state that follows them."""
    if loop.name == "soft.alternate":
        return loop.state[:1]
    return [leaf for leaf in loop.state[: _frames(loop.state)[-1]] if leaf.dtype.kind == "f"]


def _without_first_recipes(loops: list[_Loop]) -> list[_Loop]:
    """k-means goes on from its last trial. A codec's rounds, each a loop then, become one stage."""

    def kind(loop: _Loop) -> tuple:
        return loop.name, [leaf.shape for leaf in loop.state]

    runs, kept = [list(run) for _, run in itertools.groupby(loops, kind)], []
    for run, following in zip(runs, [*runs[1:], None], strict=True):
        if run[0].name == "codec stage":
            # Later stages lie on the axes of other residuals than today's.
            if not any(loop.name == "first codec stage" for loop in kept):
                lines = [line for loop in run for line in loop.lines]
                figures = np.concatenate([loop.figures for loop in run])
                kept.append(_Loop("first codec stage", None, run[-1].state, lines, figures))
        elif run[0].name != "hard.train_batch":
            kept += run
        elif not (following and following[0].name == "codec stage"):
            kept.append(run[-1])
    return kept


def _without_codec_starts(loops: list[_Loop]) -> list[_Loop]:
    """A stage goes on from where it was, though it would now start elsewhere."""
    kept, in_codec = [], False
    for loop in loops:
        in_codec = loop.name == "codec rows" or (in_codec and loop.name != "seed")
        if not (in_codec and loop.name == "hard.train_batch"):
            kept.append(loop._replace(identity=None) if loop.name == "codec stage" else loop)
    return kept


def _without(later: dict[str, Any], parameters: dict[str, Any]) -> dict[str, Any]:
    return {k: v for k, v in parameters.items() if k not in later or v != later[k]}


def _format_1_digest(name: str, parameters: dict[str, Any]) -> np.ndarray:
    leaves, structure = jax.tree.flatten(((name, parameters),))
    digest = hashlib.sha256(str(structure).encode())
    for leaf in leaves:
        if isinstance(leaf, np.ndarray | np.generic | int | float | str):  # it took no JAX key
            array = np.ascontiguousarray(leaf)
            digest.update(f"{array.dtype}{array.shape}".encode() + array.tobytes())
    return np.frombuffer(digest.digest(), np.uint8)
