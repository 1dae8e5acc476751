"""An MCP server's tools as `BaseTool`s."""

from collections.abc import Mapping
from typing import Any, Protocol

from mcp import types

from cyclops.mcp._client.clock import Clock, TimeLimit
from cyclops.mcp._client.connection import Connection
from cyclops.mcp._results import text_of, value_of
from cyclops.toolkit import BaseTool, ToolContext, ToolDefinitionError, ToolError
from cyclops.toolkit._addons import OUTCOME_UNKNOWN, SchemaParameters


class Client(Protocol):
    """What a tool needs of `MCPClient`, which makes these tools and so cannot be imported here."""

    @property
    def _connection(self) -> Connection | None: ...

    async def _call(
        self, name: str, arguments: Mapping[str, Any], context: ToolContext | None = None
    ) -> types.CallToolResult: ...


class _ForProgram(ToolContext):
    """The context of a call whose result a program reads, not a model."""


class MCPClientTool(BaseTool):
    """One tool of a connected server. `MCPClient.tools()` makes these; `bridge` may be `None`."""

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
        text: str = await self.invoke(arguments, _ForProgram())
        return text

    async def _call(self, parsed: Any, context: ToolContext) -> Any:
        result = await self._client._call(self._remote_name, parsed, context)
        if context._is_for_script and result.structured_content is not None:
            # A script expects the value that the tool's output schema describes.
            return result.structured_content
        return text_of(result) if isinstance(context, _ForProgram) else value_of(result)

    async def _call_within(self, timeout_ms: float, parsed: Any, context: ToolContext) -> Any:
        connection = self._client._connection
        try:
            async with TimeLimit(connection.peer.clock if connection else Clock(), timeout_ms):
                return await self._call(parsed, context)
        except TimeoutError:
            raise ToolError(
                f"{self.name} timed out after {timeout_ms:.10g} ms. {OUTCOME_UNKNOWN}"
            ) from None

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
