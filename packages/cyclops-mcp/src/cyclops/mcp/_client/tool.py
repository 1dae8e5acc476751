"""An MCP server's tools as `BaseTool`s."""

from collections.abc import Mapping
from typing import Any, Protocol

from mcp import types

from cyclops.mcp._client.connection import Connection, OnProgress
from cyclops.mcp._results import blocks_as_text, progress_of, value_of
from cyclops.toolkit import AgentToolResult, BaseTool, ToolContext, ToolDefinitionError
from cyclops.toolkit._parameters import SchemaParameters


class Client(Protocol):
    """What a tool needs of `MCPClient`, which makes these tools and so cannot be imported here."""

    @property
    def _connection(self) -> Connection | None: ...

    async def _call(
        self, name: str, arguments: Mapping[str, Any], on_progress: OnProgress | None = None
    ) -> types.CallToolResult: ...


class MCPClientTool(BaseTool):
    """One tool of a connected server. `MCPClient.tools()` makes these; `bridge` may be `None`."""

    # A server's hints about its own tools are not trusted, so these hold for all of them.
    taints = True
    sensitive = True

    def __init__(
        self,
        bridge: object,
        client: Client,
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
        return value if isinstance(value, str) else blocks_as_text(value.content)

    async def _call(self, parsed: Any, context: ToolContext) -> str | AgentToolResult:
        result = await self._client._call(
            self._remote_name, parsed, lambda *report: context.update(progress_of(*report))
        )
        return value_of(result)

    @property
    def _owner(self) -> str:
        connection = self._client._connection
        return f"the MCP server {connection.peer.name!r}" if connection else "an MCP server"


class _RemoteParameters(SchemaParameters):
    def parse(self, arguments: Mapping[str, Any]) -> dict[str, Any]:
        try:
            return super().parse(arguments)
        except ToolDefinitionError:
            # The schema cannot be used here, as with a JavaScript-only pattern. The server checks.
            return dict(arguments)
