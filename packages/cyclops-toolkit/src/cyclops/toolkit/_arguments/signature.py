"""Parameters and descriptions read from a function's signature and docstring."""

import functools
import inspect
import keyword
import re
import sys
import types
import typing
from collections.abc import Callable, Iterator, Mapping
from typing import Annotated, Any

import typing_extensions
from pydantic import BaseModel, ConfigDict, Field, PydanticUserError, TypeAdapter, create_model
from pydantic.fields import FieldInfo

from cyclops.toolkit._arguments.docstrings import (
    attribute_docstrings,
    join_descriptions,
    notes_in_annotation,
    split_docstring,
)
from cyclops.toolkit._arguments.parameters import ModelParameters
from cyclops.toolkit._arguments.portable_schema import portable
from cyclops.toolkit._arguments.typed_dicts import allow_typed_dicts
from cyclops.toolkit._context import ToolContext
from cyclops.toolkit._data.plain_data import clean_text
from cyclops.toolkit._errors import ToolDefinitionError
from cyclops.toolkit._runtime.log import log

_OMITTED: Any = object()  # The default of an optional key of `**kwargs: Unpack[...]`.
_SCALARS = {str: "string", int: "integer", float: "number", bool: "boolean"}


class SignatureParameters(ModelParameters):
    """Fields are numbered and aliased, so a parameter may have any name, `model_config` too."""

    def __init__(self, function: Callable[..., Any], local_names: Mapping[str, Any]) -> None:
        self.context_names: list[str] = []
        self.positional_names: list[str] = []
        self._names: dict[str, str] = {}
        self._function = function
        self._hints: dict[str, Any] = {}
        self._defaults: dict[str, Any] = {}
        # What a partial has bound, often a key or a client, is not the model's to see or set.
        self._bound = {*function.keywords} if isinstance(function, functools.partial) else set()
        self._takes_any = False
        self._keyword_hint: Any = Any  # The type of each value of `**kwargs`.
        for parameter, hint in _typed_parameters(function, local_names):
            name = parameter.name
            if parameter.kind is parameter.VAR_KEYWORD:
                self._takes_any, self._keyword_hint = True, hint if _is_plain(hint) else Any
            is_variadic = parameter.kind in (parameter.VAR_KEYWORD, parameter.VAR_POSITIONAL)
            if is_variadic or name in self._bound:
                continue
            if parameter.kind is parameter.POSITIONAL_ONLY:
                self.positional_names.append(name)
            if _is_context(hint):
                self.context_names.append(name)
                continue
            self._names[f"parameter_{len(self._names)}"], self._hints[name] = name, hint
            if parameter.default is not parameter.empty and parameter.default is not ...:
                self._defaults[name] = parameter.default
        if schema := self._schema_of_scalars():
            self.schema = schema
        try:
            self._add_notes(self.schema["properties"])
        except PydanticUserError as error:
            raise ToolDefinitionError(_no_schema_message(function, self._hints, error)) from error

    @functools.cached_property
    def model(self) -> type[BaseModel]:  # type: ignore[override]
        fields: dict[str, Any] = {}
        for key, name in self._names.items():
            allow_typed_dicts(hint := self._hints[name])
            default = self._defaults.get(name, ...)
            if default is _OMITTED:
                default = Field(default_factory=lambda: _OMITTED)
            # Of several aliases the last counts, so the parameter's name goes before the user's.
            kind, *notes = typing.get_args(hint) if typing.get_origin(hint) is Annotated else [hint]
            fields[key] = Annotated[kind, Field(alias=name), *notes], default
        config = ConfigDict(extra="allow" if self._takes_any else "forbid")
        if self._keyword_hint is not Any:
            fields["__pydantic_extra__"] = types.GenericAlias(dict, (str, self._keyword_hint))
        return create_model("Arguments", __config__=config, **fields)

    def _schema_of_scalars(self) -> dict[str, Any] | None:
        """Build the schema without pydantic, if every parameter is text, a number or a boolean.

        Building a model takes milliseconds. This way only the tools that get called pay for one.
        """
        if self._keyword_hint is not Any:
            return None
        properties: dict[str, Any] = {}
        for name, hint in self._hints.items():
            if type(hint) is not type or hint not in _SCALARS:
                return None
            properties[name] = {"type": _SCALARS[hint]}
            if name in self._defaults:
                if type(default := self._defaults[name]) is not hint:
                    return None
                properties[name] = portable(properties[name] | {"default": default})
        schema: dict[str, Any] = {"type": "object", "properties": properties}
        if required := [name for name in properties if name not in self._defaults]:
            schema["required"] = required
        return schema | {"additionalProperties": self._takes_any}

    def values(self, parsed: BaseModel) -> dict[str, Any]:
        declared = {name: getattr(parsed, key) for key, name in self._names.items()}
        extra = parsed.model_extra or {}
        return {name: extra[name] for name in extra if name not in self._bound} | {
            name: value for name, value in declared.items() if value is not _OMITTED
        }

    def _add_notes(self, properties: dict[str, Any]) -> None:
        self.function_description, notes = read_docstring(self._function)
        by_alias = {
            field.validation_alias: name
            for name, hint in self._hints.items()
            for field in (*getattr(hint, "__metadata__", ()), self._defaults.get(name))
            if isinstance(field, FieldInfo) and isinstance(field.validation_alias, str)
        }
        for key, shape in properties.items():
            name = by_alias.get(key, key)
            written = notes.get(name), *notes_in_annotation(self._hints.get(name))
            if text := join_descriptions(*written, shape.get("description")):
                shape["description"] = clean_text(text)


