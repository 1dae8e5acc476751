"""A patch on stdout: coloured at a terminal, and plain in a pipe."""

from rich.console import Console
from rich.text import Text

from cyclops.cli._terminal import escape_unprintable, write


def show_diff(patch: str) -> None:
    """What would not show is spelled out, so that the patch reads as it will run."""
    lines = [
        escape_unprintable(line)
        for line in patch.replace("\r\n", "\n").removesuffix("\n").split("\n")
    ]
    console = Console(soft_wrap=True)
    if not console.is_terminal:
        write("\n".join(lines) + "\n")
        return
    text, in_header = Text(), False
    for line in lines:
        in_header = line.startswith("diff ") or (in_header and not line.startswith("@@"))
        colour = {"+": "green", "-": "red", "@": "cyan"}.get(line[:1], "")
        text.append(f"{line}\n", "bold" if in_header else colour)
    console.print(text, end="")
