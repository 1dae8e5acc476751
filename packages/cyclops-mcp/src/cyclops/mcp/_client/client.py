"""The client of one MCP server."""

import json
import weakref
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Self, Unpack

from mcp import types
from pydantic_core import from_json, to_jsonable_python

from cyclops.mcp._client.connection import Connection, OnProgress
from cyclops.mcp._client.http_peer import HttpPeer
from cyclops.mcp._client.io_loop import io_thread, run_on_io_loop
from cyclops.mcp._client.peer import MCPConnectionError, Peer
from cyclops.mcp._client.stdio_peer import PathText, StdioPeer
from cyclops.mcp._client.tool import MCPClientTool
from cyclops.mcp._results import text_of
from cyclops.toolkit import ToolDefinitionError, ToolError
from cyclops.toolkit._cancellation import call_soon
from cyclops.toolkit._content import clean_text
from cyclops.toolkit._runtime.fork import process_key
from cyclops.toolkit.types import ToolOptions


class MCPClient:
    """A connection to one MCP server, usable from any task, event loop or thread.

    `timeout_ms` is how long a call may go without an answer or progress. 0 sets no limit.

        async with MCPClient() as client:
            await client.connect_stdio(["npx", "-y", "some-server"])
            agent = Agent(config, await client.tools())
    """

    def __init__(self, *, connect_timeout_ms: float = 60_000, timeout_ms: float = 120_000) -> None:
        for name, limit in (("connect_timeout_ms", connect_timeout_ms), ("timeout_ms", timeout_ms)):
            if not (isinstance(limit, int | float) and limit >= 0):
                raise ToolDefinitionError(f"{name} must be 0 or more, not {limit!r}.")
        self._limits = connect_timeout_ms, timeout_ms
        self._last_connection: Connection | None = None

    @property
    def is_connected(self) -> bool:
        """False before connecting, after `disconnect()`, and once a server's process has ended."""
        return self._connection is not None and self._connection.is_open

    async def connect_stdio(
        self,
        command: Sequence[PathText],
        env: Mapping[str, str] | None = None,
        *,
        cwd: PathText | None = None,
    ) -> None:
        """Start a server. It gets `env` laid over PATH, HOME and a few more, and no API keys."""
        await self._connect(StdioPeer(command, env, cwd))

    async def connect_http(self, url: str, headers: Mapping[str, str] | None = None) -> None:
        """Connect over streamable HTTP."""
        await self._connect(HttpPeer(url, headers))

    async def disconnect(self) -> None:
        """Close the connection and end the server's processes. Safe to repeat."""

        # Looked up on the I/O loop, so that a connect which was begun earlier is closed too.
        async def close() -> None:
            if self._connection:
                await self._connection.close()

        await run_on_io_loop(close())

    async def list_tools(self) -> list[dict[str, Any]]:
        """Each tool's `name`, `description` and `input_schema`."""
        return [
            {
                "name": tool.name,
                "description": tool.description or "",
                "input_schema": tool.input_schema,
            }
            for tool in await run_on_io_loop(self._require_connection().list_tools())
        ]

    async def call_tool(self, name: str, arguments: Mapping[str, Any] | None = None) -> str:
        """The result as text. Raises `ToolError` if the server flags it as an error."""
        return text_of(await self._call(name, arguments or {}))

    async def tools(
        self,
        *,
        prefix: str = "",
        include: Iterable[str] | None = None,
        **options: Unpack[ToolOptions],
    ) -> list[MCPClientTool]:
        """The server's tools, for an agent. `prefix="fs"` turns `read` into `fs_read`.

        `include` takes the server's own names. The options, such as `sensitive=False`, go to all.
        """
        listed = {tool["name"]: tool for tool in await self.list_tools()}
        names = [include] if isinstance(include, str) else include
        wanted = list(dict.fromkeys(listed if names is None else names))
        if missing := [name for name in wanted if name not in listed]:
            raise ToolDefinitionError(
                f"The MCP server {self._require_connection().peer.name!r} has no tool named "
                f"{', '.join(map(repr, missing))}. It has: {', '.join(listed) or 'none'}."
            )
        if prefix and not prefix.endswith(("_", "-", ".")):
            prefix += "_"
        return [
            MCPClientTool(None, self, **listed[name]).with_options(name=prefix + name, **options)
            for name in wanted
        ]

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.disconnect()

    @property
    def _connection(self) -> Connection | None:
        # A forked child must not use the connection that it inherited from its parent.
        return (
            self._last_connection
            if self._last_connection and self._last_connection.process == process_key()
            else None
        )

    async def _connect(self, peer: Peer) -> None:
        async def open_connection() -> None:
            if self._connection and not self._connection.is_closed:
                raise MCPConnectionError(
                    f"This client is already connected to {self._connection.peer.name!r}. "
                    "Disconnect it first, or use another MCPClient."
                )
            connection = self._last_connection = Connection(peer, *self._limits)
            weakref.finalize(self, call_soon, io_thread.get().loop, connection.end).atexit = False
            await connection.open()

        await run_on_io_loop(open_connection())

    def _require_connection(self) -> Connection:
        if self._connection is None:
            raise MCPConnectionError(
                "Not connected to an MCP server. Call connect_stdio() or connect_http() first."
            )
        return self._connection

    async def _call(
        self, name: str, arguments: Mapping[str, Any], on_progress: OnProgress | None = None
    ) -> types.CallToolResult:
        connection = self._require_connection()
        result = await run_on_io_loop(
            connection.call_tool(clean_text(name), _json_arguments(arguments), on_progress)
        )
        if result.is_error:
            reason = text_of(result) or f"{name} failed, and the server did not say why."
            raise ToolError(connection.peer.redacted(reason))
        return result


def _json_arguments(arguments: Mapping[str, Any]) -> dict[str, Any]:
    """What the SDK cannot encode, such as a lone surrogate, would end the whole connection."""
    try:
        text = json.dumps(
            dict(arguments), ensure_ascii=False, allow_nan=False, default=to_jsonable_python
        )
        plain: dict[str, Any] = from_json(clean_text(text))
    except (TypeError, ValueError, RecursionError) as error:
        raise ToolError(f"The arguments cannot be sent as a JSON object: {error}") from None
    return plain
