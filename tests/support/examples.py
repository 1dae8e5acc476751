"""The Python examples of a Markdown page."""

import re
from pathlib import Path

_BLOCK = re.compile(r"^(<!-- not run: .+ -->\n)?```python\n((?s:.*?))^```", re.MULTILINE)


def blocks_of(page):
    """Each block's source, padded so that line numbers are the page's, and whether it is run."""
    text = Path(page).read_text(encoding="utf-8")
    return [
        ("\n" * text.count("\n", 0, block.start(2)) + block[2], not block[1])
        for block in _BLOCK.finditer(text)
    ]
