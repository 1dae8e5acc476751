"""The Model Context Protocol: use a server's tools, or serve your own."""

from cyclops.mcp._bridge import MCPBridge
from cyclops.mcp._client import MCPClient
from cyclops.mcp._group import tools_from_config
from cyclops.mcp._peer import MCPConnectionError
from cyclops.mcp._server import MCPServer
from cyclops.mcp.tools import MCPClientTool, MCPTool, tools_from_server

__all__ = [
    "MCPBridge",
    "MCPClient",
    "MCPClientTool",
    "MCPConnectionError",
    "MCPServer",
    "MCPTool",
    "tools_from_config",
    "tools_from_server",
]
