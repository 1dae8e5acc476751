"""Tools that search, read and edit the files of one folder, and run the caller's check on it."""

from cyclops.toolkit import BaseTool
from cyclops.tools.workspace._create_file import CreateFileParameters, create_file_tool
from cyclops.tools.workspace._diagnostics import DiagnosticsParameters, diagnostics_tool
from cyclops.tools.workspace._edit_file import EditFileParameters, edit_file_tool
from cyclops.tools.workspace._jail import Root, WorkspaceEscapeError
from cyclops.tools.workspace._list_files import ListFilesParameters, list_files_tool
from cyclops.tools.workspace._read_file import ReadFileParameters, read_file_tool
from cyclops.tools.workspace._search import SearchParameters, search_tool
from cyclops.tools.workspace._session import WorkspaceSession, create_workspace_session

__all__ = [
    "CreateFileParameters",
    "DiagnosticsParameters",
    "EditFileParameters",
    "ListFilesParameters",
    "ReadFileParameters",
    "SearchParameters",
    "WorkspaceEscapeError",
    "WorkspaceSession",
    "create_file_tool",
    "create_workspace_session",
    "diagnostics_tool",
    "edit_file_tool",
    "list_files_tool",
    "read_file_tool",
    "search_tool",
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
