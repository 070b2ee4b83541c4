"""Write docs/api.md from the docstrings: python docs/build_api.py"""

import ast
import functools
import importlib
import inspect
import re
import textwrap
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType
from typing import Any

import jaxvq

_INNER_MODULES = [
    "estimators.clustering",
    "estimators.exchange",
    "estimators.scaling",
    "nn.flax",
    "report.table",
]
_SECTION = re.compile(r"^(Args|Attributes|Returns|Raises):\n((?:(?: {4}.*)?(?:\n|$))+)", re.M)


def build() -> str:
    members = [getattr(jaxvq, name) for name in jaxvq.__all__]
    modules = [jaxvq, *filter(inspect.ismodule, members)]
    modules += [importlib.import_module(f"jaxvq.{name}") for name in _INNER_MODULES]
    contents = " · ".join(f"[{m.__name__}](#{m.__name__.replace('.', '')})" for m in modules)
    parts = [
        "# API reference",
        "Built from the docstrings by `python docs/build_api.py`.",
        contents,
    ]
    parts += [part for module in modules for part in _module(module) if part]
    return "\n\n".join(parts) + "\n"


def _module(module: ModuleType) -> Iterator[str]:
    yield f"## {module.__name__}"
    yield _prose(module)
    for name in module.__all__:
        member = getattr(module, name)
        if inspect.ismodule(member) and member.__name__.startswith(f"{module.__name__}."):
            if module is not jaxvq and hasattr(member, "__all__"):
                yield from _module(member)
        elif _is_ours(member):
            yield f"### `{module.__name__.rpartition('.')[2]}.{name}`"
            yield f"`{name}{_signature(member)}`"
            yield _prose(member)
            if inspect.isclass(member) and (methods := list(_methods(member))):
                yield "**Methods and properties**\n\n" + "\n".join(methods)


def _is_ours(member: Any) -> bool:
    is_documented = inspect.isclass(member) or inspect.isfunction(inspect.unwrap(member))
    return is_documented and member.__module__.startswith("jaxvq.")


def _methods(kind: type) -> Iterator[str]:
    for name in sorted(dir(kind)):
        member = inspect.getattr_static(kind, name)
        is_property = isinstance(member, property | functools.cached_property)
        for wrapper in ("fget", "func", "__func__", "method"):  # The last is Equinox's.
            member = getattr(member, wrapper, member)
        if not name.startswith("_") and _is_ours(member) and member.__doc__:
            signature = "" if is_property else _signature(member)
            yield f"- `{name}{signature}`: {textwrap.indent(_prose(member), '  ').lstrip()}"


def _signature(member: Any) -> str:
    """Without annotations, and with defaults as the source spells them, so the same everywhere."""
    if inspect.isclass(member):
        initialiser = inspect.unwrap(member.__init__)
        # The constructor that `dataclass` makes has no source.
        if not _is_ours(initialiser) or not initialiser.__code__.co_filename.endswith(".py"):
            return f"({', '.join(_fields(member))})"
        member = initialiser
    arguments = ast.parse(textwrap.dedent(inspect.getsource(member))).body[0].args
    for node in ast.walk(arguments):
        if isinstance(node, ast.arg):
            node.annotation = None
    return f"({re.sub(r'^(self|cls)(, |$)', '', ast.unparse(arguments))})"


def _fields(kind: type) -> list[str]:
    return list(getattr(kind, "_fields", None) or getattr(kind, "__dataclass_fields__", ()))


def _prose(member: Any) -> str:
    """A docstring as Markdown, with each section as a list."""
    if (member.__doc__ or "").startswith(f"{member.__name__}("):  # Made up by `dataclass`.
        return ""

    def as_list(section: re.Match) -> str:
        entries = re.split(r"\n(?=\S)", textwrap.dedent(section[2]).strip())
        entries = [" ".join(entry.split()) for entry in entries]
        if section[1] == "Returns":
            return f"**Returns** {' '.join(entries)}\n\n"
        items = [re.sub(r"^([\w, *]+):", r"`\1`:", entry) for entry in entries]
        return f"**{section[1]}**\n\n" + "".join(f"- {item}\n" for item in items) + "\n"

    return _SECTION.sub(as_list, inspect.cleandoc(member.__doc__ or "")).strip()


if __name__ == "__main__":
    Path(__file__).with_name("api.md").write_text(build())
