"""An MkDocs hook that writes llms.txt, an index of the manual for models."""

import re
import shutil
from pathlib import Path
from typing import Any


def on_post_build(config: Any) -> None:
    docs, site = Path(config["docs_dir"]), Path(config["site_dir"])
    lines = [f"# {config['site_name']}", "", f"> {_opening(docs / 'index.md')[1]}"]
    groups = [
        group for entry in config["nav"] if isinstance(entry, dict) for group in entry.items()
    ]
    for title, entries in groups:
        if title != "API reference":  # Its sources have only the names of modules.
            lines += ["", f"## {title}", ""]
            for entry in entries:
                # An entry is a path, or a dict from a shorter title to the path.
                (page,) = entry.values() if isinstance(entry, dict) else [entry]
                heading, summary = _opening(docs / page)
                lines.append(f"- [{heading}]({page}): {summary}".removesuffix(": "))
                shutil.copy(docs / page, site / page)
    (site / "llms.txt").write_text("\n".join(lines) + "\n", encoding="utf-8")


def _opening(page: Path) -> tuple[str, str]:
    """A page's title, and its first paragraph if it opens with one."""
    title, paragraph, *_ = page.read_text(encoding="utf-8").split("\n\n")
    is_prose = not paragraph.startswith(("#", "```", "|"))
    # A link is relative to its page, so it would lead nowhere from the index.
    paragraph = re.sub(r"\[([^\]]*)\]\([^)]*\)", r"\1", paragraph)
    return title.removeprefix("# "), " ".join(paragraph.split()) if is_prose else ""
