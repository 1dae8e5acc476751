"""The move_file tool."""

import os
import stat
from collections.abc import Collection
from pathlib import Path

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
from cyclops.tools.workspace._session import WorkspaceSession, digest_of

_MAX_ENTRIES, _MAX_NAMED = 2_000, 100
_EXAMPLE = ToolExample(
    prompt="You have read util.py. Move it into the folder app.",
    arguments={"path": "util.py", "to": "app/util.py"},
    result="moved 'util.py' to 'app/util.py'",
    answer="It is now app/util.py.",
)


class MoveFileParameters(PackParameters):
    """The arguments of `move_file`."""

    path: PathText = Field(description="Relative to the workspace root")
    to: PathText = Field(description="The whole new path, with its name")


def move_file_tool(
    root: Root,
    *,
    session: WorkspaceSession | None = None,
    allow_files: Collection[str] = (),
    max_file_bytes: int = files.MAX_TEXT_BYTES,
    timeout_ms: float = 5_000,
) -> BaseTool:
    """`move_file`: move or rename a file, link or folder. It never overwrites."""
    require_positive(max_file_bytes=max_file_bytes)
    jail = Jail(root)
    secrets = SecretFiles(jail, allow_files)

    def checked_text(place: CheckedPath) -> bytes | None:
        secrets.refuse(place)  # Under another name it could be read.
        data = files.read_if_shown(place, max_file_bytes)
        files.require_writable(place, place.folder.stat(place.name))
        return data

    def require_reads(source: CheckedPath, to: Path, context: ToolContext) -> dict[Path, str]:
        """The digests of a folder's texts, by their paths in it. `locate` refuses any .git."""
        digests, unread = {}, []
        for path in _paths_in(source):
            with jail.locate(str(Path(source.inside, path)), keep_link=True) as place:
                if stat.S_ISDIR(place.folder.stat(place.name).st_mode):
                    continue
                if secrets.is_secret_at(place.inside) and secrets.is_secret_at(
                    (to / path).as_posix()
                ):
                    continue  # A file such as .DS_Store stays just as secret in its new place.
                if (data := checked_text(place)) is not None and session:
                    try:
                        session._require_read_and_unchanged(place, data, context)
                        digests[path] = digest_of(data)
                    except ToolError:
                        unread.append(place.inside)
        if unread:
            context.mark_tainted()  # This refusal quotes the names of files.
            raise ToolError(
                f"{len(unread)} file(s) in {source.given!r} have not been read as they are now. "
                f"Read them with read_file first; limit=1 will do: {', '.join(unread[:_MAX_NAMED])}"
            )
        return digests

    def move(path: str, to: str, context: ToolContext) -> str:
        destination = jail.resolve(to, keep_link=True)
        with jail.locate(path, keep_link=True) as source, files.lock_for(source):
            data, digests = None, {}
            if stat.S_ISDIR(source.folder.stat(source.name).st_mode):
                if destination.is_relative_to(source.resolved):
                    raise ToolError(f"The folder {path!r} cannot move into itself.")
                digests = require_reads(source, destination.relative_to(jail.root), context)
            elif to.endswith(("/", os.sep)) or destination.is_dir():
                raise ToolError(f"{to!r} names a folder. Give the new path with the file's name.")
            elif (data := checked_text(source)) is not None and session:
                session._require_read_and_unchanged(source, data, context)
            files.stop_if_cancelled(context.cancellation)
            with jail.locate(to, make_folders=True, keep_link=True) as target:
                try:
                    files.move(source, target)
                except FileExistsError:
                    raise ToolError(
                        f"{to!r} already exists. Nothing was moved. "
                        "Choose another name, or delete that first."
                    ) from None
                if session and data is not None:
                    session._record_digest(target, data, context)
                if session and digests:
                    session._carry_reads(target, digests, context)
        return f"moved '{path}' to '{to}'"

    def dry_run(arguments: MoveFileParameters, context: ToolContext) -> None:
        """Check the move, but not a folder's files, because that refusal has to taint."""
        destination = jail.resolve(arguments.to, keep_link=True)
        with jail.locate(arguments.path, keep_link=True) as source:
            is_folder = stat.S_ISDIR(source.folder.stat(source.name).st_mode)
            if not is_folder and (data := checked_text(source)) is not None and session:
                session._require_read_and_unchanged(source, data, context)
        if os.path.lexists(destination):
            raise ToolError(
                f"{arguments.to!r} already exists. Give a new path, with the file's name."
            )

    def as_patch(arguments: MoveFileParameters) -> str:
        path, to = (
            jail.resolve(given, keep_link=True).relative_to(jail.root).as_posix()
            for given in (arguments.path, arguments.to)
        )
        return f"move {path} -> {to}\n"

    async def run(arguments: MoveFileParameters, context: ToolContext) -> str:
        return await run_in_thread(lambda: move(arguments.path, arguments.to, context))

    tool = PackTool(
        "move_file",
        "Move or rename a file or folder. Read the files first. Imports are not changed.",
        MoveFileParameters,
        run,
        as_patch=as_patch,
        timeout_ms=timeout_ms,
        sequential=True,
        examples=[_EXAMPLE],
    )
    tool._dry_run = dry_run
    return tool


def _paths_in(folder: CheckedPath) -> list[Path]:
    def fail(error: OSError) -> None:
        raise error

    paths: list[Path] = []
    for parent, folders, names in os.walk(folder.resolved, onerror=fail):
        paths += [Path(parent, name).relative_to(folder.resolved) for name in folders + names]
        if len(paths) > _MAX_ENTRIES:
            raise ToolError(f"{folder.given!r} has over {_MAX_ENTRIES:,} entries. Move its parts.")
    return sorted(paths)
