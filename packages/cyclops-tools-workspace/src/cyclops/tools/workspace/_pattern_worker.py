"""Matches a pattern against each line of many files. It can import only the standard library."""

import codecs
import contextlib
import os
import re
from collections import deque
from collections.abc import Callable, Iterator
from re import _parser  # type: ignore[attr-defined]
from typing import Any
from unicodedata import normalize

_BLOCK_BYTES, _SNIFFED_BYTES = 1 << 18, 8000
_CHARS_BEFORE_HIT, _CHARS_AFTER_HIT = 100, 200
_READ = os.O_RDONLY | sum(
    getattr(os, flag, 0) for flag in ("O_NOFOLLOW", "O_NONBLOCK", "O_NOCTTY", "O_BINARY")
)
# The only other letters that equal an ASCII one when case is ignored.
_LIKE_ASCII_LETTERS = tuple(letter.encode() for letter in "\u0130\u0131\u017f\u212a")
_WIDE_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}
_POSIX_CLASS = re.compile(r"\[:(?:alnum|alpha|blank|digit|lower|punct|space|upper|word|xdigit):\]")


def start() -> Callable[[dict[str, Any]], object]:
    return _search


def _search(request: dict[str, Any]) -> dict[str, Any]:
    if found := _POSIX_CLASS.search(request["pattern"]):  # Python would read it as single letters.
        return {"error": f"Python has no {found[0]}, but has \\s, \\d, \\w and [a-z]"}
    try:
        matcher = _Matcher(request)
    except (re.error, OverflowError, RecursionError) as error:
        return {"error": str(error)}
    unread: list[str] = []
    hits: list[tuple[str, list[str], bool]] = []
    for folder in request["folders"]:
        for hit in _search_folder(matcher, unread, *folder):
            hits.append(hit)
            if len(hits) == request["max_files"]:
                matcher.max_lines = 0
    return {"hits": hits, "unread": unread}


def _search_folder(
    matcher: "_Matcher",
    unread: list[str],
    absolute_path: str,
    identity: list[int] | None,
    path: str,
    names: list[str],
) -> Iterator[tuple[str, list[str], bool]]:
    with contextlib.suppress(OSError), contextlib.ExitStack() as stack:
        dir_fd, prefix = None, absolute_path
        if identity:
            dir_fd, prefix = os.open(absolute_path, os.O_RDONLY | os.O_DIRECTORY), ""
            stack.callback(os.close, dir_fd)
            status = os.fstat(dir_fd)
            if [status.st_dev, status.st_ino] != identity:
                return
        for name in names:
            try:
                fd = os.open(prefix + name, _READ, dir_fd=dir_fd)
                try:
                    lines, has_more = matcher.search_file(fd)
                finally:
                    os.close(fd)
            except (OSError, _UnknownEncoding):
                unread.append(path + name)
                continue
            if lines or has_more:
                yield path + name, lines, has_more


class _UnknownEncoding(Exception):
    """The file is not UTF-8, so a pattern that is not ASCII cannot be searched for in it."""


