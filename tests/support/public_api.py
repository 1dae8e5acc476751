"""The public API as text. To record an addition: python tests/support/public_api.py

Annotations are left out, because their spelling changes between versions of Python.
"""

import ast
import importlib
import inspect
import textwrap
from functools import cached_property
from pathlib import Path

import typer.main
from pydantic import BaseModel

from cyclops.toolkit.types import ToolOptions

SNAPSHOT = Path(__file__).parents[1] / "public_api.txt"
MODULES = [
    "cyclops.toolkit",
    "cyclops.core",
    "cyclops.core.memory",
    "cyclops.core.testing",
    "cyclops.memory",
    "cyclops.mcp",
    "cyclops.tools.data",
    "cyclops.tools.git",
    "cyclops.tools.sandbox",
    "cyclops.tools.web",
    "cyclops.tools.workspace",
    "cyclops.local",
    "cyclops.runner",
    "cyclops.server",
    "cyclops.temporal",
    "cyclops.cli",
    "cyclops",
    "cyclops.core.agent",
]
NOT_BUILT_BY_USERS = {"AgentState", "DeliveryNodes", "MemoryStore", "SearchProvider", "Store"}
PROTOCOL_METHODS = {"__call__", "__enter__", "__aenter__", "__aiter__", "__len__", "__contains__"}


def describe():
    from cyclops.cli._app import app

    lines, first_seen = [], {}
    for module in map(importlib.import_module, MODULES):
        for name in sorted(module.__all__):
            value, path = getattr(module, name), f"{module.__name__}.{name}"
            if first_seen.setdefault(id(value), path) != path:
                lines.append(f"{path} is {first_seen[id(value)]}")
            elif inspect.isclass(value):
                lines += describe_class(path, value)
            else:
                lines.append(describe_function(path, value) if inspect.isroutine(value) else path)
    return [*lines, *describe_command("cyclops", typer.main.get_command(app))]


def describe_class(path, cls):
    ours = [base for base in cls.__mro__ if base.__module__.startswith("cyclops.")]
    bases = [
        base.__name__
        for base in cls.__mro__[1:]
        if is_exported(base) or (issubclass(base, Exception) and base is not Exception)
    ]
    lines = [f"class {path}" + (f"({', '.join(bases)})" if bases else "")]
    own = [base for base in reversed(ours) if base is cls or not is_exported(base)]
    members = {name: value for base in own for name, value in vars(base).items()}
    listed = {"model_config", "model_post_init"}
    if issubclass(cls, BaseModel):
        for name, field in cls.model_fields.items():
            default = "..." if field.default_factory else plain(field.default)
            lines.append(f"{path}.{name}" + ("" if field.is_required() else f" = {default}"))
        listed |= cls.model_fields.keys()
    elif "__init__" in members and cls.__name__ not in NOT_BUILT_BY_USERS:
        lines.append(describe_function(f"{path}.__init__", cls.__init__))
        listed |= getattr(cls, "__dataclass_fields__", {}).keys()
    for name, value in sorted(members.items()):
        if name in listed or (name.startswith("_") and name not in PROTOCOL_METHODS):
            continue
        if inspect.isroutine(value) and not isinstance(value, cached_property):
            lines.append(describe_function(f"{path}.{name}", getattr(cls, name)))
        else:
            settable = isinstance(value, property) and value.fset
            lines.append(f"{path}.{name}" + (" (settable)" if settable else ""))
    assigned = {name for base in own for name in assigned_in_init(base)}
    return lines + [f"{path}.{name}" for name in sorted(assigned - listed - members.keys())]


def assigned_in_init(cls):
    """Attributes that only instances have, such as `agent.config`."""
    init = vars(cls).get("__init__")
    if not inspect.isfunction(init) or not init.__code__.co_filename.endswith(".py"):
        return set()
    return {
        node.attr
        for node in ast.walk(ast.parse(textwrap.dedent(inspect.getsource(init))))
        if isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store)
        if ast.unparse(node.value) == "self" and not node.attr.startswith("_")
    }


def is_exported(cls):
    return cls.__module__.startswith("cyclops.") and any(
        cls.__name__ in importlib.import_module(module).__all__ for module in MODULES
    )


def describe_function(path, function):
    parameters = []
    for each in inspect.signature(function).parameters.values():
        if "ToolOptions" in str(each.annotation):
            options = ToolOptions.__annotations__
            parameters += [
                type(each)(name, each.KEYWORD_ONLY, default=Shown("...")) for name in options
            ]
        elif not each.name.startswith("_"):
            default = each.empty if each.default is each.empty else Shown(plain(each.default))
            parameters.append(each.replace(annotation=each.empty, default=default))
    prefix = "async " if inspect.iscoroutinefunction(function) else ""
    return f"{prefix}{path}{inspect.Signature(parameters)}"


def describe_command(path, command):
    names = [
        "/".join([*each.opts, *each.secondary_opts]) for each in command.params if not each.hidden
    ]
    lines = [f"$ {path} {name}" for name in names] or [f"$ {path}"]
    for name, inner in sorted(getattr(command, "commands", {}).items()):
        lines += describe_command(f"{path} {name}", inner)
    return lines


def plain(value):
    return (
        repr(value) if isinstance(value, str | int | float | tuple | list | dict | None) else "..."
    )


class Shown(str):
    __repr__ = str.__str__


if __name__ == "__main__":
    SNAPSHOT.write_text("\n".join(describe()) + "\n", encoding="utf-8")
