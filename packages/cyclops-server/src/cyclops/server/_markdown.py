"""A model's Markdown as HTML that is safe to put in the page."""

import html
import re
from collections.abc import Sequence
from functools import cache
from typing import Any

from markdown_it import MarkdownIt
from markdown_it.token import Token

_MAX_CHARS = 200_000  # Longer text is shown as it is.


def render(text: str) -> str:
    if len(text) > _MAX_CHARS:
        return f"<pre>{html.escape(text)}</pre>"
    return str(_parser().render(text))


class _Parser(MarkdownIt):
    def validateLink(self, url: str) -> bool:
        return bool(re.match(r"https?://|mailto:", url, re.IGNORECASE))


@cache
def _parser() -> MarkdownIt:
    """With no raw HTML, and no image: loading one would send its address, and data in it, out."""
    parser = _Parser("commonmark", {"html": False}).enable(["table", "strikethrough"])
    parser.add_render_rule("image", _image_as_text)
    parser.add_render_rule("link_open", _link)
    for cell in "th_open", "td_open":
        parser.add_render_rule(cell, _cell)
    parser.render("Warm *up*.")  # It compiles its rules at first use, which threads must not share.
    return parser


def _image_as_text(renderer: Any, tokens: Sequence[Token], index: int, *_: Any) -> str:
    return html.escape(f"[Image: {tokens[index].content or tokens[index].attrs['src']}]")


def _link(renderer: Any, tokens: Sequence[Token], index: int, *rest: Any) -> str:
    link = tokens[index]
    link.attrs |= {"title": link.attrs["href"], "target": "_blank", "rel": "noopener noreferrer"}
    return str(renderer.renderToken(tokens, index, *rest))


def _cell(renderer: Any, tokens: Sequence[Token], index: int, *rest: Any) -> str:
    """The page's policy allows no style attribute."""
    if style := tokens[index].attrs.pop("style", None):
        tokens[index].attrs["class"] = str(style).removeprefix("text-align:")
    return str(renderer.renderToken(tokens, index, *rest))
