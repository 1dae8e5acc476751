"""An MkDocs hook that writes llms.txt, an index of the manual for models."""

import shutil
from pathlib import Path
from typing import Any


def on_post_build(config: Any) -> None:
    docs, site = Path(config["docs_dir"]), Path(config["site_dir"])
    lines = [f"# {config['site_name']}", "", f"> {_opening(docs / 'index.md')[1]}"]
    groups = [
        group for entry in config["nav"] if isinstance(entry, dict) for group in entry.items()
    ]
    first_pages = [entry for entry in config["nav"][1:] if isinstance(entry, str)]
    for title, pages in [("Start here", first_pages), *groups]:
        if title != "Reference":  # Its sources hold only the names of modules.
            lines += ["", f"## {title}", ""]
            for page in pages:
                heading, summary = _opening(docs / page)
                lines.append(f"- [{heading}]({page}): {summary}".removesuffix(": "))
                shutil.copy(docs / page, site / page)
    (site / "llms.txt").write_text("\n".join(lines) + "\n", encoding="utf-8")


def _opening(page: Path) -> tuple[str, str]:
    """A page's title, and its first paragraph if it opens with one."""
    title, paragraph, *_ = page.read_text(encoding="utf-8").split("\n\n")
    is_prose = not paragraph.startswith(("#", "```", "|"))
    return title.removeprefix("# "), " ".join(paragraph.split()) if is_prose else ""
