"""A tool as a line of TypeScript, which takes fewer tokens than its JSON Schema."""

import inspect
import json
import re
import typing
from typing import Any

from pydantic import TypeAdapter

from cyclops.toolkit import BaseTool, to_plain

_IDENTIFIER = re.compile(r"[A-Za-z_$][\w$]*", re.ASCII)
_SCALARS = {"integer": "number", "number": "number", "boolean": "boolean", "null": "null"}
_NOTED = ("format", "pattern", "minimum", "maximum", "maxLength", "maxItems", "default")
_MAX_DEPTH = 8


def call_name(name: str) -> str:
    return f"tools.{name}" if _IDENTIFIER.fullmatch(name) else f"tools[{json.dumps(name)}]"


def signature_of(tool: BaseTool) -> str:
    schema, result = tool._parameters.schema, _result_schema(tool)
    takes = schema.get("properties") or schema.get("additionalProperties")
    given = f"args: {_Writer(schema).type_of(schema)}" if takes else ""
    gives = _Writer(result).type_of(result)
    about = (
        ""
        if re.fullmatch(r"Tool: \S+", tool.description)
        else f"/** {_comment(tool.description)} */\n"
    )
    return f"{about}{call_name(tool.name)}({given}): Promise<{gives}>"


def _result_schema(tool: BaseTool) -> dict[str, Any]:
    if tool._result_schema is not None:
        return tool._result_schema
    schema: dict[str, Any] = {}
    try:
        function = inspect.unwrap(tool._function)
        hint = typing.get_type_hints(function, localns=dict(tool._local_names))["return"]
        if not getattr(hint, "__module__", "").startswith("cyclops.toolkit"):  # Such as blocks.
            schema = TypeAdapter(hint).json_schema(mode="serialization")
    except Exception:  # There is no annotation, or it has no schema.
        schema = {}
    if tool.examples and not (schema.keys() - {"type", "additionalProperties"}):
        return _shape_of(to_plain(tool.examples[0].result))
    return schema


def _shape_of(value: Any) -> dict[str, Any]:
    if isinstance(value, dict):
        fields = {key: _shape_of(item) for key, item in value.items()}
        return {"type": "object", "properties": fields, "required": list(value)}
    if isinstance(value, list):
        return {"type": "array", "items": _shape_of(value[0]) if value else {}}
    kind = {str: "string", bool: "boolean", int: "number", float: "number"}.get(type(value))
    return {"type": kind} if kind else {}


class _Writer:
    def __init__(self, root: dict[str, Any]) -> None:
        self._root, self._entered, self._parts_left = root, list[str](), 2000

    def type_of(self, schema: Any, depth: int = 0) -> str:
        self._parts_left -= 1
        if not isinstance(schema, dict) or depth > _MAX_DEPTH or self._parts_left < 0:
            return "any"
        if isinstance(reference := schema.get("$ref"), str):
            return self._referred(reference, depth)
        if values := [schema["const"]] if "const" in schema else schema.get("enum"):
            return " | ".join(json.dumps(value, ensure_ascii=False) for value in values)
        kind = schema.get("type", "object" if "properties" in schema else None)
        if kind == "object":
            return self._object(schema, depth + 1)
        if isinstance(kind, list):
            return " | ".join(self.type_of(schema | {"type": member}, depth) for member in kind)
        for key, joint in (("anyOf", " | "), ("oneOf", " | "), ("allOf", " & ")):
            if isinstance(shapes := schema.get(key), list):
                return joint.join(dict.fromkeys(self.type_of(shape, depth) for shape in shapes))
        if kind == "array" and (places := schema.get("prefixItems")):
            return f"[{', '.join(self.type_of(place, depth + 1) for place in places)}]"
        if kind == "array":
            item = self.type_of(schema.get("items"), depth + 1)
            return f"{item}[]" if item.isalpha() else f"Array<{item}>"
        return "string" if kind == "string" else _SCALARS.get(str(kind), "any")

    def _referred(self, reference: str, depth: int) -> str:
        if reference in self._entered:
            return "any"
        target: Any = self._root
        for part in reference.split("/")[1:]:
            target = target.get(part) if isinstance(target, dict) else None
        self._entered.append(reference)
        written = self.type_of(target, depth)
        self._entered.pop()
        return written

    def _object(self, schema: dict[str, Any], depth: int) -> str:
        if not (properties := schema.get("properties")) or not isinstance(properties, dict):
            return f"Record<string, {self.type_of(schema.get('additionalProperties'), depth)}>"
        fields, required = [], schema.get("required")
        for name, shape in properties.items():
            key = name if _IDENTIFIER.fullmatch(name) else json.dumps(name, ensure_ascii=False)
            mark = "" if isinstance(required, list) and name in required else "?"
            fields.append(f"{key}{mark}: {self.type_of(shape, depth)}{_note(shape)}")
        return f"{{{', '.join(fields)}}}"


def _note(shape: Any) -> str:
    if not isinstance(shape, dict):
        return ""
    parts = [str(shape.get("description", "")).rstrip(".")]
    parts += [f"{key} {json.dumps(shape[key])}" for key in _NOTED if shape.get(key) is not None]
    text = "; ".join(filter(None, parts))
    return f" /* {_comment(text)} */" if text else ""


def _comment(text: str) -> str:
    return " ".join(text.split()).replace("*/", "*\\/")
