"""Markdown that arrives in pieces, as coloured lines."""

import re
from typing import ClassVar

from markdown_it import MarkdownIt, rules_block
from markdown_it.token import Token
from rich.console import Console, ConsoleOptions, RenderableType, RenderResult
from rich.markdown import CodeBlock, Markdown, MarkdownElement, TableElement
from rich.syntax import Syntax
from rich.table import Table
from rich.text import Text

from cyclops.cli._terminal.output import escape_controls

_NARROWEST_COLUMN = 4  # This includes its padding.


def _table_that_fits(state: rules_block.StateBlock, start: int, end: int, silent: bool) -> bool:
    """Parse a table only if its columns fit, because rich would shrink them to nothing."""
    header = state.src[state.bMarks[start] : state.eMarks[start]]
    fits = header.count("|") * _NARROWEST_COLUMN <= state.env["width"]
    return fits and rules_block.table(state, start, end, silent)


# rich would leave out HTML and link definitions, and no part of an answer may vanish.
_PARSER = (
    MarkdownIt("commonmark", {"html": False, "maxNesting": 100})
    .enable(["table", "strikethrough"])
    .disable(["reference", "image"])
)
_PARSER.block.ruler.at("table", _table_that_fits, {"alt": ["paragraph"]})
_OPERAND = re.compile(r"[A-Za-z0-9)\]/]")
_CODE_MARK = "\x01"  # The model's text cannot contain this, since control characters are escaped.


class _FoldedTable(TableElement):
    """A table that wraps long words, such as URLs, which rich would cut off."""

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        for table in super().__rich_console__(console, options):
            for column in table.columns if isinstance(table, Table) else ():
                column.overflow = "fold"
            yield table


class _MarkedCode(CodeBlock):
    """A placeholder for a code block, because rich would wrap long lines and spoil copying them."""

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        yield Text(_CODE_MARK)


class _Markdown(Markdown):
    elements: ClassVar[dict[str, type[MarkdownElement]]] = {
        **Markdown.elements,
        "table_open": _FoldedTable,
        "fence": _MarkedCode,
        "code_block": _MarkedCode,
    }


class MarkdownStream:
    """Renders streamed Markdown. Only the last block can change, so the others print once."""

    def __init__(self, console: Console) -> None:
        self._console, self._pieces = console, [""]

    def add(self, text: str) -> None:
        self._pieces.append(escape_controls(text))

    def take_finished(self) -> str:
        lines = "".join(self._pieces).split("\n")
        tokens = self._parsed("\n".join(lines[:-1]))
        starts = [token.map[0] for token in tokens if token.level == 0 and token.map]
        cut = starts[-1] if starts else 0
        self._pieces = ["\n".join(lines[cut:])]
        return self._rendered("\n".join(lines[:cut]))

    def take_all(self) -> str:
        rest, self._pieces = self.unfinished(), [""]
        return rest

    def unfinished(self) -> str:
        return self._rendered("".join(self._pieces))

    def _parsed(self, source: str) -> list[Token]:
        return _PARSER.parse(source, {"width": self._console.width})

    def _rendered(self, source: str) -> str:
        if not source.strip():
            return ""
        markdown = _Markdown("", hyperlinks=False)
        markdown.parsed = self._parsed(source)
        for inline in (block.children for block in markdown.parsed if block.children):
            _keep_literal_marks(inline)
            for token in inline:
                # Escape again, because parsing turns an entity like &#27; into a control character.
                token.content = escape_controls(token.content)
                if token.type == "softbreak":
                    token.type = "hardbreak"
        code = [token for token in markdown.parsed if token.type in ("fence", "code_block")]
        return _to_ansi(self._console, markdown, code).strip("\n") + "\n\n"


def _keep_literal_marks(inline: list[Token]) -> None:
    """Keep the marks in 2*3*4 and __init__, which CommonMark would read as emphasis."""
    open_marks: list[bool] = []
    before = ""
    for token in inline:
        is_literal = False
        if token.type in ("em_open", "strong_open"):
            is_literal = token.markup == "__" or bool(_OPERAND.match(before))
            open_marks.append(is_literal)
        elif token.type in ("em_close", "strong_close"):
            is_literal = open_marks.pop()
        if is_literal:
            token.type, token.tag, token.nesting, token.content = "text", "", 0, token.markup
        before = token.content[-1:]


def _highlighted(block: Token) -> Text:
    syntax = Syntax("", block.info.strip().partition(" ")[0] or "text", theme="ansi_dark")
    text = syntax.highlight(block.content)
    text.justify = None
    text.rstrip()
    return text


def _to_ansi(console: Console, content: RenderableType, code: list[Token]) -> str:
    """Lines with colour codes, less the padding that would be copied along with them."""
    lines = [
        Text.assemble(*((piece.text, piece.style or "") for piece in line))
        for line in console.render_lines(content, pad=False)
    ]
    with console.capture() as captured:
        blocks = map(_highlighted, code)
        for line in lines:
            is_code = _CODE_MARK in line.plain
            line = line[: line.plain.index(_CODE_MARK)] if is_code else line
            line.rstrip()
            if line or not is_code:
                console.print(line, soft_wrap=True)
            if is_code:
                console.print(next(blocks), soft_wrap=True)
        for block in blocks:  # These were nested so deep that their mark did not fit.
            console.print(block, soft_wrap=True)
    return captured.get()
