"""Makes docs/terminal.svg from a real run on the local model. Needs tmux.

uv run python scripts/release/terminal_picture.py
"""

import io
import os
import subprocess
import time
from pathlib import Path

from rich.console import Console
from rich.terminal_theme import MONOKAI
from rich.text import Text

COLUMNS = 100
# What is typed, and the prompt that shows when it is done.
STEPS = [
    ('cyclops run "What is 1234 * 5678?"', "$"),
    ("cyclops chat --no-save --model local/ibm-granite/granite-4.0-350m", "you:"),
    ("What is the median of 12, 7, 41, 30 and 18?", "you:"),
    ("What time is it in Tokyo?", "you:"),
]
# rich's own template loads a font from the web.
TEMPLATE = """<svg viewBox="0 0 {width} {height}" xmlns="http://www.w3.org/2000/svg">
<style>
.{unique_id}-matrix {{ font: {char_height}px Menlo, "DejaVu Sans Mono", Consolas, monospace }}
{styles}
</style>
<defs>{lines}</defs>
{chrome}
<g transform="translate({terminal_x}, {terminal_y})">
{backgrounds}
<g class="{unique_id}-matrix">{matrix}</g>
</g>
</svg>
"""


def tmux(*arguments: str) -> str:
    command = ["tmux", "-u", "-f", os.devnull, "-L", f"cyclops-picture-{os.getpid()}", *arguments]
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout


def wait_for(prompt: str, after: str = "") -> None:
    deadline = time.monotonic() + 900
    while time.monotonic() < deadline:
        screen = tmux("capture-pane", "-p").rstrip()
        if after in screen and screen.rpartition("\n")[2] == prompt:
            return
        time.sleep(0.5)
    raise SystemExit(f"The prompt {prompt} never came:\n{screen}")


def capture() -> str:
    shell = ("env", "-u", "CYCLOPS_MODEL", "PS1=$ ", "bash", "--norc")
    tmux("new-session", "-d", "-x", str(COLUMNS), "-y", "50", *shell)
    try:
        wait_for("$")
        for line, prompt in STEPS:
            tmux("send-keys", line, "Enter")
            wait_for(prompt, after=line)
        return tmux("capture-pane", "-p", "-e").rstrip()
    finally:
        tmux("kill-session")


def main() -> None:
    console = Console(record=True, width=COLUMNS, file=io.StringIO())
    console.print(Text.from_ansi(capture()))
    picture = console.export_svg(title="", theme=MONOKAI, code_format=TEMPLATE, unique_id="t")
    (Path(__file__).parents[2] / "docs" / "terminal.svg").write_text(picture, "utf-8")


if __name__ == "__main__":
    main()
