"""Replacing one piece of a file's bytes, whatever its line ends."""

import codecs

from cyclops.toolkit import ToolError

_MAX_LISTED = 10


class NoMatch(Exception):
    """The text to find is not in the file."""


def splice(data: bytes, find: bytes, replace: bytes) -> bytes:
    """`data` with its one `find` replaced. CRLF and LF match each other."""
    bom = codecs.BOM_UTF8 if data.startswith(codecs.BOM_UTF8) else b""
    data = data[len(bom) :]
    plain, find, replace = (part.replace(b"\r\n", b"\n") for part in (data, find, replace))
    if plain and not find:
        raise ToolError("`find` is empty. Give the text to replace, or text next to the new place.")
    at = _only_match(plain, find)
    if find == replace:
        raise ToolError("`find` and `replace` are the same, so nothing would change.")
    # What both texts share is context, and keeps its own line ends.
    head = _common_prefix_length(find, replace)
    tail = _common_prefix_length(find[head:][::-1], replace[head:][::-1])
    start, end = (
        _offset_in_original(data, plain, each) for each in (at + head, at + len(find) - tail)
    )
    new = replace[head : len(replace) - tail].replace(b"\n", _line_end_near(data, start))
    return bom + data[:start] + new + data[end:]


def _only_match(text: bytes, find: bytes) -> int:
    starts: list[int] = []
    at = -1
    while len(starts) <= _MAX_LISTED and (at := text.find(find, at + 1)) >= 0:
        starts.append(at)
    if not starts:
        raise NoMatch
    if len(starts) > 1:
        count = f"over {_MAX_LISTED}" if len(starts) > _MAX_LISTED else len(starts)
        lines = ", ".join(str(text.count(b"\n", 0, at) + 1) for at in starts[:_MAX_LISTED])
        raise ToolError(
            f"`find` matches {count} times, on lines {lines}. Nothing was changed. "
            "Add the lines around the one you mean, so that it matches once."
        )
    return starts[0]


def _common_prefix_length(one: bytes, other: bytes) -> int:
    differences = (at for at, (a, b) in enumerate(zip(one, other, strict=False)) if a != b)
    return next(differences, min(len(one), len(other)))


def _offset_in_original(data: bytes, plain: bytes, at: int) -> int:
    column = at - (plain.rfind(b"\n", 0, at) + 1)
    from_that_line = data.split(b"\n", plain.count(b"\n", 0, at))[-1]
    return len(data) - len(from_that_line) + column


def _line_end_near(data: bytes, at: int) -> bytes:
    end = data.find(b"\n", at)
    end = data.rfind(b"\n") if end < 0 else end
    return b"\r\n" if end > 0 and data[end - 1 : end] == b"\r" else b"\n"
