"""A server's messages on their way from the transport to the SDK.

The SDK's middleware could do this too, but it adds about a tenth to the cost of every call.
"""

from collections.abc import Callable
from typing import Any, Self

from mcp import types

from cyclops.mcp._client.peer import Peer
from cyclops.mcp._client.repairs import repair

# The SDK starts a task for each notice, which a chatty server would make costly.
_USED = frozenset(
    f"notifications/{name}"
    for name in ("progress", "cancelled", "subscriptions/acknowledged", "tools/list_changed")
)


class Incoming:
    def __init__(
        self,
        stream: Any,
        peer: Peer,
        on_server_message: Callable[[str], object],
        on_end: Callable[[], object],
    ) -> None:
        self._stream, self._peer = stream, peer
        self._on_server_message, self._on_end = on_server_message, on_end

    @property
    def last_context(self) -> Any:
        return getattr(self._stream, "last_context", None)

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Any:
        async for item in self._stream:
            message = getattr(item, "message", None)
            if isinstance(message, types.JSONRPCResponse):
                message.result = self._peer.without_tokens(message.result)
                repair(message.result, self._peer.name)
            elif isinstance(message, types.JSONRPCNotification | types.JSONRPCRequest):
                self._on_server_message(message.method)
            if not isinstance(message, types.JSONRPCNotification) or message.method in _USED:
                return item
        self._on_end()
        raise StopAsyncIteration

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._stream.aclose()
