"""Telling the clients that have subscribed to a resource that it has changed."""

import asyncio
import contextlib

from mcp import types
from mcp.server.session import ServerSession
from mcp.server.subscriptions import InMemorySubscriptionBus, ListenHandler, ResourceUpdated

from cyclops.mcp._server.elicitation import Request
from cyclops.mcp._server.library import Library

_MAX_SUBSCRIPTIONS = 10_000
_SEND_LIMIT_S = 5


class Subscriptions:
    """The current revision has one request that listens. Older ones subscribe for a session."""

    def __init__(self, library: Library) -> None:
        self._library, self._bus = library, InMemorySubscriptionBus()
        self._sessions: dict[tuple[int, str], ServerSession] = {}
        self.listen, self.loop = ListenHandler(self._bus), asyncio.get_running_loop()

    async def subscribe(
        self, request: Request, params: types.SubscribeRequestParams
    ) -> types.EmptyResult:
        self._library.find_resource(params.uri)
        if len(self._sessions) >= _MAX_SUBSCRIPTIONS:  # The SDK does not say when a session ends.
            del self._sessions[next(iter(self._sessions))]
        self._sessions[_key(request, params.uri)] = request.session
        return types.EmptyResult()

    async def unsubscribe(
        self, request: Request, params: types.UnsubscribeRequestParams
    ) -> types.EmptyResult:
        self._sessions.pop(_key(request, params.uri), None)
        return types.EmptyResult()

    async def publish(self, uri: str) -> None:
        async def send(session: ServerSession) -> None:
            with contextlib.suppress(Exception):  # A client that has left, or does not read.
                await asyncio.wait_for(session.send_resource_updated(uri), _SEND_LIMIT_S)

        await self._bus.publish(ResourceUpdated(uri))
        await asyncio.gather(*(send(s) for (_, each), s in self._sessions.items() if each == uri))


def _key(request: Request, uri: str) -> tuple[int, str]:
    # Each request has a session object of its own. They share their handshake's parameters.
    return id(request.session.client_params), uri
