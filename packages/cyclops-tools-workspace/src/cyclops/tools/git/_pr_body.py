"""A pull request's description, in the repository's template."""

import re
from collections.abc import Sequence
from pathlib import Path

from cyclops.tools.git._git import Folder

_FOLDERS = (".github", ".", "docs")
_NAME = re.compile(r"pull_request_template(\.md|\.txt)?", re.IGNORECASE)
_MAX_TEMPLATE_CHARS = 65_536
# Comments and fenced code are matched only so that a heading within them is passed over.
_BLOCK = re.compile(
    r"<!--.*?(?:-->|\Z)|^(```|~~~).*?(?:^\1|\Z)|^ {0,3}#{1,6}[ \t]+(?P<title>[^\n]*)",
    re.DOTALL | re.MULTILINE,
)
_CHECKBOX = re.compile(r"^[ \t]*[-*+] \[[ xX]\].*", re.MULTILINE)
_TITLES = {
    "Summary": re.compile(r"summary|description|overview|what does this (pr|pull request) do"),
    "Changes": re.compile(r"(proposed )?changes( made)?|what( has)? changed"),
    "Provenance": re.compile(r"provenance"),
}


def pr_body_for(
    repo_root: Folder, summary: str, changes: str | Sequence[str] = (), provenance: str = ""
) -> str:
    """Fill in the repository's template, adding a section for any part that it lacks."""
    listed = changes if isinstance(changes, str) else "\n".join(f"- {change}" for change in changes)
    given = {"Summary": summary, "Changes": listed, "Provenance": provenance}
    unplaced = {name: text.strip() for name, text in given.items() if text.strip()}
    template = _template(Path(repo_root).expanduser().resolve())
    headings = [block for block in _BLOCK.finditer(template) if block["title"]]
    starts = [*(heading.start() for heading in headings), len(template)]
    parts = [template[: starts[0]]]
    for heading, end in zip(headings, starts[1:], strict=True):
        title = " ".join(re.findall(r"[a-z]+", heading["title"].lower()))
        if name := next((name for name in unplaced if _TITLES[name].fullmatch(title)), None):
            boxes = _CHECKBOX.findall(template, heading.end(), end)
            parts += [heading[0], unplaced.pop(name), "\n".join(boxes)]
        else:
            parts.append(template[heading.start() : end])
    added = {name: f"## {name}\n\n{text}" for name, text in unplaced.items()}
    parts = [added.pop("Summary", ""), *parts, *added.values()]
    return "\n\n".join(part.strip("\n") for part in parts if part.strip()) + "\n"


def _template(root: Path) -> str:
    for folder in _FOLDERS:
        for path in sorted((root / folder).glob("*")):
            # A link could put any file of this machine into a public description.
            if _NAME.fullmatch(path.name) and path.is_file() and path.resolve() == path:
                with path.open(encoding="utf-8-sig", errors="replace") as file:
                    return file.read(_MAX_TEMPLATE_CHARS)
    return ""
