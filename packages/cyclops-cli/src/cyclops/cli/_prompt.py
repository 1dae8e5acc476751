"""The prompt: the argument, then whatever is piped in."""

import sys
import threading

from cyclops.cli._failures import UsageError
from cyclops.cli._terminal import note

_MAX_PIPED_BYTES = 16 * 2**20
_PATIENCE_S = 3


def read_prompt(words: list[str]) -> str:
    parts = [part for part in (" ".join(words), _piped()) if part.strip()]
    if not parts:
        raise UsageError('There is no prompt. Give one, as in: cyclops run "What is 2 + 2?"')
    return "\n\n".join(parts)


def _piped() -> str:
    if sys.stdin is None or sys.stdin.isatty():
        return ""
    # A parent that leaves stdin open would otherwise look like a hung model.
    reminder = threading.Timer(_PATIENCE_S, note, ["Waiting for stdin to end."])
    reminder.start()
    try:
        data = sys.stdin.buffer.read(_MAX_PIPED_BYTES + 1)
    finally:
        reminder.cancel()
    if len(data) > _MAX_PIPED_BYTES:
        raise UsageError("The piped input is over 16 MiB. Send a part of it.")
    try:
        text = data.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise _not_text(error.start) from None
    if "\0" in text:
        raise _not_text(data.index(0))
    return text.replace("\r\n", "\n").rstrip("\n")


def _not_text(position: int) -> UsageError:
    return UsageError(
        f"The piped input is not UTF-8 text (byte {position}). Convert it, for example with iconv."
    )
