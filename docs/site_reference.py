"""A Griffe extension, for what the reference cannot read from one class's own source."""

import contextlib
import re
from collections.abc import Iterator

import griffe

_SHARED_ENTRY = re.compile(r"^ {4}\w+(, \w+)+:", re.M)
_ATTRIBUTES = re.compile(r"\n\nAttributes:((?:\n {4}.*)+)")
_NOT_A_FIELD = re.compile(r"ClassVar|AbstractVar")


class Complete(griffe.Extension):
    def on_instance(self, *, obj: griffe.Object, **_: object) -> None:
        """Griffe would take the second name of "a, b: ..." for a type."""
        if obj.docstring:
            joined = _SHARED_ENTRY.sub(lambda m: m[0].replace(", ", ",\xa0"), obj.docstring.value)
            obj.docstring.value = joined

    def on_package(self, *, pkg: griffe.Module, **_: object) -> None:
        modules = list(_modules(pkg))
        classes = [c for m in modules for c in m.members.values() if isinstance(c, griffe.Class)]
        for kind in [kind for kind in classes if "__init__" not in kind.all_members]:
            kind.set_member("__init__", _constructor(kind))
        estimators = [kind for kind in classes if kind.path.startswith("jaxvq.estimators.")]
        for kind, entries in [(kind, _fitted_attributes(kind)) for kind in estimators]:
            if kind.docstring and entries:
                rest = _ATTRIBUTES.sub("", kind.docstring.value)
                kind.docstring.value = f"{rest}\n\nAttributes:\n{entries}"
        for module in modules:
            _show_exports(module)


def _modules(module: griffe.Module) -> Iterator[griffe.Module]:
    """Each comes after those inside it."""
    for member in module.members.values():
        if isinstance(member, griffe.Module):
            yield from _modules(member)
    yield module


def _show_exports(module: griffe.Module) -> None:
    """A function would be hidden by a module of its own name."""
    for name in map(str, module.exports or ()):
        with contextlib.suppress(griffe.AliasResolutionError):
            member = module[name].final_target if module[name].is_alias else module[name]
            if member.is_module and name in member.members:
                module.members[name], member[name].parent = member[name], module


def _constructor(kind: griffe.Class) -> griffe.Function:
    """That which an Equinox module, a Flax module or a named tuple makes from its fields."""
    fields = {
        name: griffe.Parameter(
            name,
            annotation=field.annotation,
            default=_default(field.value),
            kind=griffe.ParameterKind.positional_or_keyword,
        )
        for base in [*reversed(kind.mro()), kind]
        for name, field in base.members.items()
        if isinstance(field, griffe.Attribute)
        and field.annotation
        and "property" not in field.labels
        and not _NOT_A_FIELD.search(str(field.annotation))
    }
    parameters = griffe.Parameters(griffe.Parameter("self"), *fields.values())
    return griffe.Function("__init__", parameters=parameters, parent=kind)


def _default(value: str | griffe.Expr | None) -> str | griffe.Expr | None:
    if not (isinstance(value, griffe.ExprCall) and str(value.function).endswith("field")):
        return value
    given = {a.name: a.value for a in value.arguments if isinstance(a, griffe.ExprKeyword)}
    return f"{given['default_factory']}()" if "default_factory" in given else given.get("default")


def _fitted_attributes(kind: griffe.Class) -> str:
    """The entries of the class, and then those of its bases that it does not describe itself."""
    entries: dict[str, str] = {}
    for base in [kind, *kind.mro()]:
        if base.docstring and (section := _ATTRIBUTES.search(base.docstring.value)):
            for entry in re.split(r"\n(?= {4}\w)", section[1])[1:]:
                entries.setdefault(entry.partition(":")[0], entry)
    return "\n".join(entries.values())
