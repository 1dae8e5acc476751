"""Cutting a document into sections at its headings and pages, and those into passages."""

import re
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from markdown_it import MarkdownIt
from semantic_text_splitter import MarkdownSplitter, TextSplitter

MAX_PASSAGE_CHARS = 500
_MAX_HEADING_CHARS = 300
# The splitter takes quadratic time on text with no full stops, so it gets this much at once.
_WINDOW_CHARS = 20 * MAX_PASSAGE_CHARS

_BLOCKS, _INLINE = MarkdownIt().disable("inline"), MarkdownIt()
_FRONT_MATTER = re.compile(r"---[ \t]*\n([\w-]+:.*?)\n---[ \t]*\n", re.DOTALL)
_TITLE_FIELD = re.compile(r"^title:(.*)", re.MULTILINE)
_WRAPPED_LINE = re.compile(r"(?<![.!?:。\n])\n(?!\n)")
_END_OF_LONG_LINE = re.compile(r"(?<=.{30}\S) ?\n(?=\S)")
_WIDE = re.compile("[\u3001-\u30ff\u4e00-\u9fff\uff01-\uff60]")  # Chinese and Japanese.
_TABLE_HEADER = re.compile(r"^\|.{1,300}\n\|[-:| ]+\| *$", re.MULTILINE)
_UNSTORABLE = re.compile(r"[\0\ud800-\udfff]")


class Section(NamedTuple):
    page: int | None
    headings: list[str]  # From the outermost to the nearest.
    text: str


class _Outline:
    """The headings that apply at the current place in a document."""

    def __init__(self) -> None:
        self._by_level: dict[int, str] = {}

    def enter(self, level: int, heading: str) -> None:
        self._by_level = {above: text for above, text in self._by_level.items() if above < level}
        self._by_level[level] = " ".join(heading.split())

    @property
    def headings(self) -> list[str]:
        return list(self._by_level.values())


def markdown_sections(text: str) -> tuple[str, list[Section]]:
    """The title, which is the front matter's or else the first top heading, and the sections."""
    title, sections, outline = "", [], _Outline()
    if front_matter := _FRONT_MATTER.match(text):
        field = _TITLE_FIELD.search(front_matter[1])
        title = field[1].strip(" \t\"'") if field else ""
        sections.append(Section(None, [], _TITLE_FIELD.sub("", front_matter[1])))
        text = text[front_matter.end() :]
    lines, tokens, start = text.split("\n"), _BLOCKS.parse(text), 0
    for index, token in enumerate(tokens):
        if token.type != "heading_open" or token.level or not token.map:
            continue
        source = tokens[index + 1].content
        # Markdown reads a whole paragraph above a line of dashes as a heading, so a long one is
        # kept as text.
        if len(source) > _MAX_HEADING_CHARS or not (heading := _without_markup(source)):
            continue
        sections.append(Section(None, outline.headings, "\n".join(lines[start : token.map[0]])))
        outline.enter(int(token.tag[1]), heading)
        start = token.map[1]
        if token.tag == "h1" and not title:
            title = heading
    return title, [*sections, Section(None, outline.headings, "\n".join(lines[start:]))]


def page_sections(pages: list[str], bookmarks: list[tuple[int, int, str]]) -> list[Section]:
    """A bookmark's section starts at the line that has its title, or else with its page."""
    sections, outline, by_page = [], _Outline(), defaultdict(list)
    for index, level, title in bookmarks:
        by_page[index].append((level, title[:_MAX_HEADING_CHARS]))
    for index, text in enumerate(pages):
        for level, title in by_page[index]:
            letters = r"\s*".join(map(re.escape, "".join(title.split())))
            if line := re.search(rf"^(?:.{{0,12}}\d\.?\s)?{letters} *$", text, re.I | re.M):
                sections.append(
                    Section(index + 1, outline.headings, _unwrapped(text[: line.start()]))
                )
                title, text = line[0], text[line.end() :]
            outline.enter(level, title)
        sections.append(Section(index + 1, outline.headings, _unwrapped(text)))
    return sections


def split(sections: list[Section], is_markdown: bool) -> list[Section]:
    passages = []
    for index, (page, headings, text) in enumerate(sections):
        headings = [_UNSTORABLE.sub("", heading) for heading in headings]
        pieces = list(_pieces(_UNSTORABLE.sub("", text), is_markdown))
        if headings and not pieces and _is_only_use_of_heading(sections, index):
            pieces = [headings[-1]]
        passages += [Section(page, headings, piece) for piece in pieces]
    return passages


def _unwrapped(page: str) -> str:
    """Joins the lines of a sentence. A short line stays, since it may be a table's row."""

    def separator(line_end: re.Match[str]) -> str:
        last, following = page[line_end.start() - 1], page[line_end.end()]
        if _WIDE.match(last) and _WIDE.match(following):
            return line_end[0] if last == "。" else ""
        return " " if following.islower() else line_end[0]

    return _END_OF_LONG_LINE.sub(separator, page)


def _is_only_use_of_heading(sections: list[Section], index: int) -> bool:
    """Whether no neighbour is under this heading, so that no other passage has its words."""
    headings = sections[index][1]
    neighbours = [*sections[max(index - 1, 0) : index], *sections[index + 1 : index + 2]]
    return all(other[1][: len(headings)] != headings for other in neighbours)


def _pieces(text: str, is_markdown: bool) -> Iterator[str]:
    # A Chinese or Japanese character says about as much as two letters.
    wide_share = len(_WIDE.findall(sample := text[:_WINDOW_CHARS])) / (len(sample) or 1)
    size = int(MAX_PASSAGE_CHARS / (1 + wide_share))
    splitter = (MarkdownSplitter if is_markdown else TextSplitter)(size)
    # A sentence is a better place to end than a wrapped line. This copy has the same offsets.
    unwrapped = text if is_markdown else _WRAPPED_LINE.sub(" ", text)
    start, table_header = 0, ""
    while start < len(text):
        chunks = splitter.chunk_indices(unwrapped[start : start + _WINDOW_CHARS])
        step = _WINDOW_CHARS
        if start + step < len(text) and len(chunks) > 1:
            step = chunks.pop()[0]  # The window may have cut the last chunk short.
        for offset, chunk in chunks:
            piece = text[start + offset : start + offset + len(chunk)]
            # Rows say little without the names of their columns.
            if table_header and piece.startswith("|") and not _TABLE_HEADER.match(piece):
                piece = f"{table_header}\n{piece}"
            table_header = ["", *_TABLE_HEADER.findall(piece)][-1]
            yield piece
        start += step


def _without_markup(heading: str) -> str:
    parts = _INLINE.parseInline(heading)[0].children or []
    texts = [" " if part.type == "softbreak" else part.content for part in parts]
    return "".join(texts).strip()
