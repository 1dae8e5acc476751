"""The subsets of JSON Schema to which providers can hold a model's answer."""

from typing import Any

from cyclops.core._models.adapters.common.types import Json

_KEPT_FOR_CLAUDE = frozenset({"type", "title", "description", "enum", "const", "required", "$ref"})


def is_strict_for_openai(schema: Any, root: bool = True) -> bool:
    """Whether OpenAI's strict mode takes the schema: closed objects with every field required."""
    if not isinstance(schema, dict) or schema.keys() & {"oneOf", "allOf", "prefixItems", "default"}:
        return False
    if (root and schema.get("type") != "object") or not schema.keys() & {"type", "anyOf", "$ref"}:
        return False
    properties = schema.get("properties", {})
    if schema.get("type") == "object" and (
        schema.get("additionalProperties") is not False
        or set(schema.get("required", ())) != set(properties)
    ):
        return False
    inner = [*properties.values(), *schema.get("anyOf", ()), *schema.get("$defs", {}).values()]
    inner += [schema["items"]] if "items" in schema else []
    return all(is_strict_for_openai(each, root=False) for each in inner)


def for_claude(schema: Json) -> Json | None:
    """With closed objects and no bounds, which are checked here later anyway.

    `None` where closing it would change what it allows, as for a dict with any keys.
    """
    try:
        return _closed(schema)
    except ValueError:
        return None


def _closed(schema: Any) -> Json:
    has_shape = isinstance(schema, dict) and schema.keys() & {
        "type", "anyOf", "oneOf", "allOf", "$ref", "enum", "const"
    }  # fmt: skip
    if not has_shape or "prefixItems" in schema:
        raise ValueError
    closed = {key: value for key, value in schema.items() if key in _KEPT_FOR_CLAUDE}
    for key in schema.keys() & {"properties", "$defs"}:
        closed[key] = {name: _closed(inner) for name, inner in schema[key].items()}
    for key in schema.keys() & {"anyOf", "oneOf", "allOf"}:
        closed["allOf" if key == "allOf" else "anyOf"] = list(map(_closed, schema[key]))
    if "items" in schema:
        closed["items"] = _closed(schema["items"])
    if "object" in schema.get("type", ()):
        if schema.get("additionalProperties", "properties" not in schema) is not False:
            raise ValueError
        closed["additionalProperties"] = False
    return dict(sorted(closed.items()))  # A set's order varies, and a cached prefix must not.
