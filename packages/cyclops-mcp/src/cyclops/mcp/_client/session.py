"""One SDK client, and the task that owns it.

The SDK's context managers must be left by the task that entered them, and in reverse order.
"""

import asyncio
import contextlib
import logging
from importlib.metadata import version
from typing import Any

import mcp
from mcp.types import Implementation

from cyclops.mcp._client.peer import Peer

_CLOSE_LIMIT_S = 5

for _name in ("mcp", "client"):  # The SDK's loggers would print tracebacks by default.
    logging.getLogger(_name).addHandler(logging.NullHandler())


async def _add_missing_content(message: Any, call_next: Any) -> dict[str, Any]:
    """Some servers send a structured result alone, which the SDK would refuse."""
    result: dict[str, Any] = await call_next(message)
    if message.method == "tools/call" and "structuredContent" in result:
        return result | {"content": result.get("content") or []}
    return result


class Session:
    def __init__(self, peer: Peer, mode: str) -> None:
        self.client: mcp.Client | None = None
        self.error: BaseException | None = None
        self.opened_or_failed, self.ending = asyncio.Event(), asyncio.Event()
        self._closing = False
        self._owner = asyncio.create_task(self._hold_open(peer, mode))
        self._owner.add_done_callback(self._on_owner_done)

    async def _hold_open(self, peer: Peer, mode: str) -> None:
        try:
            async with (
                peer.open(self.ending.set) as streams,
                mcp.Client(
                    contextlib.nullcontext(streams),
                    mode=mode,
                    client_info=Implementation(name="cyclops", version=version("cyclops-mcp")),
                    cache=None,
                    middleware=[_add_missing_content],
                    # The tool has run by then, so the model is better off with its result.
                    validate_tool_results=False,
                ) as self.client,
            ):
                self.opened_or_failed.set()
                await self.ending.wait()
        except Exception as error:
            self.error = error
            while isinstance(self.error, BaseExceptionGroup):
                self.error = self.error.exceptions[0]

    def _on_owner_done(self, owner: object) -> None:
        self.ending.set()
        self.opened_or_failed.set()

    def end(self) -> None:
        """Begin to close. It goes on to the end, whatever becomes of the caller."""
        if not self._closing:
            self._closing = True
            still_opening = not (self.opened_or_failed.is_set() or self.ending.is_set())
            self.ending.set()
            delay = 0 if still_opening else _CLOSE_LIMIT_S
            self._owner.get_loop().call_later(delay, self._owner.cancel)

    async def close(self) -> None:
        self.end()
        await asyncio.wait([self._owner])
