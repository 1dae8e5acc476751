"""Markdown that arrives in pieces, as coloured lines."""

from markdown_it import MarkdownIt
from rich.console import Console, RenderableType
from rich.markdown import Markdown
from rich.text import Text

from cyclops.cli._terminal import harmless

# rich would leave out HTML and link definitions, and no part of an answer may vanish.
_PARSER = (
    MarkdownIt("commonmark", {"html": False, "maxNesting": 100})
    .enable(["table", "strikethrough"])
    .disable(["reference", "image"])
)


class MarkdownStream:
    """Only the last block can still change, so those before it can be printed for good."""

    def __init__(self, console: Console) -> None:
        self._console, self._pieces = console, [""]

    def add(self, text: str) -> None:
        self._pieces.append(harmless(text))

    def take_finished(self) -> str:
        lines = "".join(self._pieces).split("\n")
        tokens = _PARSER.parse("\n".join(lines[:-1]))
        starts = [token.map[0] for token in tokens if token.level == 0 and token.map]
        cut = starts[-1] if starts else 0
        self._pieces = ["\n".join(lines[cut:])]
        return self._rendered("\n".join(lines[:cut]))

    def take_all(self) -> str:
        rest, self._pieces = self.unfinished(), [""]
        return rest

    def unfinished(self) -> str:
        return self._rendered("".join(self._pieces))

    def _rendered(self, source: str) -> str:
        if not source.strip():
            return ""
        markdown = Markdown("", code_theme="ansi_dark", hyperlinks=False)
        markdown.parsed = _PARSER.parse(source)
        for token in (child for block in markdown.parsed for child in block.children or ()):
            token.content = harmless(token.content)  # An entity can spell a control character.
            if token.type == "softbreak":
                token.type = "hardbreak"
        return _styled(self._console, markdown).strip("\n") + "\n\n"


def _styled(console: Console, content: RenderableType) -> str:
    """Lines with colour codes, less the padding that would be copied along with them."""
    lines = [
        Text.assemble(*((piece.text, piece.style or "") for piece in line))
        for line in console.render_lines(content, pad=False)
    ]
    with console.capture() as captured:
        for line in lines:
            line.rstrip()
            console.print(line, soft_wrap=True)
    return captured.get()
