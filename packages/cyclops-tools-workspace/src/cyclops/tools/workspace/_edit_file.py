"""The edit_file tool."""

from pydantic import Field

from cyclops.toolkit import BaseTool, ToolContext, ToolError, ToolExample
from cyclops.toolkit._pack import PackParameters, PackTool, require_positive
from cyclops.toolkit._runtime.threads import run_in_thread
from cyclops.tools.workspace import _files as files
from cyclops.tools.workspace._jail import Jail, PathText, Root
from cyclops.tools.workspace._nearest import nearest
from cyclops.tools.workspace._session import WorkspaceSession
from cyclops.tools.workspace._splice import NoMatch, splice

_EXAMPLE = ToolExample(
    prompt="You have read settings.py. Change its port from 80 to 8080.",
    arguments={"path": "settings.py", "find": "PORT = 80\n", "replace": "PORT = 8080\n"},
    result="edited 'settings.py'",
    answer="The port is now 8080.",
)


class EditFileParameters(PackParameters):
    """The arguments of `edit_file`."""

    path: PathText = Field(description="Relative to the workspace root")
    find: str = Field(description="Exact text that occurs once. Empty only for an empty file")
    replace: str


def edit_file_tool(
    root: Root,
    *,
    session: WorkspaceSession | None = None,
    max_file_bytes: int = 5 * files.MIB,
    timeout_ms: float = 5_000,
) -> BaseTool:
    """`edit_file`: replace text that occurs exactly once. Every other byte stays as it is."""
    require_positive(max_file_bytes=max_file_bytes)
    jail = Jail(root)

    def edit(arguments: EditFileParameters, context: ToolContext) -> str:
        find = files.encoded("find", arguments.find, max_file_bytes)
        replace = files.encoded("replace", arguments.replace, max_file_bytes)
        with jail.locate(arguments.path) as place, files.lock_for(place):
            data, status = files.read_text_file(place, max_file_bytes)
            if session:
                session._require_read_and_unchanged(place, data, context)
            if not (find + replace).isascii():
                _require_utf8(data)
            try:
                edited = splice(data, find, replace)
            except NoMatch:
                raise _no_match_error(data, arguments, context) from None
            if len(edited) > max_file_bytes:
                raise ToolError(f"The file would be over the limit of {max_file_bytes:,} bytes.")
            files.replace(place, edited, status, context.cancellation)
            if session:
                session._record_digest(place, edited, context)
        return f"edited '{arguments.path}'"

    async def run(arguments: EditFileParameters, context: ToolContext) -> str:
        return await run_in_thread(lambda: edit(arguments, context))

    return PackTool(
        "edit_file",
        "Replace text that occurs exactly once in a file. Read the file first.",
        EditFileParameters,
        run,
        timeout_ms=timeout_ms,
        sequential=True,  # A later edit of a batch may build on an earlier one.
        examples=[_EXAMPLE],
    )


def _require_utf8(data: bytes) -> None:
    try:
        data.decode()
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise ToolError(
            f"The file is not UTF-8 (see line {line}). To keep its encoding whole, "
            "use only ASCII in `find` and `replace`."
        ) from None


def _no_match_error(data: bytes, arguments: EditFileParameters, context: ToolContext) -> ToolError:
    message = f"`find` is not in {arguments.path!r}. Nothing was changed."
    near = nearest(data.decode("utf-8-sig", "replace"), arguments.find)
    if near is None:
        return ToolError(f"{message} Read the file again, and copy the text exactly.")
    context.mark_tainted()  # This refusal quotes the file.
    return ToolError(
        f"{message} Copy it exactly, with its spaces and tabs. "
        f"The nearest text starts on line {near[0]}:\n{near[1]}"
    )
