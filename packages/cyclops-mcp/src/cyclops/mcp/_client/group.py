"""All the servers of a configuration, started and ended together."""

import asyncio
from collections.abc import Mapping
from typing import Any

from cyclops.mcp._client.bridge import disconnect_all
from cyclops.mcp._client.client import MCPClient
from cyclops.mcp._client.config import ConfiguredServer, servers_in
from cyclops.mcp._client.io_loop import run_on_io_loop
from cyclops.mcp._client.questions import OnElicitation
from cyclops.mcp._client.stdio_peer import PathText
from cyclops.mcp._client.tool_list import ToolList
from cyclops.toolkit import CyclopsError, ToolOptions
from cyclops.toolkit._addons import log, run_sync


def tools_from_config(
    config: PathText | Mapping[str, Any],
    *,
    skip_failed: bool = False,
    resources: bool = False,
    on_elicitation: OnElicitation | None = None,
    can_pause: bool = False,
) -> "Group":
    """The tools of every server in an `{"mcpServers": ...}` file or dict, named `SERVER_TOOL`.

    `skip_failed` leaves out a server that cannot start, with a warning. `resources` adds tools
    for the resources of each server that has some. The other two options are `MCPClient`'s.

    The servers run for the length of a `with` or `async with` block:

        with tools_from_config("mcp.json") as tools:
            Agent(config, tools).run("...")
    """
    servers = servers_in(config, _warn_of if skip_failed else None)
    return Group(
        servers, skip_failed, resources, on_elicitation=on_elicitation, can_pause=can_pause
    )


class Group:
    def __init__(
        self, servers: list[ConfiguredServer], skip_failed: bool, resources: bool, **settings: Any
    ) -> None:
        self._servers, self._skip_failed, self._resources = servers, skip_failed, resources
        limits = {"connect_timeout_ms", "timeout_ms"}
        self._clients = [
            MCPClient(**server.entry.model_dump(include=limits, exclude_none=True), **settings)
            for server in servers
        ]

    async def __aenter__(self) -> ToolList[MCPClient]:
        tools = ToolList[MCPClient]()
        starts = [
            asyncio.create_task(self._start(client, server, tools))
            for client, server in zip(self._clients, self._servers, strict=True)
        ]
        try:
            await asyncio.gather(*starts)
            await run_on_io_loop(self._put_in_order(tools))
        except BaseException:
            for start in starts:
                start.cancel()
            await asyncio.gather(*starts, return_exceptions=True)
            await disconnect_all(self._clients)
            raise
        return tools

    async def __aexit__(self, *_: object) -> None:
        await disconnect_all(self._clients)

    def __enter__(self) -> ToolList[MCPClient]:
        return run_sync(self.__aenter__())

    def __exit__(self, *_: object) -> None:
        run_sync(self.__aexit__())

    async def _start(
        self, client: MCPClient, server: ConfiguredServer, tools: ToolList[MCPClient]
    ) -> None:
        entry = server.entry
        try:
            await client._connect(server.peer)
            resources = entry.resources
            if resources is None:
                resources = self._resources and entry.include is None and await _has_any(client)
            options = ToolOptions(taints=entry.taints, requires_approval=entry.requires_approval)
            if entry.sensitive is not None:
                options["sensitive"] = entry.sensitive
            prefix = server.peer.name if entry.prefix is None else entry.prefix
            await client._add_tools(tools, prefix, entry.include, resources, options)
        except CyclopsError as error:
            if not self._skip_failed:
                raise
            _warn_of(server.peer.name, error)
            await client.disconnect()

    async def _put_in_order(self, tools: ToolList[MCPClient]) -> None:
        """Sort the tools into the file's order, so that the prompt can be cached."""
        places = {id(client): place for place, client in enumerate(self._clients)}
        tools.sort(key=lambda tool: places[id(tool._client)])
        tools.clients = dict(sorted(tools.clients.items(), key=lambda pair: places[id(pair[1])]))


async def _has_any(client: MCPClient) -> bool:
    """Whether the server has any resources. Many declare the capability and have none."""
    try:
        return bool(await client.list_resources() or await client.list_resource_templates())
    except CyclopsError as error:
        log.warning("Resources are left out. %s", error)
        return False


def _warn_of(name: str, error: CyclopsError) -> None:
    log.warning("Continuing without the MCP server %r. %s", name, error)
