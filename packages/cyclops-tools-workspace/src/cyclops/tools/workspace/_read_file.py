"""The read_file tool."""

import base64
import io
import math
import os
from collections.abc import Collection, Iterable, Iterator
from itertools import islice
from typing import BinaryIO

from pydantic import Field

from cyclops.toolkit import (
    BaseTool,
    ImageContent,
    PackParameters,
    PackTool,
    ToolContext,
    ToolError,
    ToolExample,
    run_in_thread,
)
from cyclops.toolkit._addons import require_positive, type_by_content
from cyclops.toolkit._workspace.jail import CheckedPath, Jail, PathText, Root
from cyclops.toolkit._workspace.secret_files import SecretFiles
from cyclops.toolkit._workspace.text import SNIFFED_BYTES, is_utf8, marked_encoding
from cyclops.tools.workspace._files import (
    MAX_TEXT_BYTES,
    as_text_file,
    lock_for,
    read_text_file,
    require_file,
    require_text,
    stop_if_cancelled,
)
from cyclops.tools.workspace._session import WorkspaceSession

_MAX_CHARS, _MAX_LINE_CHARS = 50_000, 2_000
# In base64 this is 5 MB, which every provider takes. A refused image would fail later prompts too.
_MAX_IMAGE_BYTES = 3_750_000
_BLOCK_CHARS = 2**20
_NOT_WHOLE = (
    "{!r} is not UTF-8, so a script cannot have all its text without losing bytes. Read it with "
    "limit: 1, and change it with edit_file, which keeps those bytes."
)
_MAY_NOT_BE_UTF8 = "[\ufffd may stand for bytes that are not UTF-8.]\n"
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
    """`read_file`: a text file or an image. A model gets long text in pages, and a script whole."""
    require_positive(default_limit=default_limit, max_file_bytes=max_file_bytes)
    jail = Jail(root)
    secrets = SecretFiles(jail, allow_files)

    def read(arguments: ReadFileParameters, context: ToolContext) -> str | ImageContent:
        first, limit = arguments.offset or 1, arguments.limit
        is_part = bool(arguments.offset or arguments.limit)
        if not context._is_for_script:
            limit = limit or int(default_limit)
        with jail.locate(arguments.path) as place, lock_for(place):
            secrets.refuse(place)
            size = require_file(place).st_size
            with os.fdopen(place.folder.open(place.name), "rb") as file:
                start = file.read(SNIFFED_BYTES) or b""
                if (kind := type_by_content(start)) and kind.startswith("image/"):
                    return _image(place, file, kind, size)
                if size > max_file_bytes and is_part:
                    require_text(place, start)
                    return _part_of_large_file(file, start, first, limit, arguments, context)
            data, _ = read_text_file(place, max_file_bytes)
            saved = as_text_file(place, data)
            text = saved.utf8.decode("utf-8-sig", "replace")
            total = text.count("\n") + (text[-1:] not in ("", "\n"))
            lines = _from_line(io.StringIO(text, newline="\n"), first, limit, total)
            if context._is_for_script:
                if not (is_part or is_utf8(saved.utf8)):
                    raise ToolError(_NOT_WHOLE.format(arguments.path))
                shown = _for_script(lines, first, arguments.line_numbers)
                if saved.has_cr_lines:  # The script may write this text back.
                    shown = shown.replace("\n", "\r")
            else:
                shown = _page(lines, first, limit == 1, total, arguments.line_numbers)
                if "\ufffd" in shown and not is_utf8(saved.utf8):
                    shown = _NOT_UTF8 + shown
            if session:
                session._record_digest(place, data, context)
        return shown

    async def run(arguments: ReadFileParameters, context: ToolContext) -> str | ImageContent:
        return await run_in_thread(lambda: read(arguments, context))

    return PackTool(
        "read_file",
        "Read a text file or an image of the workspace. A long file comes in parts, but a script "
        "gets all of it.",
        ReadFileParameters,
        run,
        timeout_ms=timeout_ms,
        taints=True,
        idempotent=True,
        examples=[_EXAMPLE],
    )


def _image(place: CheckedPath, file: BinaryIO, mime_type: str, size: int) -> ImageContent:
    if size > _MAX_IMAGE_BYTES:
        raise ToolError(
            f"{place.given!r} is an image of {size:,} bytes, over the limit of "
            f"{_MAX_IMAGE_BYTES:,}. Read a smaller copy."
        )
    file.seek(0)
    return ImageContent(data=base64.b64encode(file.read(size)).decode(), mime_type=mime_type)


def _part_of_large_file(
    file: BinaryIO,
    start: bytes,
    first: int,
    limit: int | None,
    arguments: ReadFileParameters,
    context: ToolContext,
) -> str:
    """Read some lines of a file without ever having all of it in memory."""
    text = io.TextIOWrapper(file, marked_encoding(start) or "utf-8", "replace")
    text.seek(0)
    total, last_block = 0, ""
    while block := text.read(_BLOCK_CHARS):
        stop_if_cancelled(context.cancellation)
        total, last_block = total + block.count("\n"), block
    total += not last_block.endswith("\n")
    text.seek(0)
    if text.read(1) != "\ufeff":
        text.seek(0)

    def bounded_lines() -> Iterator[str]:
        while line := text.readline(MAX_TEXT_BYTES):
            yield line
            while line and not line.endswith("\n"):
                line = text.readline(_BLOCK_CHARS)

    lines = _from_line(bounded_lines(), first, limit, total)
    if context._is_for_script:
        return _for_script(lines, first, arguments.line_numbers, MAX_TEXT_BYTES)
    page = _page(lines, first, limit == 1, total, arguments.line_numbers)
    return _MAY_NOT_BE_UTF8 + page if "\ufffd" in page else page


def _from_line(lines: Iterable[str], first: int, limit: int | None, total: int) -> Iterator[str]:
    if first > max(total, 1):
        raise ToolError(f"Offset {first} is past the end: the file has {total} line(s).")
    return islice(lines, first - 1, min(first - 1 + (limit or total), total))


def _for_script(
    lines: Iterable[str], first: int, numbered: bool, max_chars: float = math.inf
) -> str:
    """Exactly these lines, with no marker and no cut."""
    text = io.StringIO(newline="")
    for number, line in enumerate(lines, first):
        text.write(f"{number}\t{line}" if numbered else line)
        if text.tell() >= max_chars:
            raise ToolError(f"Those lines have over {max_chars:,} characters. Give a lower limit.")
    return text.getvalue()


def _page(wanted: Iterable[str], first: int, is_one_line: bool, total: int, numbered: bool) -> str:
    width = _MAX_CHARS if is_one_line else _MAX_LINE_CHARS
    lines: list[str] = []
    chars_left = _MAX_CHARS
    for line in wanted:
        if (extra := len(line.rstrip("\r\n")) - width) > 0:
            advice = "search shows the text around a hit" if is_one_line else "limit=1 shows more"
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
