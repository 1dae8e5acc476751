"""All output goes through here, so that no model or tool can send the terminal a command."""

import contextlib
import io
import logging
import re
import sys

_CONTROLS = r"\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff"
_IN_TEXT = re.compile(f"[{_CONTROLS}]")
# A status line must also read in its true order, so direction overrides are shown too.
_IN_LINE = re.compile(rf"[{_CONTROLS}\u202a-\u202e\u2066-\u2069]")
_LOGGED_AND_RAISED = "The run failed: %s"  # It is shown once, as the error.


class OutputClosed(Exception):
    """The reader of stdout has gone, as `head` does."""


class _Notes(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        if record.msg != _LOGGED_AND_RAISED:
            note(f"warning: {record.getMessage()}")


def set_up() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    logging.getLogger().addHandler(_Notes(logging.WARNING))


def write(text: str) -> None:
    """To stdout, at once. Line feeds and tabs stay; other control characters are spelled out."""
    try:
        sys.stdout.write(_IN_TEXT.sub(_spelled, text.replace("\r", "")))
        sys.stdout.flush()
    except BrokenPipeError:
        raise OutputClosed from None


def note(text: str) -> None:
    """One line on stderr, whatever `text` holds."""
    with contextlib.suppress(BrokenPipeError):
        sys.stderr.write(_IN_LINE.sub(_spelled, " ".join(text.split())) + "\n")
        sys.stderr.flush()


def shortened(text: str, width: int) -> str:
    return text if len(text) <= width else f"{text[: width - 3]}..."


def _spelled(character: re.Match[str]) -> str:
    return character[0].encode("unicode_escape").decode()
