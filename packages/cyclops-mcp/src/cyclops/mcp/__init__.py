"""The Model Context Protocol: use a server's tools, or serve your own."""

from cyclops.mcp._client.bridge import MCPBridge, tools_from_server
from cyclops.mcp._client.client import MCPClient
from cyclops.mcp._client.group import tools_from_config
from cyclops.mcp._client.peer import MCPConnectionError
from cyclops.mcp._client.tool import MCPClientTool
from cyclops.mcp._server.elicitation import elicit
from cyclops.mcp._server.server import MCPServer

MCPTool = MCPClientTool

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
