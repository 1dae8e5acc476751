"""Parameters and descriptions read from a function's signature and docstring."""

import functools
import inspect
import re
import sys
import types
import typing
from collections.abc import Callable, Mapping
from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, Field, PydanticUserError, TypeAdapter, create_model

from cyclops.toolkit._context import ToolContext
from cyclops.toolkit._errors import ToolDefinitionError
from cyclops.toolkit._log import log
from cyclops.toolkit._parameters import ModelParameters

_PARAMETER_SECTION = re.compile(r"^\s*(Args:|Arguments:|Param(eter)?s\b|[:@]param )", re.MULTILINE)


class SignatureParameters(ModelParameters):
    """Fields are numbered and aliased, so a parameter may have any name, `model_config` too."""

    def __init__(self, function: Callable[..., Any], local_names: Mapping[str, Any]) -> None:
        self.context_names: list[str] = []
        self.positional_names: list[str] = []
        self._names: dict[str, str] = {}
        notes = read_docstring(function)[1]
        fields: dict[str, Any] = {}
        hints: dict[str, Any] = {}
        # What a partial has bound, often a key or a client, is not the model's to see or set.
        self._bound = {*function.keywords} if isinstance(function, functools.partial) else set()
        takes_any = False
        for name, parameter in inspect.signature(function).parameters.items():
            takes_any |= parameter.kind is parameter.VAR_KEYWORD
            is_variadic = parameter.kind in (parameter.VAR_KEYWORD, parameter.VAR_POSITIONAL)
            if is_variadic or name in self._bound:
                continue
            if parameter.kind is parameter.POSITIONAL_ONLY:
                self.positional_names.append(name)
            hint = _type_hint(parameter, function, local_names)
            if _is_context(hint):
                self.context_names.append(name)
                continue
            key = f"parameter_{len(fields)}"
            self._names[key], hints[name] = name, hint
            field = (
                Field(alias=name, description=notes[name]) if name in notes else Field(alias=name)
            )
            default = ... if parameter.default is parameter.empty else parameter.default
            fields[key] = Annotated[hint, field], default
        config = ConfigDict(extra="allow" if takes_any else "forbid")
        try:
            super().__init__(create_model("Arguments", __config__=config, **fields))
            _ = self.schema
        except PydanticUserError as error:
            raise ToolDefinitionError(_no_schema_message(function, hints, error)) from error

    def values(self, parsed: BaseModel) -> dict[str, Any]:
        declared = {name: getattr(parsed, key) for key, name in self._names.items()}
        extra = parsed.model_extra or {}
        return {name: extra[name] for name in extra if name not in self._bound} | declared


def context_names(function: Callable[..., Any], local_names: Mapping[str, Any]) -> list[str]:
    parameters = inspect.signature(function).parameters.values()
    return [
        each.name for each in parameters if _is_context(_type_hint(each, function, local_names))
    ]


def read_docstring(function: Callable[..., Any]) -> tuple[str, dict[str, str]]:
    """The description, and each parameter's note, from Google, NumPy or reST style."""
    text = inspect.getdoc(_innermost(function)) or ""
    if not _PARAMETER_SECTION.search(text):
        return text.strip(), {}
    import docstring_parser

    # The parser takes the first line for a summary, even when it opens a section.
    parsed = docstring_parser.parse(f"\n.\n\n{text}" if _PARAMETER_SECTION.match(text) else text)
    parts = [(parsed.description or "").strip().removeprefix(".")]
    if parsed.returns and parsed.returns.description:
        parts.append(f"Returns: {parsed.returns.description}")
    notes = {each.arg_name: each.description for each in parsed.params if each.description}
    return "\n\n".join(filter(None, parts)), notes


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
    """One parameter at a time, so that a hint which cannot be resolved spoils no other."""
    if parameter.annotation is parameter.empty:
        return Any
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
