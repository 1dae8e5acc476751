"""The create_file tool."""

import os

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
from cyclops.toolkit._workspace.jail import Jail, PathText, Root
from cyclops.tools.workspace import _files as files
from cyclops.tools.workspace._patch import creation_patch
from cyclops.tools.workspace._session import WorkspaceSession

_EXAMPLE = ToolExample(
    prompt="Add a file notes/todo.txt that says: buy milk",
    arguments={"path": "notes/todo.txt", "contents": "buy milk\n"},
    result="created 'notes/todo.txt'",
    answer="I created notes/todo.txt.",
)


class CreateFileParameters(PackParameters):
    """The arguments of `create_file`."""

    path: PathText = Field(description="Relative to the workspace root")
    contents: str


def create_file_tool(
    root: Root,
    *,
    session: WorkspaceSession | None = None,
    max_file_bytes: int = files.MIB,
    timeout_ms: float = 5_000,
) -> BaseTool:
    """`create_file`: a new file, with its folders. It never overwrites."""
    require_positive(max_file_bytes=max_file_bytes)
    jail = Jail(root)

    def dry_run(arguments: CreateFileParameters, context: ToolContext) -> None:
        path = arguments.path
        files.encoded("contents", arguments.contents, max_file_bytes)
        if path.endswith(("/", os.sep)):
            raise ToolError(f"{path!r} names a folder. Name a file: its folders are made with it.")
        resolved = jail.resolve(path)
        if os.path.lexists(resolved) or os.path.lexists(
            jail.root / path
        ):  # A dangling link counts.
            raise _exists_error(path)

    def create(arguments: CreateFileParameters, context: ToolContext) -> str:
        dry_run(arguments, context)
        path, data = arguments.path, arguments.contents.encode()
        with jail.locate(path, make_folders=True) as place, files.lock_for(place):
            files.stop_if_cancelled(context.cancellation)
            # A file that was read, deleted and is now written again keeps its byte order mark.
            if session and (encoding := session._marked_encoding_at(place, context)):
                data = ("\ufeff" + arguments.contents.removeprefix("\ufeff")).encode(encoding)
            try:
                files.create(place, data)
            except FileExistsError:
                raise _exists_error(path) from None
            if session:
                session._record_digest(place, data, context)
        return f"created '{path}'"

    def as_patch(arguments: CreateFileParameters) -> str:
        data = files.encoded("contents", arguments.contents, max_file_bytes)
        return creation_patch(jail.resolve(arguments.path).relative_to(jail.root).as_posix(), data)

    async def run(arguments: CreateFileParameters, context: ToolContext) -> str:
        return await run_in_thread(lambda: create(arguments, context))

    tool = PackTool(
        "create_file",
        "Create a new text file, and any folders that it needs.",
        CreateFileParameters,
        run,
        as_patch=as_patch,
        timeout_ms=timeout_ms,
        sequential=True,
        examples=[_EXAMPLE],
    )
    tool._dry_run = dry_run
    return tool


def _exists_error(path: str) -> ToolError:
    return ToolError(f"{path!r} already exists. To change it, read it and use edit_file.")
