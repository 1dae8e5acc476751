"""The delete_file tool."""

import os
import stat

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
from cyclops.tools.workspace import _files as files
from cyclops.tools.workspace._jail import CheckedPath, Jail, PathText, Root
from cyclops.tools.workspace._patch import deletion_patch
from cyclops.tools.workspace._session import WorkspaceSession

_EXAMPLE = ToolExample(
    prompt="You have read old.py, and nothing uses it. Remove it.",
    arguments={"path": "old.py"},
    result="deleted 'old.py'",
    answer="I deleted old.py.",
)


class DeleteFileParameters(PackParameters):
    """The arguments of `delete_file`."""

    path: PathText = Field(description="Relative to the workspace root")


def delete_file_tool(
    root: Root,
    *,
    session: WorkspaceSession | None = None,
    max_file_bytes: int = files.MAX_TEXT_BYTES,
    timeout_ms: float = 5_000,
) -> BaseTool:
    """`delete_file`: delete one file, link or empty folder. A link's target stays."""
    require_positive(max_file_bytes=max_file_bytes)
    jail = Jail(root)

    def delete(path: str, context: ToolContext) -> str:
        with jail.locate(path, keep_link=True) as place, files.lock_for(place):
            files.stop_if_cancelled(context.cancellation)
            status = place.folder.stat(place.name)
            if stat.S_ISDIR(status.st_mode):
                _remove_empty_folder(place)
            else:
                data = files.read_if_shown(place, max_file_bytes)
                files.require_writable(place, status)
                if session and data is not None:
                    session._require_read_and_unchanged(place, data, context)
                place.folder.remove(place.name)
        return f"deleted '{path}'"

    def as_patch(arguments: DeleteFileParameters) -> str:
        with jail.locate(arguments.path, keep_link=True) as place:
            if (data := files.read_if_shown(place, max_file_bytes)) is not None:
                return deletion_patch(place.inside, data)
            status = place.folder.stat(place.name)
        kind = "a link" if stat.S_ISLNK(status.st_mode) else f"{status.st_size:,} bytes"
        return f"delete {place.inside} ({kind})\n"

    async def run(arguments: DeleteFileParameters, context: ToolContext) -> str:
        return await run_in_thread(lambda: delete(arguments.path, context))

    return PackTool(
        "delete_file",
        "Delete a file, or an empty folder. Read the file first.",
        DeleteFileParameters,
        run,
        as_patch=as_patch,
        timeout_ms=timeout_ms,
        sequential=True,
        examples=[_EXAMPLE],
    )


def _remove_empty_folder(place: CheckedPath) -> None:
    if place.inside == ".":
        raise ToolError("The workspace's own folder cannot be deleted.")
    with place.folder.child(place.name) as folder:
        if folder.entries():
            raise ToolError(f"{place.given!r} is a folder that is not empty. Name a file in it.")
    os.rmdir(place.folder.prefix + place.name, dir_fd=place.folder.fd)