def context_names(function: Callable[..., Any], local_names: Mapping[str, Any]) -> list[str]:
    typed = _typed_parameters(function, local_names)
    return [parameter.name for parameter, hint in typed if _is_context(hint)]


def read_docstring(function: Callable[..., Any]) -> tuple[str, dict[str, str]]:
    """The description, and each parameter's note. A callable object has two docstrings."""
    target = _innermost(function)
    text = inspect.getdoc(target)
    if inspect.isfunction(call := type(target).__call__):
        text = "\n\n".join(filter(None, (text, call.__doc__ and inspect.getdoc(call))))
    if not text:
        return "", {}
    parameters = inspect.signature(function).parameters.values()
    named = [
        parameter
        for parameter in parameters
        if parameter.kind not in (parameter.VAR_KEYWORD, parameter.VAR_POSITIONAL)
    ]
    untyped = [parameter.name for parameter in named if parameter.annotation is parameter.empty]
    return split_docstring(text, [parameter.name for parameter in named], untyped)


def _typed_parameters(
    function: Callable[..., Any], local_names: Mapping[str, Any]
) -> Iterator[tuple[inspect.Parameter, Any]]:
    """Each parameter with its type. `**kwargs: Unpack[SomeTypedDict]` gives one for each key."""
    bound = function.keywords if isinstance(function, functools.partial) else {}
    for parameter in inspect.signature(function).parameters.values():
        # A postponed annotation is still text. Python 3.11 prints any other as `*SomeTypedDict`.
        is_unpacked = parameter.kind is parameter.VAR_KEYWORD and re.search(
            r"Unpack\[|^\*", str(parameter.annotation)
        )
        if parameter.kind is parameter.VAR_KEYWORD and not is_unpacked:
            yield parameter, _type_of_each_keyword(parameter.annotation, local_names)
            continue
        is_needed = not (parameter.kind is parameter.VAR_POSITIONAL or parameter.name in bound)
        hint = _type_hint(parameter, function, local_names) if is_needed else Any
        keys: Any = typing.get_args(hint)[0] if is_unpacked and typing.get_args(hint) else None
        # A key such as `from` is legal in a TypedDict, but cannot be made a parameter.
        if not typing_extensions.is_typeddict(keys) or not all(
            name.isidentifier() and not keyword.iskeyword(name) for name in keys.__annotations__
        ):
            yield parameter, hint
            continue
        notes = attribute_docstrings(keys)
        for name, hint in typing.get_type_hints(keys, None, dict(local_names), True).items():
            origin, is_required = typing.get_origin(hint), name in keys.__required_keys__
            if origin in (typing.Required, typing.NotRequired):
                hint, is_required = typing.get_args(hint)[0], origin is typing.Required
            default = parameter.empty if is_required else _OMITTED
            key = inspect.Parameter(name, parameter.KEYWORD_ONLY, default=default)
            yield key, Annotated[hint, notes[name]] if name in notes else hint


