"""The private names that the CLI may use. It pins this package's version."""

from cyclops.mcp._client.config import ConfiguredServer, files_named_in, servers_in
from cyclops.mcp._client.group import Group
from cyclops.mcp._client.sign_in import SavedLogin
from cyclops.mcp._client.tool_list import ToolList
from cyclops.mcp._server.stdio import private_stdout

__all__ = [
    "ConfiguredServer",
    "Group",
    "SavedLogin",
    "ToolList",
    "files_named_in",
    "private_stdout",
    "servers_in",
]
