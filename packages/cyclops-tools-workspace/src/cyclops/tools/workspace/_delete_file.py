"""The delete_file tool."""

import contextlib
import os
import stat
from collections.abc import Collection
from typing import Any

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
from cyclops.toolkit._workspace.jail import CheckedPath, Jail, PathText, Root
from cyclops.toolkit._workspace.secret_files import SecretFiles
from cyclops.tools.workspace import _files as files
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
    allow_files: Collection[str] = (),
    max_file_bytes: int = files.MAX_TEXT_BYTES,
    timeout_ms: float = 5_000,
) -> BaseTool:
    """`delete_file`: delete one file, link or empty folder. A link's target stays.

    A text must have been read in `session`. Any other file needs approval, since nobody saw it.
    """
    require_positive(max_file_bytes=max_file_bytes)
    jail = Jail(root)
    secrets = SecretFiles(jail, allow_files)

    def require_deletable(place: CheckedPath, context: ToolContext) -> None:
        status = place.folder.stat(place.name)
        if stat.S_ISDIR(status.st_mode):
            _require_empty_folder(place)
            return
        secrets.refuse(place)
        data = files.read_if_shown(place, max_file_bytes)
        files.require_writable(place, status)
        if session and data is not None:
            session._require_read_and_unchanged(place, data, context)

    def dry_run(arguments: DeleteFileParameters, context: ToolContext) -> None:
        with jail.locate(arguments.path, keep_link=True) as place:
            require_deletable(place, context)

    def delete(path: str, context: ToolContext) -> str:
        with jail.locate(path, keep_link=True) as place, files.lock_for(place):
            files.stop_if_cancelled(context.cancellation)
            require_deletable(place, context)
            if stat.S_ISDIR(place.folder.stat(place.name).st_mode):
                os.rmdir(place.folder.prefix + place.name, dir_fd=place.folder.fd)
            else:
                place.folder.remove(place.name)
        return f"deleted '{path}'"

    def as_patch(arguments: DeleteFileParameters) -> str:
        with jail.locate(arguments.path, keep_link=True) as place:
            secrets.refuse(place)
            if (data := files.read_if_shown(place, max_file_bytes)) is not None:
                return deletion_patch(place.inside, data)
            status = place.folder.stat(place.name)
        kind = "a link" if stat.S_ISLNK(status.st_mode) else f"{status.st_size:,} bytes"
        return f"delete {place.inside} ({kind})\n"

    def cannot_have_been_read(path: str) -> bool:
        """Whether the model cannot have read the file. False if the call will be refused anyway."""
        with contextlib.suppress(ToolError), jail.locate(path, keep_link=True) as place:
            if stat.S_ISREG(place.folder.stat(place.name).st_mode) and not secrets.kind_of(place):
                return session is None or files.read_if_shown(place, max_file_bytes) is None
        return False

    async def needs_approval(arguments: dict[str, Any]) -> bool:
        return await run_in_thread(lambda: cannot_have_been_read(arguments["path"]))

    async def run(arguments: DeleteFileParameters, context: ToolContext) -> str:
        return await run_in_thread(lambda: delete(arguments.path, context))

    tool = PackTool(
        "delete_file",
        "Delete a file, or an empty folder. Read the file first.",
        DeleteFileParameters,
        run,
        as_patch=as_patch,
        timeout_ms=timeout_ms,
        requires_approval=needs_approval,
        sequential=True,
        examples=[_EXAMPLE],
    )
    tool._approval_reason = "it deletes a file that has not been read"
    tool._dry_run = dry_run
    return tool


def _require_empty_folder(place: CheckedPath) -> None:
    if place.inside == ".":
        raise ToolError("The workspace's own folder cannot be deleted.")
    with place.folder.child(place.name) as folder:
        if folder.entries():
            raise ToolError(f"{place.given!r} is a folder that is not empty. Name a file in it.")