def enclosing_names(function: Callable[..., Any]) -> dict[str, Any]:
    """The enclosing functions' locals that postponed annotations name, while those frames exist."""
    target = _innermost(function)
    if "<locals>" not in getattr(target, "__qualname__", ""):
        return {}
    texts = [hint for hint in getattr(target, "__annotations__", {}).values() if type(hint) is str]
    wanted = set(re.findall(r"\w+", " ".join(texts)))
    found: dict[str, Any] = {}
    frame = inspect.currentframe() if wanted else None
    while frame is not None:
        if target.__qualname__.startswith(f"{frame.f_code.co_qualname}.<locals>."):
            found = {name: frame.f_locals[name] for name in wanted & set(frame.f_locals)} | found
        frame = frame.f_back
    return found


def _innermost(function: Callable[..., Any]) -> Any:
    while isinstance(function, functools.partial):
        function = function.func
    return inspect.unwrap(function)


def _type_hint(
    parameter: inspect.Parameter, function: Callable[..., Any], local_names: Mapping[str, Any]
) -> Any:
    """Resolve one parameter's hint, so that one which fails does not affect the others."""
    if parameter.annotation is parameter.empty:
        return Any
    if type(parameter.annotation) is type:  # A plain class has no text in it to resolve.
        return parameter.annotation
    target = _innermost(function)
    module = sys.modules.get(getattr(target, "__module__", ""))
    names = {"ToolContext": ToolContext, **getattr(target, "__globals__", vars(module or typing))}
    holder = types.SimpleNamespace(__annotations__={"hint": parameter.annotation})
    try:
        return typing.get_type_hints(holder, names, dict(local_names), include_extras=True)["hint"]
    except (NameError, AttributeError) as error:
        if re.match(r"['\"]?(Optional\[)?([\w.]+\.)?ToolContext\b", str(parameter.annotation)):
            return ToolContext
        log.warning("Parameter %r of %r is not validated: %s", parameter.name, target, error)
        return Any


def _type_of_each_keyword(annotation: Any, local_names: Mapping[str, Any]) -> Any:
    """The annotation of `**kwargs`. One that cannot be read leaves them unchecked."""
    holder = types.SimpleNamespace(__annotations__={"hint": annotation})
    try:
        return typing.get_type_hints(holder, dict(vars(typing)), dict(local_names))["hint"]
    except Exception:
        return Any


def _is_plain(hint: Any) -> bool:
    """Whether the type describes each value of `**kwargs`. `dict` often means all of them."""
    origin = typing.get_origin(hint)
    if origin in (typing.Union, types.UnionType, list):
        return all(member is type(None) or _is_plain(member) for member in typing.get_args(hint))
    return origin is typing.Literal or (type(hint) is type and hint in _SCALARS)


def _is_context(hint: Any) -> bool:
    origin = typing.get_origin(hint)
    if origin in (typing.Union, types.UnionType, Annotated):
        return any(map(_is_context, typing.get_args(hint)))
    return (origin or hint) is ToolContext


def _no_schema_message(
    function: Callable[..., Any], hints: dict[str, Any], error: PydanticUserError
) -> str:
    owner = getattr(function, "__qualname__", repr(function))
    for name, hint in hints.items():
        try:
            TypeAdapter(hint).json_schema()
        except PydanticUserError:
            return (
                f"Parameter {name!r} of {owner} has the type {hint!r}, which a model cannot write "
                "as JSON. Use a JSON type or a pydantic model, or pass it in ToolContext.deps."
            )
    return f"The parameters of {owner} have no JSON Schema: {error.message}"
