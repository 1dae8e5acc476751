"""A patch: coloured at a terminal, and plain in a pipe."""

from collections.abc import Iterable
from typing import TYPE_CHECKING

from cyclops.cli._terminal.output import escape_controls, escape_unprintable, write

if TYPE_CHECKING:
    from rich.text import Text

_COLOURS = {"+": "green", "-": "red", "@": "cyan"}


class DiffLine(str):
    """A line that has a colour where colours can be shown."""

    style = ""


def diff_lines(patch: str) -> list[DiffLine]:
    """Split a patch into lines, escaping invisible characters so that the user sees all of it."""
    lines, in_header = [], True
    for text in patch.replace("\r\n", "\n").removesuffix("\n").split("\n"):
        in_header = text.startswith("diff ") or (in_header and not text.startswith("@@"))
        lines.append(line := DiffLine(escape_unprintable(text)))
        line.style = "bold" if in_header else _COLOURS.get(text[:1], "")
    return lines


def styled(lines: Iterable[str], style: str = "") -> "Text":
    """`style` applies to the lines that are not part of a diff."""
    from rich.text import Text

    parts = (Text(escape_controls(line), getattr(line, "style", style)) for line in lines)
    return Text("\n").join(parts)


def show_diff(patch: str) -> None:
    from rich.console import Console

    console, lines = Console(soft_wrap=True), diff_lines(patch)
    if console.is_terminal:
        console.print(styled(lines))
    else:
        write("\n".join(lines) + "\n")


def note_styled(lines: list[str]) -> None:
    from rich.console import Console

    if lines:
        Console(stderr=True, soft_wrap=True).print(styled(lines))
