"""A change that is not yet made, as a unified diff for whoever approves it."""

import contextlib
import difflib
import io
import re
from collections.abc import Iterator

from cyclops.toolkit._workspace.text import TextFile
from cyclops.tools.workspace._splice import common_prefix_length

_CONTEXT_LINES = 3
# difflib's time grows with the square of the lines that it compares.
_MAX_COMPARED_LINES = 2_000
_HUNK = re.compile(r"@@ -(\d+)(\S*) \+(\d+)(\S*) @@\n")


def edit_patch(path: str, old: bytes, new: bytes) -> str:
    return f"edit {path}\n{hunks(old, new)}"


def creation_patch(path: str, contents: bytes) -> str:
    return f"new file {path}\n{hunks(b'', contents)}"


def deletion_patch(path: str, contents: bytes) -> str:
    return f"delete {path}\n{hunks(contents, b'')}"


def _lines_of(data: bytes) -> list[str]:
    with contextlib.suppress(UnicodeError):
        data = TextFile.of(data).utf8
    return io.StringIO(data.decode(errors="replace"), newline="\n").readlines()


def hunks(old: bytes, new: bytes) -> str:
    before, after = _lines_of(old), _lines_of(new)
    head = common_prefix_length(before, after)
    tail = common_prefix_length(before[head:][::-1], after[head:][::-1])
    head, tail = max(head - _CONTEXT_LINES, 0), max(tail - _CONTEXT_LINES, 0)
    before, after = before[head : len(before) - tail], after[head : len(after) - tail]
    parts = max(len(before), len(after)) // _MAX_COMPARED_LINES + 1
    lines: list[str] = []
    for part in range(parts):
        old_span, new_span = (
            slice(len(lines) * part // parts, len(lines) * (part + 1) // parts)
            for lines in (before, after)
        )
        skipped = head + old_span.start, head + new_span.start
        lines += _compared(before[old_span], after[new_span], *skipped)
    return "".join(lines)


def _compared(old: list[str], new: list[str], old_skipped: int, new_skipped: int) -> Iterator[str]:
    for line in list(difflib.unified_diff(old, new, n=_CONTEXT_LINES))[2:]:
        if hunk := _HUNK.fullmatch(line):
            old_start, new_start = int(hunk[1]) + old_skipped, int(hunk[3]) + new_skipped
            line = f"@@ -{old_start}{hunk[2]} +{new_start}{hunk[4]} @@\n"
        yield line if line.endswith("\n") else f"{line}\n\\ No newline at end of file\n"
