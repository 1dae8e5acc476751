"""The list_files tool."""

import posixpath
from collections import Counter
from collections.abc import Collection
from pathlib import PurePosixPath

from pydantic import Field

from cyclops.toolkit import (
    BaseTool,
    PackParameters,
    PackTool,
    ToolContext,
    ToolError,
    ToolExample,
    run_in_thread,
)
from cyclops.toolkit._addons import require_positive
from cyclops.toolkit._workspace.glob import glob_matcher
from cyclops.toolkit._workspace.ignore import SKIP_DIRS
from cyclops.toolkit._workspace.jail import PathText, Root
from cyclops.tools.workspace._walk import Tree, skipped_note

_EXAMPLE = ToolExample(
    prompt="Which Python files are there?",
    arguments={"pattern": "*.py"},
    result="setup.py\napp/users.py",
    answer="setup.py and app/users.py.",
)


class ListFilesParameters(PackParameters):
    """The arguments of `list_files`."""

    path: PathText | None = Field(default=None, description="Only this folder")
    pattern: PathText | None = Field(default=None, description="Such as *.py")
    offset: int | None = Field(default=None, ge=1, description="First entry to list, from 1")


def list_files_tool(
    root: Root,
    *,
    max_entries: int = 200,
    skip_dirs: Collection[str] = SKIP_DIRS,
    timeout_ms: float = 15_000,
) -> BaseTool:
    """`list_files`: the files that `search` looks at. In a large tree, deep folders are counted."""
    require_positive(max_entries=max_entries)
    tree = Tree(root, skip_dirs)

    def list_files(arguments: ListFilesParameters, context: ToolContext) -> str | list[str]:
        listings = list(tree.walk(arguments.path or ".", context.cancellation))
        paths = [listing.path + name for listing in listings for name in listing.names]
        if arguments.pattern:
            entries = list(filter(glob_matcher(arguments.pattern), paths))
        else:
            entries = paths if context._is_for_script else _outline(paths, max_entries)
        if context._is_for_script:
            return entries[(arguments.offset or 1) - 1 :]
        if not entries:
            skipped = [listing.path + name for listing in listings for name in listing.skipped]
            return f"no files{skipped_note(skipped)}"
        return _window(entries, arguments.offset or 1, int(max_entries))

    async def run(arguments: ListFilesParameters, context: ToolContext) -> str | list[str]:
        return await run_in_thread(lambda: list_files(arguments, context))

    tool = PackTool(
        "list_files",
        "List the files of the workspace, or of one folder, at any depth.",
        ListFilesParameters,
        run,
        timeout_ms=timeout_ms,
        taints=True,
        idempotent=True,
        examples=[_EXAMPLE],
    )
    tool._result_schema = {"type": "array", "items": {"type": "string"}}
    return tool


def _outline(paths: list[str], max_entries: int) -> list[str]:
    """List as many levels as fit, and at least one below the folder that all paths share."""
    if len(paths) <= max_entries:
        return paths
    depth = len(PurePosixPath(posixpath.commonpath(paths)).parts) + 1
    counts = _count_at(paths, depth)
    while len(deeper := _count_at(paths, depth + 1)) <= max_entries:
        depth, counts = depth + 1, deeper
    return [f"{at} ({size:,} files)" if at.endswith("/") else at for at, size in counts.items()]


def _count_at(paths: list[str], depth: int) -> Counter[str]:
    return Counter(
        path.removesuffix(path.split("/", depth)[-1]) if path.count("/") >= depth else path
        for path in paths
    )


def _window(entries: list[str], first: int, size: int) -> str:
    if first > len(entries):
        raise ToolError(f"Offset {first} is past the end: there are {len(entries)} entries.")
    page = entries[first - 1 : first - 1 + size]
    if len(page) < len(entries):
        last = first + len(page) - 1
        more = f"; list on with offset={last + 1}" if last < len(entries) else ""
        page.insert(0, f"[entries {first}-{last} of {len(entries)}{more}]")
    return "\n".join(page)
