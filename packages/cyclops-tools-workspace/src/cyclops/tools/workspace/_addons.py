"""All that the CLI may use of this package beyond its public names."""

import os
from pathlib import Path

from cyclops.toolkit._workspace.jail import Jail
from cyclops.tools.workspace._skill import find_skills, read_document
from cyclops.tools.workspace._skills_tool import tool_for_skills

__all__ = ["Jail", "find_skills", "instruction_files", "read_document", "tool_for_skills"]


def instruction_files(jail: Jail, path: str) -> list[str]:
    """The AGENTS.md files that apply to `path`, from the root's to the nearest."""
    inside = jail.resolve(path).relative_to(jail.root)
    files = [folder / "AGENTS.md" for folder in reversed(inside.parents or [Path()])]
    return [file.as_posix() for file in files if os.path.lexists(jail.root / file)]
