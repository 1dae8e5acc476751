"""All output goes through here, so that no model or tool can send the terminal a command."""

import contextlib
import io
import json
import logging
import re
import sys
from collections.abc import Iterable
from typing import Any, cast

from cyclops.cli._failures import in_cli_terms

_CONTROLS = r"\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff"
_UNSAFE_IN_TEXT = re.compile(f"[{_CONTROLS}]")
# A status line must also read in its true order, so direction overrides are shown too.
_UNSAFE_IN_LINE = re.compile(rf"[{_CONTROLS}\u202a-\u202e\u2066-\u2069]")
_NOTICEABLE_WAIT_S = 2
_OUTPUT_PREFIX, _LINE_CHARS = "  | ", 1_000
_NAMES_CHARS = 200
_COLOUR = re.compile(r"\x1b\[[\d;]*[mK]")


class OutputClosed(Exception):
    """The reader of stdout has gone, as `head` does."""


class _LogToStderr(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        if (text := _warning_for(record)) is not None:
            note(f"warning: {text}")


def _warning_for(record: logging.LogRecord) -> str | None:
    """What to tell the user, if anything. Cyclops names some of its records in `cyclops_event`."""
    event, args = getattr(record, "cyclops_event", None), cast("tuple[Any, ...]", record.args)
    if event == "round_limit":
        return f"Reached --max-rounds {args[0]}: asking for a closing answer"
    if event == "retry" and args[0] < _NOTICEABLE_WAIT_S:  # Only a long wait looks like a hang.
        return None
    if event in ("retry", "run_retry"):  # The last argument is the error.
        return str(record.msg) % (*args[:-1], in_cli_terms(args[-1]))
    return record.getMessage() if record.levelno >= logging.WARNING else None


def set_up() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    logging.getLogger().addHandler(_LogToStderr())
    logging.getLogger("cyclops").setLevel(logging.INFO)


def write(text: str) -> None:
    """Write to stdout, and flush it."""
    try:
        sys.stdout.write(escape_controls(text))
        sys.stdout.flush()
    except BrokenPipeError:
        raise OutputClosed from None


def write_json(value: object) -> None:
    # json.dumps escapes every control character, so the terminal is safe and no data is lost.
    write(json.dumps(value) + "\n")


def note(text: str) -> None:
    """Write `text` to stderr as a single line."""
    note_lines([one_line(text)])


def note_lines(lines: Iterable[str]) -> None:
    """Write lines to stderr, keeping their spacing."""
    with contextlib.suppress(BrokenPipeError):
        sys.stderr.write("".join(f"{escape_controls(line)}\n" for line in lines))
        sys.stderr.flush()


def last_lines(output: str, count: int = 20) -> list[str]:
    """The end of a command's output, set off so that it cannot pose as the CLI's own."""
    lines = output.split("\n")
    cut = [f"  [{len(lines) - count:,} earlier lines]"] if len(lines) > count else []
    return [*cut, *(_OUTPUT_PREFIX + line for line in lines[-count:])]


class LiveLines:
    """Shows a command's output live. If a piece has many lines, it shows only the last ones."""

    def __init__(self, prefix: str = _OUTPUT_PREFIX, max_lines: int = 20) -> None:
        self._prefix, self._max_lines = prefix, max_lines
        self._unfinished = ""

    def add(self, text: str) -> None:
        *lines, unfinished = (self._unfinished + text).replace("\r\n", "\n").split("\n")
        self._unfinished = unfinished[-_LINE_CHARS:]
        if len(lines) > self._max_lines:
            lines = ["...", *lines[-self._max_lines :]]
        # A progress bar draws over itself, so only its last state counts.
        shown = (line.rstrip("\r").rpartition("\r")[2] for line in lines)
        note_lines(self._prefix + shortened(_COLOUR.sub("", line), _LINE_CHARS) for line in shown)

    def end(self) -> None:
        if self._unfinished:
            self.add("\n")


def escape_controls(text: str) -> str:
    """Line feeds and tabs stay; other control characters are spelled out."""
    return _UNSAFE_IN_TEXT.sub(_escape_match, text.replace("\r", ""))


def one_line(text: str) -> str:
    return _UNSAFE_IN_LINE.sub(_escape_match, " ".join(text.split()))


def escape_unprintable(text: str) -> str:
    """Escape every character that would not show, the zero-width ones too."""
    return "".join(c if c.isprintable() or c == "\t" else ascii(c)[1:-1] for c in text)


def shortened(text: str, width: int) -> str:
    return text if len(text) <= width else f"{text[: width - 3]}..."


def short_list(names: Iterable[str]) -> str:
    return shortened(", ".join(names), _NAMES_CHARS)


def _escape_match(character: re.Match[str]) -> str:
    return character[0].encode("unicode_escape").decode()
