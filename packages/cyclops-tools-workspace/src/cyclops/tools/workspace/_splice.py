"""Replacing pieces of a file's bytes, whatever its line ends."""

import codecs
import io
import re
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import NamedTuple

from cyclops.toolkit import ToolError

_MAX_LISTED = 10
_MAX_MATCHES = 100_000


class NoMatch(Exception):
    """The text to find is not in the file."""


class Spliced(NamedTuple):
    data: bytes
    match_count: int
    lines: str
    """Where the first matches were, as a list for the model."""


def splice(data: bytes, find: bytes, replace: bytes, *, everywhere: bool, limit: int) -> Spliced:
    """`data` with `find` replaced, in at most `limit` bytes. CRLF and LF match each other."""
    bom = codecs.BOM_UTF8 if data.startswith(codecs.BOM_UTF8) else b""
    data = data[len(bom) :]
    plain, find, replace = (part.replace(b"\r\n", b"\n") for part in (data, find, replace))
    if plain and not find:
        raise ToolError("`find` is empty. Give the text to replace, or text next to the new place.")
    starts = _every_match(plain, find) if everywhere else [_only_match(plain, find)]
    if find == replace:
        raise ToolError("`find` and `replace` are the same, so nothing would change.")
    # What both texts share is context, and keeps its own line ends.
    head = common_prefix_length(find, replace)
    tail = common_prefix_length(find[head:][::-1], replace[head:][::-1])
    new = replace[head : len(replace) - tail]
    original, edited, copied = _OffsetMap(data), io.BytesIO(), 0
    edited.write(bom)
    for at in starts:
        start = original.offset_of(at + head)
        edited.write(data[copied:start] + new.replace(b"\n", original.line_end_near(start)))
        copied = original.offset_of(at + len(find) - tail)
        if edited.tell() > limit:
            break
    edited.write(data[copied:])
    if edited.tell() > limit:
        raise ToolError(f"The file would be over the limit of {limit:,} bytes.")
    return Spliced(edited.getvalue(), len(starts), _line_numbers(plain, starts))


class _OffsetMap:
    """Maps positions in the LF-only text to offsets in the file. Ask in rising order."""

    def __init__(self, data: bytes) -> None:
        self._data, self._crlf_count, self._next_line_feed = data, 0, -1
        self._crlfs = (found.start() for found in re.finditer(b"\r\n", data))
        self._next_crlf = next(self._crlfs, len(data))

    def offset_of(self, at: int) -> int:
        while self._next_crlf < at + self._crlf_count:
            self._crlf_count += 1
            self._next_crlf = next(self._crlfs, len(self._data))
        return at + self._crlf_count

    def line_end_near(self, offset: int) -> bytes:
        """The line ending of the line at `offset` or, if it has none, of the line before."""
        if self._next_line_feed < offset:
            found = self._data.find(b"\n", offset)
            self._next_line_feed = len(self._data) if found < 0 else found
            end = self._data.rfind(b"\n") if found < 0 else found
            self._line_end = b"\r\n" if end > 0 and self._data[end - 1 : end] == b"\r" else b"\n"
        return self._line_end


def _matches(text: bytes, find: bytes, step: int) -> Iterator[int]:
    if (at := text.find(find)) < 0:
        raise NoMatch
    while at >= 0:
        yield at
        at = text.find(find, at + step)


def _every_match(text: bytes, find: bytes) -> list[int]:
    starts = list(islice(_matches(text, find, len(find) or 1), _MAX_MATCHES + 1))
    if len(starts) > _MAX_MATCHES:
        raise ToolError(f"`find` matches over {_MAX_MATCHES:,} times. Nothing was changed.")
    return starts


def _only_match(text: bytes, find: bytes) -> int:
    starts = list(islice(_matches(text, find, 1), _MAX_LISTED + 1))
    if len(starts) > 1:
        count = f"over {_MAX_LISTED}" if len(starts) > _MAX_LISTED else len(starts)
        raise ToolError(
            f"`find` matches {count} times, on lines {_line_numbers(text, starts[:_MAX_LISTED])}. "
            "Nothing was changed. Add the lines around the one you mean, so that it matches "
            "once, or set replace_all."
        )
    return starts[0]


def _line_numbers(text: bytes, starts: list[int]) -> str:
    numbers = [str(text.count(b"\n", 0, at) + 1) for at in starts[:_MAX_LISTED]]
    return ", ".join(numbers) + " and more" * (len(starts) > _MAX_LISTED)


def common_prefix_length(one: Sequence[object], other: Sequence[object]) -> int:
    differences = (at for at, (a, b) in enumerate(zip(one, other, strict=False)) if a != b)
    return next(differences, min(len(one), len(other)))
