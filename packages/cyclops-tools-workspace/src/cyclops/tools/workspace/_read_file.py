"""The read_file tool."""

import io
from collections.abc import Collection
from itertools import islice

from pydantic import Field

from cyclops.toolkit import (
    BaseTool,
    PackParameters,
    PackTool,
    ToolContext,
    ToolError,
    ToolExample,
    run_in_thread,
)
from cyclops.toolkit._addons import require_positive
from cyclops.toolkit._workspace.jail import Jail, PathText, Root
from cyclops.toolkit._workspace.secret_files import SecretFiles
from cyclops.tools.workspace._files import MAX_TEXT_BYTES, lock_for, read_text_file
from cyclops.tools.workspace._session import WorkspaceSession

_MAX_CHARS, _MAX_LINE_CHARS = 50_000, 2_000
_REPLACEMENT = "\ufffd".encode()
_NOT_UTF8 = "[The file is not UTF-8. \ufffd stands for bytes that could not be read.]\n"
_EXAMPLE = ToolExample(
    prompt="What is in VERSION?",
    arguments={"path": "VERSION"},
    result="2.4.1\n",
    answer="VERSION holds 2.4.1.",
)


class ReadFileParameters(PackParameters):
    """The arguments of `read_file`."""

    path: PathText = Field(description="Relative to the workspace root")
    offset: int | None = Field(default=None, ge=1, description="First line to read, from 1")
    limit: int | None = Field(default=None, ge=1, description="Most lines to read")
    line_numbers: bool = Field(
        default=False, description="Put its number and a tab before each line"
    )


def read_file_tool(
    root: Root,
    *,
    session: WorkspaceSession | None = None,
    allow_files: Collection[str] = (),
    default_limit: int = 400,
    max_file_bytes: int = MAX_TEXT_BYTES,
    timeout_ms: float = 5_000,
) -> BaseTool:
    """`read_file`: a text file, or a window of its lines with a marker for reading on."""
    require_positive(default_limit=default_limit, max_file_bytes=max_file_bytes)
    jail = Jail(root)
    secrets = SecretFiles(jail, allow_files)

    def read(arguments: ReadFileParameters, context: ToolContext) -> str:
        with jail.locate(arguments.path) as place, lock_for(place):
            secrets.refuse(place)
            data, _ = read_text_file(place, max_file_bytes)
            text = data.decode("utf-8-sig", "replace")
            first, limit = arguments.offset or 1, arguments.limit or int(default_limit)
            window = _window(text, first, limit, arguments.line_numbers)
            if session:
                session._record_digest(place, data, context)
        has_lost_characters = "\ufffd" in window and text.count("\ufffd") > data.count(_REPLACEMENT)
        return _NOT_UTF8 + window if has_lost_characters else window

    async def run(arguments: ReadFileParameters, context: ToolContext) -> str:
        return await run_in_thread(lambda: read(arguments, context))

    return PackTool(
        "read_file",
        "Read a text file of the workspace. A long file comes in parts.",
        ReadFileParameters,
        run,
        timeout_ms=timeout_ms,
        taints=True,
        idempotent=True,
        examples=[_EXAMPLE],
    )


def _window(text: str, first: int, limit: int, numbered: bool) -> str:
    total = text.count("\n") + (text[-1:] not in ("", "\n"))
    if first > max(total, 1):
        raise ToolError(f"Offset {first} is past the end: the file has {total} line(s).")
    width = _MAX_CHARS if limit == 1 else _MAX_LINE_CHARS
    lines: list[str] = []
    chars_left = _MAX_CHARS
    for line in islice(io.StringIO(text, newline="\n"), first - 1, min(first - 1 + limit, total)):
        if (extra := len(line.rstrip("\r\n")) - width) > 0:
            advice = "search shows the text around a hit" if limit == 1 else "limit=1 shows more"
            line = f"{line[:width]}[line cut: {extra:,} more characters; {advice}]\n"
        if numbered:
            line = f"{first + len(lines)}\t{line}"
        chars_left -= len(line)
        if chars_left < 0 and lines:
            break
        lines.append(line)
    last = first + len(lines) - 1
    if len(lines) == total:
        return "".join(lines)
    more = f"; read on with offset={last + 1}" if last < total else ""
    return f"[lines {first}-{last} of {total}{more}]\n{''.join(lines)}"
