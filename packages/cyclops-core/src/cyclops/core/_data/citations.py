"""Sources that tools have numbered, and the marks, such as [2], by which a reply cites them."""

import json
import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from cyclops.core._data.messages import AssistantMessage, Citation, ToolResultMessage

# Sources count from 1, so [0, 1] is not a citation.
_NUMBERS = r"[1-9]\d{0,5}(?:[-\u2013]\d{1,6})?"
# A model may add where in the source it looked, as in [2, p. 4] or 【2†L1-L3】.
_PLACE = r"(?:,\s?(?:pp?\.|pages?|S\.)\s?\d{1,6}(?:[-\u2013]\d{1,6})?|†[^\[\]【】\n]{0,80})?"
_MARK = re.compile(
    rf"\\?[\[【\uff3b]\^?(?P<numbers>{_NUMBERS}(?:\s?[,;、\uff0c]\s?{_NUMBERS})*)"
    rf"(?P<place>{_PLACE})\\?[\]】\uff3d]"
)
_CODE = re.compile(r"```.*?(?:```|\Z)|`[^`\n]+`", re.DOTALL)
_JSON = re.compile(r'\s*(?:```\w*\s*)?(?:\{\s*"|\[\s*["{]|\[[\d\s,.]*\]\s*\Z)')
_JSON_STRING = re.compile(r'"(?:[^"\\]|\\.)*+"?', re.DOTALL)
_LONGEST_RANGE = 100


def numbered_sources(messages: Iterable[Any]) -> dict[int, Citation]:
    results = (message for message in messages if isinstance(message, ToolResultMessage))
    return {s.number: s for result in results for s in result.sources if s.number is not None}


def with_citations(reply: AssistantMessage, history: Iterable[Any]) -> AssistantMessage:
    """Add the sources that the reply cites. A number that no tool gave out cites nothing."""
    if not (_MARK.search(reply.text) and (sources := numbered_sources(history))):
        return reply
    own = [citation for citation in reply.citations if citation.number is None]
    return reply.model_copy(update={"citations": (*own, *cited_in(reply.text, sources))})


def cited_in(text: str, sources: Mapping[int, Citation]) -> list[Citation]:
    numbers = dict.fromkeys(number for mark in _marks_in(text) for number in _numbers_of(mark))
    return [sources[number] for number in numbers if number in sources]


def renumbered(text: str, new_numbers: Mapping[int | None, int | None]) -> str:
    """Renumber the citations. One with no source gets round brackets, so it matches none later."""
    parts, start = [], 0
    for mark in _marks_in(text):
        numbers = [str(new_numbers[old]) for old in _numbers_of(mark) if old in new_numbers]
        parts.append(text[start : mark.start()])
        if numbers:
            parts.append(f"[{', '.join(numbers)}{mark['place']}]")
        else:
            parts.append(f"({mark['numbers']}{mark['place']})")
        start = mark.end()
    return "".join([*parts, text[start:]])


def unnumbered_sources(messages: Iterable[Any]) -> list[Citation]:
    """The sources that providers' web searches gave, including those of sub-agents."""
    found: list[Citation] = []
    for message in messages:
        if isinstance(message, AssistantMessage):
            found += message.citations
        elif isinstance(message, ToolResultMessage):
            found += message.sources
    return [source for source in dict.fromkeys(found) if source.number is None]


def without_removed_text(source: Citation, result_text: str) -> Citation:
    """Blank each field of a source that a middleware has removed from the result's text."""
    removed = {
        name: ""
        for name, value in source
        if isinstance(value, str)
        and value not in result_text
        and json.dumps(value, ensure_ascii=False) not in result_text
    }
    return source.model_copy(update=removed)


def _marks_in(text: str) -> Iterator[re.Match[str]]:
    """Find the citation marks, except in code and JSON syntax, where [1] is an index or a list."""
    if _JSON.match(text):
        spans = [string.span() for string in _JSON_STRING.finditer(text)]
    else:
        edges = [0, *(edge for code in _CODE.finditer(text) for edge in code.span()), len(text)]
        spans = list(zip(edges[::2], edges[1::2], strict=True))
    for start, end in spans:
        yield from _MARK.finditer(text, start, end)


def _numbers_of(mark: re.Match[str]) -> Iterator[int]:
    for first, last in re.findall(r"(\d+)(?:[-\u2013](\d+))?", mark["numbers"]):
        numbers = range(int(first), int(last or first) + 1)
        if len(numbers) <= _LONGEST_RANGE:
            yield from numbers
