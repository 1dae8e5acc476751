"""One SDK client, and the task that owns it.

The SDK's context managers must be left by the task that entered them, and in reverse order.
"""

import asyncio
import contextlib
import logging
from collections.abc import Callable
from importlib.metadata import version
from typing import Any

import mcp
from mcp.types import ElicitResult, Implementation

from cyclops.mcp._client.incoming import Incoming
from cyclops.mcp._client.peer import Peer
from cyclops.mcp._client.questions import Questions

_CLOSE_LIMIT_S = 5

for _name in ("mcp", "client"):  # The SDK's loggers would print tracebacks by default.
    logging.getLogger(_name).addHandler(logging.NullHandler())


async def _refuse_question(context: object, params: object) -> ElicitResult:
    return ElicitResult(action="cancel")


class Session:
    def __init__(
        self,
        peer: Peer,
        mode: str,
        questions: Questions | None,
        can_pause: bool,
        on_server_message: Callable[[str], object],
    ) -> None:
        # The SDK offers elicitation to a server only if it has a callback.
        self._ask = questions.ask if questions else _refuse_question if can_pause else None
        self._on_server_message = on_server_message
        self.client: mcp.Client | None = None
        self.error: BaseException | None = None
        self.opened_or_failed, self.ending = asyncio.Event(), asyncio.Event()
        self._closing = False
        self._owner = asyncio.create_task(self._hold_open(peer, mode))
        self._owner.add_done_callback(self._on_owner_done)

    async def _hold_open(self, peer: Peer, mode: str) -> None:
        try:
            async with (
                peer.open(mode, self.ending.set) as (read, write),
                mcp.Client(
                    contextlib.nullcontext((self._watched(read, peer), write)),
                    mode="legacy" if mode == "sse" else mode,
                    client_info=Implementation(name="cyclops", version=version("cyclops-mcp")),
                    cache=None,
                    elicitation_callback=self._ask,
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

    def _watched(self, read: object, peer: Peer) -> Any:
        return Incoming(read, peer, self._on_server_message, self.ending.set)

    def _on_owner_done(self, owner: object) -> None:
        self.ending.set()
        self.opened_or_failed.set()

    def end(self) -> None:
        """Start closing. That continues even if the caller is cancelled."""
        if not self._closing:
            self._closing = True
            still_opening = not (self.opened_or_failed.is_set() or self.ending.is_set())
            self.ending.set()
            delay = 0 if still_opening else _CLOSE_LIMIT_S
            self._owner.get_loop().call_later(delay, self._owner.cancel)

    async def close(self) -> None:
        self.end()
        await asyncio.wait([self._owner])
