"""A model's Markdown as HTML that is safe to put in the web UI."""

import html
import re
from collections.abc import Sequence
from functools import cache
from typing import Any

from markdown_it import MarkdownIt
from markdown_it.rules_core import StateCore
from markdown_it.token import Token

# Past these, text is shown as it is. A short text can reach the last two, since each row of a table
# is filled up to its header's width, and each use of a reference repeats its address.
_MAX_CHARS, _MAX_CELLS, _MAX_ADDRESS_CHARS = 200_000, 50_000, 1_000_000
_BOXES = {"[ ] ": "☐ ", "[x] ": "☑ "}


def render(text: str) -> str:
    if len(text) <= _MAX_CHARS and _most_cells(text) <= _MAX_CELLS:
        parser = _parser()
        blocks = parser.parse(text)
        values = (v for block in blocks for t in block.children or () for v in t.attrs.values())
        if sum(len(str(value)) for value in values) <= _MAX_ADDRESS_CHARS:
            return str(parser.renderer.render(blocks, parser.options, {}))
    return f"<pre>{html.escape(text)}</pre>"


def _most_cells(text: str) -> int:
    """The most cells that the text's tables can have. A blank line ends a table."""
    total = width = 0
    for line in re.split(r"\r\n?|\n", text):
        width = max(width, line.count("|")) if line.strip(" \t") else 0
        total += width
    return total


class _Parser(MarkdownIt):
    def validateLink(self, url: str) -> bool:
        return bool(re.match(r"https?://|mailto:", url, re.IGNORECASE))


@cache
def _parser() -> MarkdownIt:
    """With no raw HTML, and no image: loading one would send its address, and data in it, out."""
    parser = _Parser("commonmark", {"html": False, "breaks": True, "linkify": True})
    parser.enable(["table", "strikethrough", "linkify"])
    assert parser.linkify is not None
    parser.linkify.set({"fuzzy_link": False})  # Or "main.py" would be a site in Paraguay.
    parser.core.ruler.before("inline", "task_lists", _task_lists)
    parser.add_render_rule("image", _image_as_text)
    parser.add_render_rule("link_open", _link)
    for cell in "th_open", "td_open":
        parser.add_render_rule(cell, _cell)
    parser.render("Warm *up*.")  # It compiles its rules at first use, which threads must not share.
    return parser


def _task_lists(state: StateCore) -> None:
    for item, inline in zip(state.tokens, state.tokens[2:], strict=False):
        if item.type == "list_item_open" and (box := _BOXES.get(inline.content[:4].lower())):
            item.attrs["class"], inline.content = "task", box + inline.content[4:]


def _image_as_text(renderer: Any, tokens: Sequence[Token], index: int, *_: Any) -> str:
    return html.escape(f"[Image: {tokens[index].content or tokens[index].attrs['src']}]")


def _link(renderer: Any, tokens: Sequence[Token], index: int, *rest: Any) -> str:
    link = tokens[index]
    link.attrs |= {"title": link.attrs["href"], "target": "_blank", "rel": "noopener noreferrer"}
    return str(renderer.renderToken(tokens, index, *rest))


def _cell(renderer: Any, tokens: Sequence[Token], index: int, *rest: Any) -> str:
    """Alignment becomes a class, because the content security policy allows no style attribute."""
    if style := tokens[index].attrs.pop("style", None):
        tokens[index].attrs["class"] = str(style).removeprefix("text-align:")
    return str(renderer.renderToken(tokens, index, *rest))
