"""The move_file tool."""

import os
import stat

from pydantic import Field

from cyclops.toolkit import BaseTool, ToolContext, ToolError, ToolExample
from cyclops.toolkit._pack import PackParameters, PackTool, require_positive
from cyclops.toolkit._runtime.threads import run_in_thread
from cyclops.tools.workspace import _files as files
from cyclops.tools.workspace._jail import Jail, PathText, Root
from cyclops.tools.workspace._session import WorkspaceSession

_EXAMPLE = ToolExample(
    prompt="You have read util.py. Move it into the folder app.",
    arguments={"path": "util.py", "to": "app/util.py"},
    result="moved 'util.py' to 'app/util.py'",
    answer="It is now app/util.py.",
)


class MoveFileParameters(PackParameters):
    """The arguments of `move_file`."""

    path: PathText = Field(description="Relative to the workspace root")
    to: PathText = Field(description="The new path, with the file's name")


def move_file_tool(
    root: Root,
    *,
    session: WorkspaceSession | None = None,
    max_file_bytes: int = files.MAX_TEXT_BYTES,
    timeout_ms: float = 5_000,
) -> BaseTool:
    """`move_file`: move or rename a file or a link, making its folders. It never overwrites."""
    require_positive(max_file_bytes=max_file_bytes)
    jail = Jail(root)

    def move(path: str, to: str, context: ToolContext) -> str:
        if to.endswith(("/", os.sep)) or os.path.isdir(jail.resolve(to, keep_link=True)):  # noqa: PTH112 - Path raises for a long name.
            raise ToolError(f"{to!r} names a folder. Give the new path with the file's name.")
        with jail.locate(path, keep_link=True) as source, files.lock_for(source):
            status = source.folder.stat(source.name)
            if stat.S_ISDIR(status.st_mode):
                raise ToolError(f"{path!r} is a folder. Move its files, several calls at a time.")
            data = files.read_if_shown(source, max_file_bytes)
            files.require_writable(source, status)
            if session and data is not None:
                session._require_read_and_unchanged(source, data, context)
            files.stop_if_cancelled(context.cancellation)
            with jail.locate(to, make_folders=True, keep_link=True) as target:
                try:
                    files.move(source, target)
                except FileExistsError:
                    raise ToolError(
                        f"{to!r} already exists. Nothing was moved. "
                        "Choose another name, or delete that file first."
                    ) from None
                if session and data is not None:
                    session._record_digest(target, data, context)
        return f"moved '{path}' to '{to}'"

    def as_patch(arguments: MoveFileParameters) -> str:
        path, to = (
            jail.resolve(each, keep_link=True).relative_to(jail.root).as_posix()
            for each in (arguments.path, arguments.to)
        )
        return f"move {path} -> {to}\n"

    async def run(arguments: MoveFileParameters, context: ToolContext) -> str:
        return await run_in_thread(lambda: move(arguments.path, arguments.to, context))

    return PackTool(
        "move_file",
        "Move or rename a file. Read it first. Code that refers to it is not changed.",
        MoveFileParameters,
        run,
        as_patch=as_patch,
        timeout_ms=timeout_ms,
        sequential=True,
        examples=[_EXAMPLE],
    )
