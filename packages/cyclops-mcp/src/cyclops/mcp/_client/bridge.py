"""MCP clients for sync code."""

import asyncio
from collections.abc import Mapping, Sequence
from typing import Any, Self

from cyclops.mcp._client.client import MCPClient
from cyclops.mcp._client.stdio_peer import PathText, StdioPeer
from cyclops.mcp._client.tool import MCPClientTool
from cyclops.toolkit._addons import run_sync


class MCPBridge:
    """Named connections with blocking methods. As a `with` block, it stops them all at the end."""

    def __init__(self) -> None:
        self._clients: dict[str, MCPClient] = {}

    @property
    def connected_names(self) -> list[str]:
        """The servers that are connected now."""
        return [name for name, client in list(self._clients.items()) if client.is_connected]

    def connect(
        self, name: str, command: Sequence[PathText], env: Mapping[str, str] | None = None
    ) -> MCPClient:
        """Start a server, in place of any of that name."""
        peer, client = StdioPeer(command, env, None), MCPClient()
        peer.name = name
        self.disconnect(name)
        self._clients[name] = client
        run_sync(client._connect(peer))
        return client

    def disconnect(self, name: str) -> None:
        """End the server of that name, if there is one."""
        if client := self._clients.pop(name, None):
            run_sync(client.disconnect())

    def list_tools(self, client: MCPClient) -> list[dict[str, Any]]:
        """`client.list_tools()`, blocking."""
        return run_sync(client.list_tools())

    def call_tool(
        self, client: MCPClient, tool_name: str, arguments: Mapping[str, Any] | None = None
    ) -> str:
        """`client.call_tool()`, blocking."""
        return run_sync(client.call_tool(tool_name, arguments))

    def stop(self) -> None:
        """End all servers."""
        clients, self._clients = self._clients, {}
        run_sync(disconnect_all(list(clients.values())))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()


def tools_from_server(
    bridge: MCPBridge,
    name: str,
    command: Sequence[PathText],
    env: Mapping[str, str] | None = None,
) -> tuple[MCPClient, list[MCPClientTool]]:
    """Start a server on `bridge`, from sync code, and return its client and its tools."""
    client = bridge.connect(name, command, env)
    try:
        return client, run_sync(client.tools())
    except BaseException:
        bridge.disconnect(name)
        raise


async def disconnect_all(clients: Sequence[MCPClient]) -> None:
    await asyncio.gather(*(client.disconnect() for client in clients))
