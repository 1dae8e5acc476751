"""Converting arguments that are invalid as written, but can mean only one thing."""

import ast
import json
from typing import Any

from cyclops.toolkit._arguments.portable_schema import Schema, follow_reference

_JSON_TYPES = {
    type(None): {"null"},
    bool: {"boolean"},
    int: {"integer", "number"},
    float: {"number"},
    str: {"string"},
    list: {"array"},
    dict: {"object"},
}
_WORDS = {"true": True, "false": False, "null": None, "none": None}
_MAX_PYTHON_LITERAL_CHARS = 100_000  # Python's parser takes far more memory than JSON's.


def convert_arguments(
    arguments: dict[str, Any], schema: Schema, *, scalars: bool
) -> dict[str, Any]:
    """Copy the arguments, converting such values. The copy may still be invalid, so validate it.

    `scalars` turns text into numbers and booleans too. Pydantic does that by itself, except for
    the fields that their author made strict.
    """
    try:
        return dict(_Converter(schema, scalars).convert(arguments, schema))
    except RecursionError:
        return arguments


class _Converter:
    def __init__(self, root: Schema, scalars: bool) -> None:
        self._root, self._scalars = root, scalars

    def convert(self, value: Any, schema: Any) -> Any:
        choices = self._choices(schema, set())
        if not _accepting(choices, value):
            readings = [
                reading
                for reading in self._readings(value, choices)
                if _accepting(choices, reading)
            ]
            if len(readings) != 1:
                return value
            (value,) = readings
        fitting = _accepting(choices, value)
        if isinstance(value, dict) and len(fitting) > 1:
            fitting = [choice for choice in fitting if _has_keys_and_tags_of(choice, value)]
        if len(fitting) == 1 and isinstance(value, dict):
            return self._convert_object(value, fitting[0])
        if len(fitting) == 1 and isinstance(value, list):
            return self._convert_array(value, fitting[0])
        return value

    def _choices(self, schema: Any, followed: set[str]) -> list[Schema]:
        """The alternatives that a schema allows, with references followed and unions spread."""
        if not isinstance(schema, dict):
            return [{}]
        if isinstance(reference := schema.get("$ref"), str):
            if reference in followed:
                return []
            followed.add(reference)
            target = follow_reference(schema, self._root)
            return [{}] if target is schema else self._choices(target, followed)
        members = schema.get("anyOf") or schema.get("oneOf")
        if len(schema.get("allOf") or ()) == 1:
            members = members or schema["allOf"]
        if not members or "type" in schema:
            return [schema]
        return [choice for member in members for choice in self._choices(member, followed)]

    def _readings(self, value: Any, choices: list[Schema]) -> list[Any]:
        if type(value) is int:  # A float is not turned into text, since 1.10 arrives as 1.1.
            return [str(value)]
        if not isinstance(value, str):
            return []
        listed = [allowed for choice in choices for allowed in _listed_values(choice) or ()]
        texts = {allowed for allowed in listed if isinstance(allowed, str)}
        readings: list[Any] = [text for text in texts if text.lower() == value.strip().lower()]
        for parsed in _parse(value.strip()):
            if self._scalars or not isinstance(parsed, int | float) or parsed in listed:
                readings.append(parsed)
        return readings

    def _convert_object(self, value: dict[str, Any], schema: Schema) -> dict[str, Any]:
        properties, required = schema.get("properties") or {}, schema.get("required") or ()
        others = schema.get("additionalProperties", True)
        # If extra keys are allowed, an unknown key is taken for a misspelling only of a required
        # one.
        absent = [n for n in properties if n not in value and (others is False or n in required)]
        names = _respelled([key for key in value if key not in properties], absent)
        converted = {}
        for key, item in value.items():
            name = names.get(key, key)
            if name == "" and not item and others is False:
                continue  # Some models write `{"": {}}` for a tool that takes no arguments.
            if name not in properties:
                converted[name] = (
                    item if "patternProperties" in schema else self.convert(item, others)
                )
                continue
            item = self.convert(item, properties[name])
            if name in required or not self._means_omitted(item, properties[name]):
                converted[name] = item
        return converted

    def _means_omitted(self, value: Any, schema: Any) -> bool:
        """Whether the value is a null that a model wrote for an optional argument."""
        return value is None and not _accepting(self._choices(schema, set()), None)

    def _convert_array(self, value: list[Any], schema: Schema) -> list[Any]:
        first, rest = schema.get("prefixItems") or [], schema.get("items")
        return [
            self.convert(item, first[index] if index < len(first) else rest)
            for index, item in enumerate(value)
        ]


def _accepting(choices: list[Schema], value: Any) -> list[Schema]:
    """The choices that take the value's type and, where they list values, the value."""
    types, accepting = _JSON_TYPES.get(type(value), set()), []
    for choice in choices:
        declared, listed = choice.get("type"), _listed_values(choice)
        names = [declared] if isinstance(declared, str) else declared
        if (not names or types.intersection(names)) and (listed is None or value in listed):
            accepting.append(choice)
    return accepting


def _listed_values(schema: Schema) -> list[Any] | None:
    return [schema["const"]] if "const" in schema else schema.get("enum")


def _has_keys_and_tags_of(schema: Schema, value: dict[str, Any]) -> bool:
    """Whether the value fits this member of a union of objects, by its keys and tags."""
    tags = {
        name: shape["const"]
        for name, shape in (schema.get("properties") or {}).items()
        if isinstance(shape, dict) and "const" in shape
    }
    has_keys = all(name in value for name in schema.get("required") or ())
    return has_keys and all(value.get(name, tag) == tag for name, tag in tags.items())


def _respelled(unknown: list[str], absent: list[str]) -> dict[str, str]:
    """Map unknown keys to missing names, as `userId` to `user_id`, where the match is unique."""

    def by_letters(names: list[str]) -> dict[str, list[str]]:
        groups: dict[str, list[str]] = {}
        for name in names:
            groups.setdefault(str(name).replace("_", "").replace("-", "").lower(), []).append(name)
        return groups

    declared = by_letters(absent)
    return {
        keys[0]: declared[letters][0]
        for letters, keys in by_letters(unknown).items()
        if len(keys) == len(declared.get(letters, ())) == 1
    }


def _parse(text: str) -> list[Any]:
    """The value that the text spells in JSON or in Python, or nothing."""
    if text.lower() in _WORDS:
        return [_WORDS[text.lower()]]
    try:
        try:
            value = json.loads(text, strict=False)
        except ValueError:
            # With a backslash, Python's parser may print a warning about an unknown escape.
            if text[:1] not in ("[", "{") or "\\" in text or len(text) > _MAX_PYTHON_LITERAL_CHARS:
                return []
            value = ast.literal_eval(text)
        # The round trip refuses sets, bytes and infinities.
        value = json.loads(json.dumps(value, allow_nan=False))
    except (ValueError, SyntaxError, TypeError, MemoryError):
        return []
    is_whole = isinstance(value, float) and value.is_integer() and abs(value) < 2**53
    return [int(value) if is_whole else value]
