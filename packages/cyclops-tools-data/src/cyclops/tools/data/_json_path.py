"""Paths into JSON data, such as `orders[-1]["unit price"]`."""

import re
from itertools import islice
from typing import Any

from cyclops.toolkit import ToolError

_QUOTED = r""""(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*'"""
_STEP = re.compile(
    rf"""\.?\[\s*(?:({_QUOTED})|([^\[\]"'\s](?:[^\[\]]*[^\[\]\s])?))\s*\]"""
    rf"""|(?:^\.?|\.)(?:({_QUOTED})|([^.\[\]"'][^.\[\]]*))"""
)
_INDEX = re.compile(r"-?[0-9]+")
_UNSUPPORTED_QUERY = re.compile(r"\*|\?.*|-?\d*:-?\d*")
_MAX_KEYS_SHOWN = 50


class PathNotFound(Exception):
    """The path leads nowhere. The message says what is there instead."""


def resolve(data: Any, path: str) -> Any:
    path = path.strip()
    if re.match(r"\$($|[.\[])", path) and not (isinstance(data, dict) and "$" in data):
        path = path[1:]
    for key, parent_path in _steps("" if path == "." else path):
        if isinstance(data, dict) and key in data:
            data = data[key]
        elif isinstance(data, list) and _INDEX.fullmatch(key) and _in_range(int(key), data):
            data = data[int(key)]
        elif _UNSUPPORTED_QUERY.fullmatch(key):
            raise ToolError(
                "Paths have no wildcards, slices or filters. For some keys of every item, "
                "give the array's path and use `pick`."
            )
        else:
            raise PathNotFound(
                f"No {key!r} at {parent_path or 'the top level'}, which is {describe(data)}."
            )
    return data


def describe(value: Any) -> str:
    if isinstance(value, dict):
        keys = [repr(str(key)[:100]) for key in islice(value, _MAX_KEYS_SHOWN)]
        more = f" and {len(value) - len(keys):,} more" if len(value) > len(keys) else ""
        return f"an object with the keys {', '.join(keys)}{more}" if keys else "an empty object"
    if isinstance(value, list):
        return f"an array of {len(value):,} item(s)"
    names = {str: "a string", bool: "a boolean", type(None): "null"}
    return names.get(type(value), "a number")


def _in_range(index: int, items: list[Any]) -> bool:
    return -len(items) <= index < len(items)


def _steps(path: str) -> list[tuple[str, str]]:
    """Each key, with the part of the path before it."""
    steps, at = [], 0
    while at < len(path):
        step = _STEP.match(path, at)
        if step is None:
            raise ToolError(
                f"The path cannot be read at character {at + 1}. "
                'Write it like orders[0].total or prices["a.b"][-1].'
            )
        quoted = step[1] or step[3]
        key = re.sub(r"""\\(["'\\])""", r"\1", quoted[1:-1]) if quoted else step[2] or step[4]
        steps.append((key, path[:at]))
        at = step.end()
    return steps
