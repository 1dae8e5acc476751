"""The tools that --workspace gives."""

from pathlib import Path

from cyclops.cli._failures import UsageError
from cyclops.toolkit import BaseTool
from cyclops.tools.workspace import list_files_tool, workspace_tools


def file_tools(root: Path | None, disposable: bool) -> list[BaseTool]:
    if root is None:
        raise UsageError("--disposable describes a workspace. Give --workspace DIR as well.")
    if not root.is_dir():
        raise UsageError(f"The workspace {root} is gone. Give another with --workspace DIR.")
    return [list_files_tool(root), *workspace_tools(root, sensitive_writes=not disposable)]
