"""Tools as an MCP server."""

from collections.abc import Callable, Iterable
from typing import Any

from mcp.server import Server

from cyclops.mcp._server.handlers import Approver, Handlers
from cyclops.mcp._server.stdio import private_stdout, serve_stdio
from cyclops.toolkit import BaseTool, PluginManager, ToolRegistry


class MCPServer:
    """Serves its tools, and those of installed `cyclops.toolkits` plugins, to any MCP host.

    A call that `requires_approval` runs only if `approver(call)`, sync or async, returns `True`.
    """

    def __init__(
        self,
        name: str = "cyclops-mcp-server",
        version: str = "0.1.0",
        load_plugins: bool = True,
        *,
        approver: Approver | None = None,
    ) -> None:
        self.name, self.version = name, version
        self.tool_registry = ToolRegistry()
        self.plugin_manager = PluginManager(self.tool_registry)
        self._approver = approver
        if load_plugins:
            with private_stdout():
                self.plugin_manager.load_plugins()
                self.plugin_manager.register_tools()

    def add_tool(self, tool: BaseTool) -> None:
        """Serve a tool. It replaces one of the same name."""
        self.tool_registry.register(tool)

    def add_function_tool(self, name: str, description: str, func: Callable[..., Any]) -> None:
        """Serve a sync or async function. Its signature gives the schema."""
        self.tool_registry.register_function(name, description, func)

    async def run_stdio(self) -> None:
        """Serve on stdin and stdout until the client leaves. Prints go to stderr meanwhile."""
        await serve_stdio(self._protocol_server())

    async def run_http(
        self,
        host: str = "127.0.0.1",
        port: int = 8000,
        *,
        token: str | None = None,
        allowed_origins: Iterable[str] = (),
        on_ready: Callable[[str], object] | None = None,
    ) -> None:
        """Serve streamable HTTP at `/mcp` until cancelled. Beyond loopback, `token` is required.

        `on_ready` gets the URL once clients can connect. Port 0 picks a free one.
        """
        from cyclops.mcp._server.http import serve_http

        await serve_http(self._protocol_server(), host, port, token, allowed_origins, on_ready)

    def _protocol_server(self) -> Server[Any]:
        self.tool_registry.get_definitions()  # A bad signature fails here, not in a client's list.
        handlers = Handlers(self.tool_registry, self._approver)
        return Server(
            self.name,
            version=self.version,
            on_list_tools=handlers.list_tools,
            on_call_tool=handlers.call_tool,
        )
