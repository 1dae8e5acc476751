"""All the servers of a configuration, started and ended together."""

import asyncio
from collections.abc import Mapping
from typing import Any

from cyclops.mcp._client.bridge import disconnect_all
from cyclops.mcp._client.client import MCPClient
from cyclops.mcp._client.config import ConfiguredServer, servers_in
from cyclops.mcp._client.stdio_peer import PathText
from cyclops.mcp._client.tool import MCPClientTool
from cyclops.toolkit._runtime.loops import run_sync


def tools_from_config(config: PathText | Mapping[str, Any]) -> "_Group":
    """The tools of every server in an `{"mcpServers": ...}` file or dict, named `SERVER_TOOL`.

    The servers run for the length of a `with` or `async with` block:

        with tools_from_config("mcp.json") as tools:
            Agent(config, tools).run("...")
    """
    return _Group(servers_in(config))


class _Group:
    def __init__(self, servers: list[ConfiguredServer]) -> None:
        self._servers = servers
        self._clients = [
            MCPClient(
                **server.entry.model_dump(
                    include={"connect_timeout_ms", "timeout_ms"}, exclude_none=True
                )
            )
            for server in servers
        ]

    async def __aenter__(self) -> list[MCPClientTool]:
        starts = list(map(asyncio.create_task, map(_start, self._clients, self._servers)))
        try:
            return [tool for tools in await asyncio.gather(*starts) for tool in tools]
        except BaseException:
            for start in starts:
                start.cancel()
            await asyncio.gather(*starts, return_exceptions=True)
            await disconnect_all(self._clients)
            raise

    async def __aexit__(self, *_: object) -> None:
        await disconnect_all(self._clients)

    def __enter__(self) -> list[MCPClientTool]:
        return run_sync(self.__aenter__())

    def __exit__(self, *_: object) -> None:
        run_sync(self.__aexit__())


async def _start(client: MCPClient, server: ConfiguredServer) -> list[MCPClientTool]:
    entry = server.entry
    await client._connect(server.peer)
    return await client.tools(
        prefix=server.peer.name if entry.prefix is None else entry.prefix,
        include=entry.include,
        taints=entry.taints,
        sensitive=entry.sensitive,
        requires_approval=entry.requires_approval,
    )
