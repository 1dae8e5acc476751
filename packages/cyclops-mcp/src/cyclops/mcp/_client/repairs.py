"""Repairing a result before the SDK reads it, since the SDK refuses all of it for one bad part."""

from typing import Any

from cyclops.toolkit._addons import log

# For each kind of list: the fields that an item must have, and the others that are used.
_LISTS = {
    "tools": (("name",), ("description",)),
    "prompts": (("name",), ("description",)),
    "resources": (("uri",), ("description", "mimeType")),
    "resourceTemplates": (("uriTemplate",), ("description", "mimeType")),
}
_BLOCK_FIELDS = {
    "text": ("text",),
    "image": ("data", "mimeType"),
    "audio": ("data", "mimeType"),
    "resource_link": ("uri", "name"),
}


def repair(result: dict[str, Any], server: str) -> None:
    if "structuredContent" in result:
        result["content"] = result.get("content") or []
    if isinstance(result.get("content"), list):
        result["content"] = list(map(_readable_block, result["content"]))
        return
    for message in _dicts_in(result.get("messages")):
        message["content"] = _readable_block(message.get("content"))
    for kind in _LISTS.keys() & result.keys():
        if isinstance(given := result[kind], list):
            result[kind] = [kept for item in _dicts_in(given) if (kept := _usable_item(kind, item))]
            if lost := len(given) - len(result[kind]):
                log.warning(
                    "The MCP server %r lists %d %s that cannot be used, which are left out",
                    *(server, lost, kind),
                )


def _usable_item(kind: str, item: dict[str, Any]) -> dict[str, Any] | None:
    """Keep only the fields that are used, so that a fault in an icon or a hint does no harm."""
    required, optional = _LISTS[kind]
    kept = _texts_in(item, *required, *optional, "name")
    if not all(kept.get(field, "").strip() for field in required):
        return None
    kept.setdefault("name", kept[required[0]])
    if kind == "prompts":
        kept["arguments"] = [
            _texts_in(argument, "name", "description")
            | {"required": argument.get("required") is True}
            for argument in _dicts_in(item.get("arguments"))
            if isinstance(argument.get("name"), str)
        ]
    if kind == "tools":
        if (schema := _object_schema(item.get("inputSchema") or {})) is None:
            return None
        kept["inputSchema"] = schema
        if (output := _object_schema(item.get("outputSchema"))) is not None:
            kept["outputSchema"] = output
        hints = item.get("annotations")
        if isinstance(hints, dict) and hints.get("readOnlyHint") is True:
            kept["annotations"] = {"readOnlyHint": True}
        execution = item.get("execution")
        if isinstance(execution, dict) and execution.get("taskSupport") == "required":
            kept["execution"] = {"taskSupport": "required"}
    return kept


def _object_schema(given: Any) -> dict[str, Any] | None:
    if not isinstance(given, dict):
        return None
    schema = {key: value for key, value in given.items() if value is not None}
    kinds, required = schema.get("type", "object"), schema.get("required", [])
    if "object" not in (kinds if isinstance(kinds, list) else [kinds]):
        return None
    if schema.get("properties") == []:  # PHP writes an empty object this way.
        schema["properties"] = {}
    properties = schema.get("properties", {})
    if not isinstance(properties, dict) or not isinstance(schema.get("$schema", ""), str):
        return None
    if not all(isinstance(shape, dict | bool) for shape in properties.values()):
        return None
    if not isinstance(required, list) or not all(isinstance(name, str) for name in required):
        del schema["required"]
    return schema | {"type": "object"}


def _readable_block(block: Any) -> dict[str, Any]:
    block = block if isinstance(block, dict) else {}
    kind, resource = block.get("type"), block.get("resource")
    if kind == "resource" and isinstance(resource, dict):
        kept = _texts_in(resource, "uri", "mimeType", "text", "blob")
        if "uri" in kept and ("text" in kept or "blob" in kept):
            return {"type": kind, "resource": kept}
    elif isinstance(kind, str) and kind in _BLOCK_FIELDS:
        kept = _texts_in(block, *_BLOCK_FIELDS[kind], "description")
        if all(field in kept for field in _BLOCK_FIELDS[kind]):
            return {"type": kind, **kept}
    return {"type": "text", "text": f"[Content of the type {kind!s:.50} that cannot be read]"}


def _texts_in(item: dict[str, Any], *fields: str) -> dict[str, Any]:
    return {field: item[field] for field in fields if isinstance(item.get(field), str)}


def _dicts_in(items: Any) -> list[dict[str, Any]]:
    return [item for item in items if isinstance(item, dict)] if isinstance(items, list) else []
