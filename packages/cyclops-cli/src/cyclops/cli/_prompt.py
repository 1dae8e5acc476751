"""The prompt: the argument, then whatever is piped in."""

import asyncio
import sys

from cyclops.cli._failures import UsageError
from cyclops.cli._terminal import note
from cyclops.core import UserMessage
from cyclops.toolkit._runtime.threads import run_in_thread

_MAX_PIPED_BYTES = 16 * 2**20
_STDIN_REMINDER_S = 3


async def read_prompt(words: list[str]) -> UserMessage:
    piped = await _read_piped_text()
    parts = [part for part in (" ".join(words), piped) if part.strip()]
    if not parts:
        raise UsageError('There is no prompt. Give one, as in: cyclops run "What is 2 + 2?"')
    return UserMessage(content="\n\n".join(parts), taint=("stdin",) if piped.strip() else ())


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
    try:
        text = data.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise _not_text_error(error.start) from None
    if "\0" in text:
        raise _not_text_error(data.index(0))
    return text.replace("\r\n", "\n").rstrip("\n")


def _read_stdin() -> bytes:
    # Not sys.stdin: after Ctrl-C, this thread would still hold its lock when Python exits.
    with open(0, "rb", closefd=False) as stdin:
        return stdin.read(_MAX_PIPED_BYTES + 1)


def _not_text_error(position: int) -> UsageError:
    return UsageError(
        f"The piped input is not UTF-8 text (byte {position}). Convert it, for example with iconv."
    )
