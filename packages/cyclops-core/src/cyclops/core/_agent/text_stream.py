"""A run's text as an async generator."""

import asyncio
import contextlib
from collections import deque
from collections.abc import AsyncGenerator, Awaitable, Callable, Coroutine
from typing import Any

from cyclops.core._data.events import AgentEvent
from cyclops.core._data.messages import AssistantMessage, has_failed
from cyclops.core._loop.feature import Feature
from cyclops.toolkit import CancellationToken, RunAborted
from cyclops.toolkit._cancellation import Interruptible


class TextStream(Feature):
    """The run goes past a reply only once its text has been read, so no tool runs unseen."""

    def __init__(self, token: CancellationToken) -> None:
        self._token, self._had_deltas = token, False
        self._pieces: deque[str] = deque()
        self._wakeup, self._all_read = asyncio.Event(), asyncio.Event()

    def on_event(self, event: AgentEvent) -> Awaitable[None] | None:
        if event.type == "message_update":
            if event.assistant_message_event.type == "text_delta":
                self._had_deltas = True
                self._push(event.assistant_message_event.delta)
        elif event.type == "message_end" and isinstance(event.message, AssistantMessage):
            if not self._had_deltas and event.message.text and not has_failed(event.message):
                self._push(event.message.text)  # A `stream_fn` need not send deltas.
            self._had_deltas = False
            return self._wait_for_reader()
        return None

    async def read(
        self, run: Callable[[], Coroutine[Any, Any, object]]
    ) -> AsyncGenerator[str, None]:
        pieces, task = self._pieces, asyncio.create_task(run())
        task.add_done_callback(lambda _: self._wakeup.set())
        try:
            while pieces or not task.done():
                while pieces:
                    yield pieces.popleft()
                if not task.done():
                    self._wakeup.clear()
                    self._all_read.set()
                    await self._wakeup.wait()
            task.result()
        finally:
            if not task.done():
                self._token.cancel()
                await asyncio.wait([task])
            if not task.cancelled():
                task.exception()  # Read, so that asyncio does not log the abort of a closed stream.

    def _push(self, text: str) -> None:
        if not self._pieces:
            self._all_read.clear()
            self._wakeup.set()
        self._pieces.append(text)

    async def _wait_for_reader(self) -> None:
        with contextlib.suppress(RunAborted), Interruptible(self._token):
            await self._all_read.wait()
