"""Reading the JSON file in which MCP hosts list their servers."""

import json
import re
from pathlib import Path
from typing import Any

from cyclops.toolkit import ToolDefinitionError

_MAX_BYTES = 16 * 2**20  # A host may keep its history in the same file.
_STRING = r'("(?:[^"\\\n]|\\.)*+"?)'
_COMMENT = re.compile(rf"{_STRING}|//[^\n]*|/\*[\s\S]*?(?:\*/|\Z)")
_TRAILING_COMMA = re.compile(rf"{_STRING}|,(?=\s*+[}}\]])")


def read_text(path: Path) -> str:
    try:
        with path.expanduser().open("rb") as file:
            data = file.read(_MAX_BYTES + 1)
    except OSError as error:
        raise ToolDefinitionError(f"Cannot read {path}: {error.strerror}.") from None
    if len(data) > _MAX_BYTES:
        raise ToolDefinitionError(f"{path} is over 16 MiB. Is it the right file?")
    try:
        return data.decode(json.detect_encoding(data))
    except UnicodeDecodeError as error:
        raise ToolDefinitionError(
            f"{path} is not UTF-8 text (byte {error.start}). Save it as UTF-8."
        ) from None


def read_config(path: Path) -> Any:
    text = read_text(path)
    try:
        # Editors allow comments and trailing commas here. Blanks keep the positions in errors.
        for extra in (_COMMENT, _TRAILING_COMMA):
            text = extra.sub(lambda found: found[1] or re.sub(r"[^\n]", " ", found[0]), text)
        return json.loads(text, object_pairs_hook=_without_repeats)
    except json.JSONDecodeError as error:
        problem = f"is not valid JSON. {error.msg}: line {error.lineno}, column {error.colno}"
        if "escape" in error.msg:
            problem += ". Write each backslash twice"
    except RecursionError:
        problem = "is nested too deeply"
    except ValueError as error:
        problem = str(error)
    raise ToolDefinitionError(f"{path} {problem}.")


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for key, value in pairs:
        if found.setdefault(key, value) != value:
            raise ValueError(f"gives {key!r} twice, with different values. Rename or remove one")
    return found
