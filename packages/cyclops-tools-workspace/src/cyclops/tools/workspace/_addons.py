"""All that the CLI may use of this package beyond its public names."""

from cyclops.tools.workspace._diagnostics import confine_check
from cyclops.tools.workspace._patch import hunks
from cyclops.tools.workspace._skill import find_skills, read_document
from cyclops.tools.workspace._skills_tool import tool_for_skills

__all__ = ["confine_check", "find_skills", "hunks", "read_document", "tool_for_skills"]
