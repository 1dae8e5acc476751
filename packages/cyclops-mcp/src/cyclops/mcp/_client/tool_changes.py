"""Following a server's notices that its tools have changed. All of it runs on the I/O loop."""

import asyncio
import contextlib
import weakref
from typing import Any, Protocol

from cyclops.mcp._client.connection import Connection
from cyclops.mcp._client.listing import list_all
from cyclops.toolkit import CyclopsError
from cyclops.toolkit._addons import log

_PAUSE_BETWEEN_LISTS_S = 0.05
_LONGEST_WAIT_S = 5
_LONGEST_RETRY_S = 60


class Follower(Protocol):
    def update(self, listed: dict[str, dict[str, Any]]) -> None: ...


async def listed_tools(connection: Connection, *, whole: bool = False) -> dict[str, dict[str, Any]]:
    return {
        tool.name: {
            "name": tool.name,
            "description": tool.description or "",
            "input_schema": tool.input_schema,
            "output_schema": tool.output_schema,
            "is_read_only": bool(tool.annotations and tool.annotations.read_only_hint),
            "needs_task": bool(tool.execution and tool.execution.task_support == "required"),
        }
        for tool in await list_all(connection, "tools", whole=whole)
    }


class ToolChanges:
    def __init__(self, connection: Connection) -> None:
        self._connection, self._followers = connection, weakref.WeakSet[Follower]()
        self._is_stale = self._is_listening = False
        self._refreshing: asyncio.Task[None] | None = None
        self._notices = 0
        connection.on_tools_changed = self._note_change

    async def list_and_follow(self) -> dict[str, dict[str, Any]]:
        """List the tools, and follow their changes from now on."""
        client = self._connection.sdk_client
        offer = client and client.server_capabilities.tools
        # In the current revision, a server sends its notices only to a client that asks for them.
        if offer and offer.list_changed and self._connection.is_modern and not self._is_listening:
            self._is_listening, listening = True, asyncio.Event()
            self._connection.start_task(self._listen(listening))
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(listening.wait(), _LONGEST_WAIT_S)
        self._notices = 0
        return await listed_tools(self._connection)

    def add(self, follower: Follower) -> None:
        self._followers.add(follower)
        if self._notices:  # A notice came while the list was being fetched.
            self._note_change()

    async def settled(self) -> None:
        """Wait until the lists are refreshed, after a call that may have changed the tools."""
        if self._refreshing and not self._refreshing.done():
            await asyncio.wait([self._refreshing], timeout=_LONGEST_WAIT_S)

    def _note_change(self) -> None:
        self._is_stale, self._notices = True, self._notices + 1
        if self._followers and (self._refreshing is None or self._refreshing.done()):
            self._refreshing = self._connection.start_task(self._refresh())

    async def _refresh(self) -> None:
        pause = _PAUSE_BETWEEN_LISTS_S
        while self._is_stale:
            self._is_stale = False
            try:
                listed = await listed_tools(self._connection, whole=True)
            except CyclopsError as error:
                if self._connection.is_open:
                    log.warning("The earlier list of tools is kept. %s", error)
                return
            for follower in list(self._followers):
                follower.update(listed)
            if self._is_stale:  # A server may send a notice with every list.
                await asyncio.sleep(pause := min(pause * 2, _LONGEST_RETRY_S))

    async def _listen(self, listening: asyncio.Event) -> None:
        pause = 0.5
        while client := self._connection.sdk_client:
            with contextlib.suppress(Exception):  # Whatever ended the stream, it is opened again.
                async with client.listen(tools_list_changed=True) as changes:
                    if listening.is_set():  # Notices that were sent during the gap are lost.
                        self._note_change()
                    listening.set()
                    async for _ in changes:
                        self._note_change()
            listening.set()
            await asyncio.sleep(pause := min(pause * 2, _LONGEST_RETRY_S))
