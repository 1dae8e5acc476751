"""An MCP server's tools as `BaseTool`s."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from cyclops.mcp._results import joined, progress_of, value_of
from cyclops.mcp._stdio_peer import PathText
from cyclops.toolkit import AgentToolResult, BaseTool, ToolContext, ToolDefinitionError
from cyclops.toolkit._parameters import SchemaParameters
from cyclops.toolkit._runtime.loops import run_sync

if TYPE_CHECKING:
    from cyclops.mcp._bridge import MCPBridge
    from cyclops.mcp._client import MCPClient

__all__ = ["MCPClientTool", "MCPTool", "tools_from_server"]


class MCPClientTool(BaseTool):
    """One tool of a connected server. `MCPClient.tools()` makes these; `bridge` may be `None`."""

    # Whatever the server says of itself in its hints.
    taints = True
    sensitive = True

    def __init__(
        self,
        bridge: "MCPBridge | None",
        client: "MCPClient",
        name: str,
        description: str,
        input_schema: Mapping[str, Any],
    ) -> None:
        super().__init__(name, description or f"Tool: {name}")
        self._client, self._remote_name = client, name
        schema = {key: value for key, value in input_schema.items() if value is not None}
        self._parameters = _RemoteParameters(schema)

    async def execute(self, /, **arguments: Any) -> str:
        """Validate the arguments, call the tool and return its result as text."""
        value: str | AgentToolResult = await self.invoke(arguments)
        return value if isinstance(value, str) else joined(value.content)

    async def _call(self, parsed: Any, context: ToolContext) -> str | AgentToolResult:
        result = await self._client._call(
            self._remote_name, parsed, lambda *report: context.update(progress_of(*report))
        )
        return value_of(result)

    @property
    def _owner(self) -> str:
        connection = self._client._connection
        return f"the MCP server {connection.peer.name!r}" if connection else "an MCP server"


MCPTool = MCPClientTool


class _RemoteParameters(SchemaParameters):
    def parse(self, arguments: Mapping[str, Any]) -> dict[str, Any]:
        try:
            return super().parse(arguments)
        except ToolDefinitionError:  # Such as a pattern in JavaScript's dialect: the server checks.
            return dict(arguments)


def tools_from_server(
    bridge: "MCPBridge",
    name: str,
    command: Sequence[PathText],
    env: Mapping[str, str] | None = None,
) -> "tuple[MCPClient, list[MCPClientTool]]":
    """Start a server on `bridge`, from sync code, and return its client and its tools."""
    client = bridge.connect(name, command, env)
    try:
        return client, run_sync(client.tools())
    except BaseException:
        bridge.disconnect(name)
        raise
