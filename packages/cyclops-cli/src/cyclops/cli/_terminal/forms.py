"""An MCP server's question, as a form at the terminal."""

import json
from collections.abc import Awaitable, Callable, Mapping
from typing import Any

from cyclops.cli._terminal.output import escape_unprintable
from cyclops.toolkit import ToolError
from cyclops.toolkit._addons import SchemaParameters

ReadLine = Callable[[list[str], str], Awaitable[str]]
"""Shows the lines, and returns what is typed after the prompt. `EOFError` declines."""

_YES, _NO = ("y", "yes", "true"), ("n", "no", "false")


def describe_question(question: Mapping[str, Any]) -> list[str]:
    lines = [f"The MCP server {question['server']} asks:"]
    lines += [f"  | {line}" for line in question["message"].split("\n")]
    if "url" in question:
        lines.append(f"  It wants you to open {question['url']}")
    lines += [f"  {_label(name, field)}" for name, field in _fields(question).items()]
    return [escape_unprintable(line) for line in lines]


async def fill_in(question: Mapping[str, Any], read_line: ReadLine) -> dict[str, Any] | None:
    """The form's fields, or `None` if the person declines."""
    fields, answer = _fields(question), dict[str, Any]()
    required = question.get("requested_schema", {}).get("required") or ()
    try:
        opening = "Answer it? [y/N] " if fields else "Agree? [y/N] "
        if (await read_line(describe_question(question), opening)).strip().lower() not in _YES:
            return None
        for name, field in fields.items():
            answer |= await _read_field(name, field, name in required, read_line)
    except EOFError:
        return None
    return answer


async def _read_field(
    name: str, field: dict[str, Any], is_required: bool, read_line: ReadLine
) -> dict[str, Any]:
    problems: list[str] = []
    while True:
        prompt = escape_unprintable(f"{field.get('title') or name}: ")
        if not (typed := (await read_line(problems, prompt)).strip()):
            if field.get("default") is not None:
                return {name: field["default"]}
            if not is_required:
                return {}
            problems = ["This needs a value."]
            continue
        try:
            return SchemaParameters({"properties": {name: field}}).parse(
                {name: _value(typed, field)}
            )
        except ToolError as error:
            problems = [escape_unprintable(error.args[0].removeprefix("$."))]


def _value(typed: str, field: dict[str, Any]) -> Any:
    if field.get("type") == "array":
        return [_value(item.strip(), field.get("items") or {}) for item in typed.split(",")]
    if field.get("type") == "boolean" and typed.lower() in _YES + _NO:
        return typed.lower() in _YES
    choices = _choices(field)
    if typed in choices:
        return typed
    named = (v for v, title in choices.items() if typed.casefold() in map(str.casefold, (v, title)))
    return next(named, typed)


def _fields(question: Mapping[str, Any]) -> dict[str, dict[str, Any]]:
    given = question.get("requested_schema", {}).get("properties") or {}
    return {name: field for name, field in given.items() if isinstance(field, dict)}


def _choices(field: dict[str, Any]) -> dict[str, str]:
    """Each value's title, in any of the protocol's ways to write them."""
    if titled := field.get("oneOf") or field.get("anyOf"):
        return {str(o["const"]): str(o.get("title", o["const"])) for o in titled if "const" in o}
    values = list(map(str, field.get("enum", ())))
    titles = dict(zip(values, map(str, field.get("enumNames", ())), strict=False))
    return {value: titles.get(value, value) for value in values}


def _label(name: str, field: dict[str, Any]) -> str:
    is_list = field.get("type") == "array"
    choices = _choices((field.get("items") or {}) if is_list else field)
    shown = [v if v == title else f"{v} = {title}" for v, title in choices.items()]
    kind = {"boolean": "y or n", "string": field.get("format", "text")}.get(
        str(field.get("type")), field.get("type", "text")
    )
    hints = [f"{'any' if is_list else 'one'} of {', '.join(shown)}" if shown else str(kind)]
    if field.get("default") is not None:
        hints.append(f"by default {json.dumps(field['default'], ensure_ascii=False)}")
    about = ". ".join(str(field[key]) for key in ("title", "description") if field.get(key))
    return f"{name} ({'; '.join(hints)})" + (f": {about}" if about else "")
