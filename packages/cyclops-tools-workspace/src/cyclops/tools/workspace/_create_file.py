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

    def create(path: str, contents: str, context: ToolContext) -> str:
        data = files.encoded("contents", contents, max_file_bytes)
        exists = ToolError(f"{path!r} already exists. To change it, read it and use edit_file.")
        if path.endswith(("/", os.sep)):
            raise ToolError(f"{path!r} names a folder. Name a file: its folders are made with it.")
        if os.path.lexists(jail.root / path):  # A dangling link counts.
            jail.resolve(path)
            raise exists
        with jail.locate(path, make_folders=True) as place, files.lock_for(place):
            files.stop_if_cancelled(context.cancellation)
            try:
                files.create(place, data)
            except FileExistsError:
                raise exists from None
            if session:
                session._record_digest(place, data, context)
        return f"created '{path}'"

    def as_patch(arguments: CreateFileParameters) -> str:
        data = files.encoded("contents", arguments.contents, max_file_bytes)
        return creation_patch(jail.resolve(arguments.path).relative_to(jail.root).as_posix(), data)

    async def run(arguments: CreateFileParameters, context: ToolContext) -> str:
        return await run_in_thread(lambda: create(arguments.path, arguments.contents, context))

    return PackTool(
        "create_file",
        "Create a new text file, and any folders that it needs.",
        CreateFileParameters,
        run,
        as_patch=as_patch,
        timeout_ms=timeout_ms,
        sequential=True,
        examples=[_EXAMPLE],
    )
