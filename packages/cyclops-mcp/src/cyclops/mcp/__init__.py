"""The Model Context Protocol: use a server's tools, or serve your own."""

from cyclops.mcp._client.bridge import MCPBridge
from cyclops.mcp._client.client import MCPClient
from cyclops.mcp._client.group import tools_from_config
from cyclops.mcp._client.peer import MCPConnectionError
from cyclops.mcp._server.elicitation import elicit
from cyclops.mcp._server.server import MCPServer
from cyclops.mcp.tools import MCPClientTool, MCPTool, tools_from_server

__all__ = [
    "MCPBridge",
    "MCPClient",
    "MCPClientTool",
    "MCPConnectionError",
    "MCPServer",
    "MCPTool",
    "elicit",
    "tools_from_config",
    "tools_from_server",
]
