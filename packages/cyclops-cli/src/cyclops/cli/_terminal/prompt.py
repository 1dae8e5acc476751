"""The prompt: the argument, whatever is piped in, and any attached files."""

import asyncio
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import TypeGuard

from cyclops.cli._failures import UsageError
from cyclops.cli._terminal.output import note
from cyclops.core import CyclopsError, FileContent, TextContent, UserMessage
from cyclops.toolkit import run_in_thread
from cyclops.toolkit._workspace.text import is_utf8, marked_encoding

_MAX_PIPED_BYTES = 16 * 2**20
_STDIN_REMINDER_S = 3


def is_prompt(message: object) -> TypeGuard[UserMessage]:
    """Whether the user wrote the message, and not Cyclops in the user's place."""
    return isinstance(message, UserMessage) and not message.synthetic


async def read_prompt(
    words: list[str], paths: Sequence[Path] = (), mentioned: Sequence[FileContent] = ()
) -> UserMessage:
    files = [*map(read_attachment, paths), *mentioned]
    piped = await _read_piped_text()
    parts = [part for part in (" ".join(words), piped) if part.strip()]
    if not parts:
        raise UsageError('There is no prompt. Give one, as in: cyclops run "What is 2 + 2?"')
    return user_message("\n\n".join(parts), files, ("stdin",) if piped.strip() else ())


def read_attachment(path: Path) -> FileContent:
    try:
        return FileContent.from_path(path)
    except CyclopsError as error:
        raise UsageError(str(error)) from None


def user_message(
    text: str, files: Sequence[FileContent], taint: tuple[str, ...] = ()
) -> UserMessage:
    """Build the message. Each file taints it, because someone else may have written the file."""
    if not files:
        return UserMessage(content=text, taint=taint)
    sources = dict.fromkeys([*taint, *(f"file {file.name}" for file in files)])
    return UserMessage(content=[TextContent(text=text), *files], taint=tuple(sources))


def files_in(message: UserMessage) -> list[FileContent]:
    return [block for block in message.content if isinstance(block, FileContent)]


async def _read_piped_text() -> str:
    if sys.stdin is None or sys.stdin.isatty():
        return ""
    # A parent that leaves stdin open would otherwise look like a hung model.
    reminder = asyncio.get_running_loop().call_later(
        _STDIN_REMINDER_S, note, "Waiting for stdin to end."
    )
    try:
        data = await run_in_thread(_read_stdin)
    finally:
        reminder.cancel()
    if len(data) > _MAX_PIPED_BYTES:
        raise UsageError("The piped input is over 16 MiB. Send a part of it.")
    encoding = marked_encoding(data) or "utf-8"
    text = data.decode(encoding, "backslashreplace").removeprefix("\ufeff")
    if "\0" in text:
        raise UsageError(
            f"The piped input is binary, or UTF-16 with no byte order mark (byte {data.index(0)}). "
            "Convert it, for example with iconv."
        )
    if encoding == "utf-8" and not is_utf8(data):
        note("warning: Some piped bytes are not UTF-8. They are sent spelled out, as in \\xe9.")
    return text.replace("\r\n", "\n").rstrip("\n")


def _read_stdin() -> bytes:
    # With sys.stdin, this thread would still have its lock when Python exits after Ctrl-C.
    with open(0, "rb", closefd=False) as stdin:
        return stdin.read(_MAX_PIPED_BYTES + 1)