class _Matcher:
    def __init__(self, request: dict[str, Any]) -> None:
        flags = re.IGNORECASE if request["ignore_case"] else 0
        # An accent can be part of its letter or follow it, and the two look the same.
        self._is_ascii = request["pattern"].isascii()
        pattern = normalize("NFC", request["pattern"])
        self._pattern = re.compile(pattern, flags)
        self._match = self._pattern.search if self._is_ascii else self._match_composed
        self._context, self.max_lines = request["context"], request["max_lines"]
        self._ignores_case = bool(self._pattern.flags & re.IGNORECASE)
        texts = _required_texts(_parser.parse(pattern, flags))
        self._required = [(text.lower() if self._ignores_case else text).encode() for text in texts]

    def search_file(self, fd: int) -> tuple[list[str], bool]:
        """The lines to show, and whether more of them match."""
        start = os.read(fd, _BLOCK_BYTES)
        if start.startswith(tuple(_WIDE_MARKS)):
            encoding = next(name for mark, name in _WIDE_MARKS.items() if start.startswith(mark))
            return self._show_matches(_decoded_lines(fd, encoding))
        if b"\0" in start[:_SNIFFED_BYTES]:
            return [], False
        if b"\n" not in start and b"\r" in start:
            return self._show_matches(_decoded_lines(fd, "utf-8-sig"))
        found: tuple[list[str], bool] = [], False
        if len(start) == _BLOCK_BYTES or (
            self._may_match(start) and any(map(self._match, _lines_of(start, is_first=True)))
        ):
            found = self._show_matches(_read_lines(fd, start))
        if not (self._is_ascii or any(found) or _is_utf8(fd, start)):
            raise _UnknownEncoding
        return found

    def _match_composed(self, line: str) -> re.Match[str] | None:
        return self._pattern.search(normalize("NFC", line))

    def _may_match(self, data: bytes) -> bool:
        """A quick test for bytes that any match must have, to avoid matching each line."""
        if not self._required:
            return True
        if self._ignores_case:
            if not data.isascii() and any(letter in data for letter in _LIKE_ASCII_LETTERS):
                return True
            data = data.lower()
        return any(text in data for text in self._required)

    def _show_matches(self, lines: Iterator[str]) -> tuple[list[str], bool]:
        shown: list[str] = []
        before: deque[tuple[int, str]] = deque(maxlen=self._context)
        match_count = show_until = 0
        for number, line in enumerate(lines, 1):
            if match := self._match(line):
                if match_count == self.max_lines:
                    return shown, True
                shown += [f"{at}- {self._excerpt(text, 0)}" for at, text in before]
                shown.append(f"{number}: {self._excerpt(line, match.start())}")
                before.clear()
                match_count, show_until = match_count + 1, number + self._context
            elif number <= show_until:
                shown.append(f"{number}- {self._excerpt(line, 0)}")
            else:
                before.append((number, line))
        return shown, False

    def _excerpt(self, line: str, at: int) -> str:
        """The part of a line to show. With context it keeps its indent, for use in an edit."""
        first, end = max(at - _CHARS_BEFORE_HIT, 0), at + _CHARS_AFTER_HIT
        text = line[first:end] if self._context else line[first:end].strip()
        return "…" * (first > 0) + text + "…" * (end < len(line))


def _is_utf8(fd: int, start: bytes) -> bool:
    decoder, block = codecs.getincrementaldecoder("utf-8")(), start
    os.lseek(fd, len(start), os.SEEK_SET)
    try:
        while block:
            decoder.decode(block)
            block = os.read(fd, _BLOCK_BYTES)
        decoder.decode(b"", final=True)
    except UnicodeDecodeError:
        return False
    return True


def _decoded_lines(fd: int, encoding: str) -> Iterator[str]:
    os.lseek(fd, 0, os.SEEK_SET)
    with open(fd, encoding=encoding, errors="replace", closefd=False) as file:
        for line in file:
            yield line.removesuffix("\n")


def _read_lines(fd: int, start: bytes) -> Iterator[str]:
    with open(fd, "rb", closefd=False) as file:
        block, is_first = start, True
        while block:
            if not block.endswith(b"\n"):
                block += file.readline()
            yield from _lines_of(block, is_first=is_first)
            block, is_first = file.read(_BLOCK_BYTES), False


def _lines_of(block: bytes, *, is_first: bool) -> list[str]:
    text = block.removeprefix(codecs.BOM_UTF8 if is_first else b"").decode(errors="replace")
    if "\r" in text:
        text = text.replace("\r\n", "\n")
    return text.removesuffix("\n").split("\n") if text else []


def _required_texts(items: Any) -> list[str]:
    """ASCII texts of which every match holds at least one. Empty if none is known."""
    choices: list[list[str]] = [[""]]
    for operation, value in items:
        if operation is _parser.LITERAL and value < 128:
            choices[-1][0] += chr(value)
            continue
        # The group sets no flags of its own.
        if operation is _parser.SUBPATTERN and not (value[1] or value[2]):
            choices.append(_required_texts(value[3]) or [""])
        elif operation is _parser.BRANCH:
            branches = [_required_texts(branch) or [""] for branch in value[1]]
            choices.append([text for branch in branches for text in branch])
        choices.append([""])
    best = max(choices, key=lambda texts: min(map(len, texts)))
    return best if all(best) else []
