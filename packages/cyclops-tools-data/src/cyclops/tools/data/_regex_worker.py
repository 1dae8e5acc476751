"""Runs in the worker process: compiles a pattern and finds its matches."""

import re
import sys
from collections.abc import Callable
from importlib import import_module
from itertools import islice
from typing import Any

_ESCAPE = r"\\u\{(?P<point>[0-9a-fA-F]{1,6})\}|\\k<(?P<name>\w+)>|\\[pPN]\{[^}]*\}|\\."
_PIECE = re.compile(
    _ESCAPE + r"|\[\^\](?![^\[]*\])|(?P<set>\[\^?\]?(?:\[:\w+:\]|\\.|[^\]\\])*\])"
    r"|\{(?:\d+,?\d*|,\d+)\}|.",
    re.DOTALL,
)


def start(library_folder: str) -> Callable[[Any], object]:
    sys.path.append(library_folder)
    regex = import_module("regex")

    def extract(request: Any) -> object:
        pattern, letters = request["pattern"], request["flags"]
        flags = sum(getattr(regex, letter.upper()) for letter in "ims" if letter in letters)
        try:
            compiled = regex.compile(_translate(pattern, letters), flags, cache_pattern=False)
        except (regex.error, ValueError, OverflowError, RecursionError) as error:
            return {"error": getattr(error, "msg", str(error))}
        found = islice(compiled.finditer(request["text"]), request["limit"])
        return {"matches": [_describe(match) for match in found]}

    return extract


def _describe(match: re.Match[str]) -> dict[str, object]:
    return {
        "match": match[0],
        "index": match.start(),
        "groups": match.groups(""),
        "named": match.groupdict(),
    }


def _translate(pattern: str, flags: str) -> str:
    """Rewrite the JavaScript syntax that the regex library lacks or reads differently."""
    flags += "".join(re.findall(r"\(\?([a-z]+)[-:)]", pattern))
    # A bare brace could start the library's fuzzy matching, as in `{id}`.
    replacements = {"[^]": r"[\s\S]", "{": r"\{"}
    if "s" not in flags:
        replacements["."] = r"[^\r\n]"
    if "m" in flags:
        replacements |= {"$": r"(?:(?=\r)|(?<!\r)$)", "^": r"(?:^|(?<=\r)(?!\n))"}

    def escape(piece: re.Match[str]) -> str:
        if piece["point"]:
            return rf"\U{piece['point']:0>8}"
        return f"(?P={piece['name']})" if piece["name"] else piece[0]

    def rewrite(piece: re.Match[str]) -> str:
        if piece["set"]:
            return re.sub(_ESCAPE, escape, piece[0])
        return replacements.get(piece[0]) or escape(piece)

    return _PIECE.sub(rewrite, pattern)
