"""An MCP server's tools as `BaseTool`s."""

from cyclops.mcp._client.bridge import tools_from_server
from cyclops.mcp._client.tool import MCPClientTool

__all__ = ["MCPClientTool", "MCPTool", "tools_from_server"]

MCPTool = MCPClientTool
