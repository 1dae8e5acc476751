"""Rewriting a JSON Schema so that every provider takes it. Validation uses the original."""

import json
from collections.abc import Callable
from typing import Any

from cyclops.toolkit._data.plain_data import to_plain

Schema = dict[str, Any]

_SCHEMAS_BY_NAME = {"properties", "patternProperties", "dependentSchemas", "$defs", "definitions"}
_SCHEMAS = {
    "items", "prefixItems", "additionalItems", "contains", "additionalProperties", "propertyNames",
    "anyOf", "oneOf", "allOf", "not", "if", "then", "else", "contentSchema",
}  # fmt: skip
_REFUSED_AT_ROOT = ("allOf", "anyOf", "oneOf", "not", "enum", "const")


def map_subschemas(schema: Schema, change: Callable[[Schema], Schema]) -> Schema:
    """Copy the schema, applying `change` to each direct subschema and to nothing else."""

    def visit(value: Any) -> Any:
        if isinstance(value, list | tuple):
            return [visit(item) for item in value]
        return change(value) if isinstance(value, dict) else value

    copy = dict(schema)
    for keyword, value in schema.items():
        if keyword in _SCHEMAS_BY_NAME and isinstance(value, dict):
            copy[keyword] = {name: visit(subschema) for name, subschema in value.items()}
        elif keyword in _SCHEMAS:
            copy[keyword] = visit(value)
    return copy


def follow_reference(schema: Schema, root: Schema) -> Schema:
    """The schema with what its `$ref` points at, if that is inside `root`."""
    reference = schema.get("$ref")
    if not isinstance(reference, str) or reference.partition("/")[0] != "#":
        return schema
    target: Any = root
    for step in reference.split("/")[1:]:
        if isinstance(target, list):
            target = {str(index): item for index, item in enumerate(target)}
        if not isinstance(target, dict):
            return schema
        target = target.get(step.replace("~1", "/").replace("~0", "~"))
    beside = {keyword: value for keyword, value in schema.items() if keyword != "$ref"}
    return target | beside if isinstance(target, dict) else schema


def portable(schema: Schema) -> Schema:
    """Valid JSON in the 2020-12 dialect, in which every array has `items`."""
    schema = map_subschemas(schema, portable)
    for keyword in schema.keys() - _SCHEMAS - _SCHEMAS_BY_NAME:
        if not isinstance(schema[keyword], int):
            schema[keyword] = to_plain(schema[keyword])
            if not _is_json(schema[keyword]):  # Such as a default or a maximum of infinity.
                del schema[keyword]
    _update_older_dialects(schema)
    kinds = schema.get("type")
    is_array = kinds == "array" or (isinstance(kinds, list) and "array" in kinds)
    if (is_array or "prefixItems" in schema) and not isinstance(schema.get("items"), dict):
        positions = schema.get("prefixItems") or [{}]
        if schema.get("items") is False:
            schema["maxItems"] = len(schema.get("prefixItems") or ())
        distinct = list({json.dumps(position): position for position in positions}.values())
        if schema.get("maxItems") != len(positions) or {} in distinct:
            schema["items"] = {}
        elif len(distinct) == 1:
            schema["items"] = distinct[0]
            schema.pop("prefixItems", None)
        else:
            schema["items"] = {"anyOf": distinct}
    return schema


def as_parameters(schema: Schema) -> Schema:
    """Make the root one plain object, as providers want, and describe what that loses."""
    root = dict(follow_reference(schema, schema))
    refused = {keyword: root.pop(keyword) for keyword in _REFUSED_AT_ROOT if keyword in root}
    target = follow_reference({"$ref": schema.get("$ref")}, schema)
    properties = (target.get("properties") or {}) | (root.get("properties") or {})
    alternatives: dict[str, dict[str, Any]] = {}
    for keyword in ("allOf", "anyOf", "oneOf"):
        for branch in refused.get(keyword) or ():
            if isinstance(branch, dict):
                named = follow_reference(branch, schema).get("properties") or {}
                for name, shape in named.items():
                    alternatives.setdefault(name, {})[json.dumps(shape)] = shape
    for name, shapes in alternatives.items():
        first, *others = shapes.values()
        properties.setdefault(name, {"anyOf": [first, *others]} if others else first)
    if refused:
        rule = f"The arguments must also match: {json.dumps(refused, ensure_ascii=False)}"
        root["description"] = f"{root.get('description') or ''}\n{rule}".lstrip()
    return root | {"type": "object", "properties": properties}


def _update_older_dialects(schema: Schema) -> None:
    if isinstance(schema.get("items"), list):
        schema["prefixItems"], schema["items"] = schema["items"], schema.pop("additionalItems", {})
        if schema["items"] == {}:
            del schema["items"]
    if not isinstance(schema.get("required", []), list):
        del schema["required"]
    for bound, exclusive in (("minimum", "exclusiveMinimum"), ("maximum", "exclusiveMaximum")):
        if isinstance(schema.get(exclusive), bool) and schema.pop(exclusive) and bound in schema:
            schema[exclusive] = schema.pop(bound)


def _is_json(value: Any) -> bool:
    try:
        return isinstance(value, str) or bool(json.dumps(value, allow_nan=False))
    except ValueError:
        return False
