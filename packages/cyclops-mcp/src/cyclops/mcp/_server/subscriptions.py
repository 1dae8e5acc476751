"""Telling clients that a resource, or a list of tools, prompts or resources, has changed."""

import asyncio
import string
from collections.abc import Awaitable, Callable, Iterable
from typing import Any, Literal
from urllib.parse import quote

from mcp import types
from mcp.server.session import ServerSession
from mcp.server.subscriptions import (
    InMemorySubscriptionBus,
    ListenHandler,
    PromptsListChanged,
    ResourcesListChanged,
    ResourceUpdated,
    ServerEvent,
    ToolsListChanged,
)

from cyclops.mcp._server.elicitation import Request, is_modern
from cyclops.mcp._server.library import Library, canonical

Handler = Callable[[Request, Any], Awaitable[Any]]
ListKind = Literal["tools", "prompts", "resources"]

_MAX_SUBSCRIPTIONS = 10_000
_SEND_LIMIT_S = 5
_ANY_LIST = ""  # This stands in for a URI, for a client that follows the lists.
_LIST_CHANGES: dict[ListKind, tuple[ServerEvent, Callable[[ServerSession], Awaitable[None]]]] = {
    "tools": (ToolsListChanged(), ServerSession.send_tool_list_changed),
    "prompts": (PromptsListChanged(), ServerSession.send_prompt_list_changed),
    "resources": (ResourcesListChanged(), ServerSession.send_resource_list_changed),
}


class Subscriptions:
    """Sends change notices, on the current revision's listening request or to older sessions."""

    def __init__(self, library: Library) -> None:
        self._library, self._bus = library, InMemorySubscriptionBus()
        self._sessions: dict[tuple[int, str], ServerSession] = {}
        self.listen, self.loop = ListenHandler(self._bus), asyncio.get_running_loop()

    async def subscribe(
        self, request: Request, params: types.SubscribeRequestParams
    ) -> types.EmptyResult:
        self._library.find_resource(params.uri)
        self._keep(request, params.uri)
        return types.EmptyResult()

    async def unsubscribe(
        self, request: Request, params: types.UnsubscribeRequestParams
    ) -> types.EmptyResult:
        self._sessions.pop(_key(request, params.uri), None)
        return types.EmptyResult()

    def remembering_client(self, handler: Handler) -> Handler:
        """Wrap a list handler, so that an older client that calls it is told of changes."""

        async def remember(request: Request, params: Any) -> Any:
            if not is_modern(request):
                self._keep(request, _ANY_LIST)
            return await handler(request, params)

        return remember

    async def publish(self, uri: str) -> None:
        for spelling in {uri, quote(uri, safe=string.punctuation)}:
            await self._bus.publish(ResourceUpdated(spelling))
        await self._send(
            session.send_resource_updated(subscribed)
            for (_, subscribed), session in self._sessions.items()
            if canonical(subscribed) == canonical(uri)
        )

    async def publish_list_change(self, kind: ListKind) -> None:
        event, send = _LIST_CHANGES[kind]
        await self._bus.publish(event)
        await self._send(
            send(session) for (_, key), session in self._sessions.items() if key == _ANY_LIST
        )

    def _keep(self, request: Request, uri: str) -> None:
        if len(self._sessions) >= _MAX_SUBSCRIPTIONS:  # The SDK does not say when a session ends.
            del self._sessions[next(iter(self._sessions))]
        self._sessions[_key(request, uri)] = request.session

    async def _send(self, notices: Iterable[Awaitable[None]]) -> None:
        # A client may have left, or may not read.
        sending = [asyncio.wait_for(notice, _SEND_LIMIT_S) for notice in notices]
        await asyncio.gather(*sending, return_exceptions=True)


def _key(request: Request, uri: str) -> tuple[int, str]:
    # Each request has a session object of its own. They share their handshake's parameters.
    return id(request.session.client_params), uri
