"""The examples of a Markdown page. docs/contributing.md describes how they are written."""

import re
from pathlib import Path
from typing import NamedTuple

_EXAMPLE = re.compile(
    r"^(?:<!-- (?P<mark>not run|model):\s(?P<note>(?:(?!-->).)*)-->\n)?"
    r"```(?P<language>python|console)\n(?P<source>.*?)^```\n"
    r"(?:\n```text\n(?P<output>.*?)^```)?",
    re.MULTILINE | re.DOTALL,
)


class Example(NamedTuple):
    language: str
    line: int
    source: str
    """Python is padded, so that its line numbers are the page's."""
    output: str
    """What the page says that it prints."""
    replies: str
    """The model's replies, as Python expressions with commas between them."""
    runs: bool


def examples_of(page):
    text = Path(page).read_text(encoding="utf-8")
    examples = []
    for found in _EXAMPLE.finditer(text):
        line = text.count("\n", 0, found.start("source"))
        if found["language"] == "python":
            source, output = "\n" * line + found["source"], found["output"] or ""
        else:
            source, output = _split_console(found["source"])
        replies = found["note"] if found["mark"] == "model" else ""
        runs = found["mark"] != "not run"
        examples.append(Example(found["language"], line, source, output, replies, runs))
    return examples


def blocks_of(page):
    """The source of each Python block, and whether it is run."""
    return [(block.source, block.runs) for block in examples_of(page) if block.language == "python"]


def unchecked_outputs_of(page):
    """The `text` blocks that follow no example."""
    rest = _EXAMPLE.sub("", Path(page).read_text(encoding="utf-8"))
    return re.findall(r"^```text\n(.*?)^```", rest, re.MULTILINE | re.DOTALL)


def matches(shown, printed):
    """Whether `printed` is what the page shows. There, `...` stands for any text within a line."""
    pattern = ".*".join(map(re.escape, shown.strip().split("...")))
    lines = [line.rstrip() for line in printed.strip().splitlines()]
    return re.fullmatch(pattern, "\n".join(lines)) is not None


def _split_console(block):
    """The lines that start with `$ ` are commands, and the others are what those print."""
    lines = block.splitlines(keepends=True)
    commands = [line.removeprefix("$ ") for line in lines if line.startswith("$ ")]
    return "".join(commands), "".join(line for line in lines if not line.startswith("$ "))
