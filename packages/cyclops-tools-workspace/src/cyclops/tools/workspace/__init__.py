"""Tools that search, read and edit the files of one folder, and run the caller's check on it."""

from collections.abc import Collection

from cyclops.toolkit import BaseTool
from cyclops.toolkit._workspace.jail import Root, WorkspaceEscapeError
from cyclops.tools.workspace._create_file import CreateFileParameters, create_file_tool
from cyclops.tools.workspace._delete_file import DeleteFileParameters, delete_file_tool
from cyclops.tools.workspace._diagnostics import DiagnosticsParameters, diagnostics_tool
from cyclops.tools.workspace._edit_file import EditFileParameters, edit_file_tool
from cyclops.tools.workspace._list_files import ListFilesParameters, list_files_tool
from cyclops.tools.workspace._move_file import MoveFileParameters, move_file_tool
from cyclops.tools.workspace._read_file import ReadFileParameters, read_file_tool
from cyclops.tools.workspace._search import SearchParameters, search_tool
from cyclops.tools.workspace._session import WorkspaceSession, create_workspace_session
from cyclops.tools.workspace._skills_tool import SkillsParameters, skills_tool

__all__ = [
    "CreateFileParameters",
    "DeleteFileParameters",
    "DiagnosticsParameters",
    "EditFileParameters",
    "ListFilesParameters",
    "MoveFileParameters",
    "ReadFileParameters",
    "SearchParameters",
    "SkillsParameters",
    "WorkspaceEscapeError",
    "WorkspaceSession",
    "coding_tools",
    "create_file_tool",
    "create_workspace_session",
    "delete_file_tool",
    "diagnostics_tool",
    "edit_file_tool",
    "list_files_tool",
    "move_file_tool",
    "read_file_tool",
    "search_tool",
    "skills_tool",
    "workspace_tools",
]


def workspace_tools(
    root: Root, *, sensitive_writes: bool = False, allow_files: Collection[str] = ()
) -> list[BaseTool]:
    """`search`, `read_file`, `edit_file` and `create_file` in `root`. An edit needs a fresh read.

    Set `sensitive_writes` unless `root` is a copy that can be thrown away. Ignored dotfiles and
    private keys are refused, unless they match a glob in `allow_files`.
    """
    session = create_workspace_session()
    edit = edit_file_tool(root, session=session, allow_files=allow_files)
    return [
        search_tool(root, allow_files=allow_files),
        read_file_tool(root, session=session, allow_files=allow_files),
        edit.with_options(sensitive=sensitive_writes),
        create_file_tool(root, session=session).with_options(sensitive=sensitive_writes),
    ]


def coding_tools(
    root: Root,
    *,
    disposable: bool = False,
    sensitive_writes: bool | None = None,
    allow_files: Collection[str] = (),
) -> list[BaseTool]:
    """`list_files`, the four of `workspace_tools`, `move_file` and `delete_file`, in that order.

    Writes are sensitive, unless `root` is `disposable`: a copy that can be thrown away.
    `sensitive_writes` overrules that. Ignored dotfiles and private keys are refused, unless they
    match a glob in `allow_files`.
    """
    session = create_workspace_session()
    is_sensitive = not disposable if sensitive_writes is None else sensitive_writes
    writers = [
        edit_file_tool(root, session=session, allow_files=allow_files),
        create_file_tool(root, session=session),
        move_file_tool(root, session=session, allow_files=allow_files),
        delete_file_tool(root, session=session, allow_files=allow_files),
    ]
    return [
        list_files_tool(root),
        # More lines are shown here, because a rename has to see every use.
        search_tool(root, allow_files=allow_files, max_lines_per_file=12),
        read_file_tool(root, session=session, allow_files=allow_files),
        *(writer.with_options(sensitive=is_sensitive) for writer in writers),
    ]
