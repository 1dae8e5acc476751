"""A short diff of the first part in which two requests differ."""

import difflib
import itertools
import json
from collections.abc import Sequence

from cyclops.core._data.messages import Json

_MAX_LINES, _MAX_CHARS, _CHARS_BEFORE, _LINES_COMPARED = 16, 160, 60, 200
_NAMES = {
    "model": "the model or its settings",
    "system_prompt": "the system prompt",
    "tool": "the tool {tool}",
    "user": "a message of the user",
    "assistant": "a reply in the history",
    "result": "the result of {of}",
    "error": "the result of {of}",
}


def first_difference(recorded: Sequence[Json], now: Sequence[Json]) -> str:
    pairs = itertools.zip_longest(recorded, now, fillvalue=Json())
    old, new = next(((a, b) for a, b in pairs if _lines(a) != _lines(b)), (Json(), Json()))
    if old in now and new not in recorded:  # A part was added, and the others have only moved.
        old = {}
    elif new in recorded and old not in now:
        new = {}
    named = new or old
    name = _NAMES.get(next(iter(named), ""), "a part").format_map(named)
    before, after = _lines(old), _lines(new)
    start = max(_length_in_common(before, after) - 1, 0)
    before, after = (lines[start : start + _LINES_COMPARED] for lines in (before, after))
    # A long line is shown from just before the first character that differs.
    column = max(_length_in_common("".join(before[1:2]), "".join(after[1:2])) - _CHARS_BEFORE, 0)
    diff = list(difflib.unified_diff(before, after, n=1, lineterm=""))[3 : 3 + _MAX_LINES]
    shown = [_shortened(line, column) for line in diff if not line.startswith("@@")]
    return "\n".join([f"The first difference is in {name} (- recorded, + now):", *shown])


def _length_in_common(one: Sequence[str], other: Sequence[str]) -> int:
    differing = (at for at, (a, b) in enumerate(zip(one, other, strict=False)) if a != b)
    return next(differing, min(len(one), len(other)))


def _lines(part: Json) -> list[str]:
    text = json.dumps(part, indent=1, ensure_ascii=False) if part else ""
    return text.replace("\\n", "\\n\n").splitlines()


def _shortened(line: str, column: int) -> str:
    if column and len(line) > max(_MAX_CHARS, column):
        line = f"{line[0]}...{line[column:]}"
    return line[:_MAX_CHARS] + "..." * (len(line) > _MAX_CHARS)
