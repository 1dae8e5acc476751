"""Letting pydantic read `typing.TypedDict` on Python 3.11, where it takes only the backport."""

import contextlib
import dataclasses
import sys
import types
import typing
from typing import Any, Generic

import typing_extensions

_HOOK = "__get_pydantic_core_schema__"


def allow_typed_dicts(annotation: Any) -> None:
    """Give each `typing.TypedDict` within a type pydantic's hook for a custom schema.

    A copy of the class would not do: the fields of a dataclass, and of a recursive `TypedDict`,
    would still name the original.
    """
    if sys.version_info >= (3, 12):
        return
    waiting, seen = [annotation], set[object]()
    while waiting:
        hint = waiting.pop()
        waiting += typing.get_args(hint)
        cls = typing.get_origin(hint) or hint
        if isinstance(cls, typing_extensions.TypeAliasType) and cls not in seen:
            seen.add(cls)
            waiting.append(cls.__value__)
        if not isinstance(cls, type) or cls in seen:
            continue
        seen.add(cls)
        if typing.is_typeddict(cls) and not hasattr(cls, _HOOK):
            _add_hook(cls)
        has_fields = dataclasses.is_dataclass(cls) or hasattr(cls, "_fields")
        if has_fields or typing_extensions.is_typeddict(cls):
            with contextlib.suppress(Exception):  # Pydantic reports a hint that it cannot resolve.
                waiting += typing.get_type_hints(cls, localns={cls.__name__: cls}).values()


def _add_hook(cls: Any) -> None:
    variables = getattr(cls, "__parameters__", ())
    generic: Any = Generic
    bases = (typing_extensions.TypedDict, *([generic[variables]] if variables else ()))
    backport: Any = types.new_class(cls.__name__, bases)
    for name in ("annotations", "required_keys", "module", "qualname", "doc", "pydantic_config"):
        if hasattr(cls, f"__{name}__"):
            setattr(backport, f"__{name}__", getattr(cls, f"__{name}__"))

    def core_schema(source: Any, handler: Any) -> Any:
        arguments = typing.get_args(source)
        return handler.generate_schema(backport[arguments] if arguments else backport)

    setattr(cls, _HOOK, staticmethod(core_schema))
