"""Tools that search, read and edit the files of one folder, and run the caller's check on it."""

from cyclops.toolkit import BaseTool
from cyclops.tools.workspace._create_file import CreateFileParameters, create_file_tool
from cyclops.tools.workspace._delete_file import DeleteFileParameters, delete_file_tool
from cyclops.tools.workspace._diagnostics import DiagnosticsParameters, diagnostics_tool
from cyclops.tools.workspace._edit_file import EditFileParameters, edit_file_tool
from cyclops.tools.workspace._jail import Root, WorkspaceEscapeError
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


def workspace_tools(root: Root, *, sensitive_writes: bool = False) -> list[BaseTool]:
    """`search`, `read_file`, `edit_file` and `create_file` in `root`. An edit needs a fresh read.

    Set `sensitive_writes` unless `root` is a copy that can be thrown away.
    """
    session = create_workspace_session()
    return [
        search_tool(root),
        read_file_tool(root, session=session),
        edit_file_tool(root, session=session).with_options(sensitive=sensitive_writes),
        create_file_tool(root, session=session).with_options(sensitive=sensitive_writes),
    ]


def coding_tools(root: Root, *, sensitive_writes: bool = False) -> list[BaseTool]:
    """`list_files`, the four of `workspace_tools`, `move_file` and `delete_file`, in that order.

    Set `sensitive_writes` unless `root` is a copy that can be thrown away.
    """
    session = create_workspace_session()
    writers = (edit_file_tool, create_file_tool, move_file_tool, delete_file_tool)
    return [
        list_files_tool(root),
        search_tool(root, max_lines_per_file=12),  # A rename has to see every use.
        read_file_tool(root, session=session),
        *(make(root, session=session).with_options(sensitive=sensitive_writes) for make in writers),
    ]
