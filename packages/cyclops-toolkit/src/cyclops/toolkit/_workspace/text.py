"""A text file's bytes as UTF-8 with line feeds, and back. No encoding is ever guessed."""

import codecs
from typing import NamedTuple, Self

# UTF-32's little-endian mark starts with UTF-16's, so it comes first.
_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32-le",
    codecs.BOM_UTF32_BE: "utf-32-be",
    codecs.BOM_UTF16_LE: "utf-16-le",
    codecs.BOM_UTF16_BE: "utf-16-be",
    codecs.BOM_UTF8: "utf-8",
}
WIDE_MARKS = tuple(mark for mark, encoding in _MARKS.items() if encoding != "utf-8")
SNIFFED_BYTES = 8000


def marked_encoding(start: bytes) -> str | None:
    """The encoding that a byte order mark names. Decoding with it keeps the mark, as U+FEFF."""
    return next((encoding for mark, encoding in _MARKS.items() if start.startswith(mark)), None)


def is_binary(start: bytes) -> bool:
    """Whether the data is binary by git's test. UTF-16 or UTF-32 with a mark is text."""
    return b"\0" in start[:SNIFFED_BYTES] and not start.startswith(WIDE_MARKS)


def is_utf8(data: bytes) -> bool:
    try:
        data.decode()
    except UnicodeDecodeError:
        return False
    return True


class TextFile(NamedTuple):
    """A text file. `utf8` includes any byte order mark, and keeps invalid bytes unchanged."""

    utf8: bytes
    encoding: str = "utf-8"
    has_cr_lines: bool = False
    """Its lines end in a carriage return alone. In `utf8` they end in a line feed."""

    @classmethod
    def of(cls, data: bytes) -> Self:
        """Raises `UnicodeError` if the bytes are not what their mark says."""
        encoding = marked_encoding(data) or "utf-8"
        utf8 = data if encoding == "utf-8" else data.decode(encoding).encode()
        has_cr_lines = b"\n" not in utf8 and b"\r" in utf8
        return cls(utf8.replace(b"\r", b"\n") if has_cr_lines else utf8, encoding, has_cr_lines)

    def saved(self, utf8: bytes) -> bytes:
        """Encode changed text in this file's encoding, and with its line ends."""
        utf8 = utf8.replace(b"\n", b"\r") if self.has_cr_lines else utf8
        return utf8 if self.encoding == "utf-8" else utf8.decode().encode(self.encoding)
