"""A run's text or events as an async generator."""

import asyncio
import contextlib
import weakref
from collections import deque
from collections.abc import AsyncGenerator, Awaitable, Callable, Coroutine
from typing import Any, Generic, TypeVar

from cyclops.core._data.events import AgentEvent
from cyclops.core._data.messages import AssistantMessage
from cyclops.toolkit import CancellationToken, RunAborted
from cyclops.toolkit._addons import Interruptible

T = TypeVar("T")


class Stream(Generic[T]):
    """Closing or dropping the generator cancels `token`, which aborts the run."""

    def __init__(self) -> None:
        self.token = CancellationToken()
        self._items: deque[T] = deque()
        self._wakeup, self._all_read = asyncio.Event(), asyncio.Event()

    def read(self, run: Callable[[], Coroutine[Any, Any, object]]) -> AsyncGenerator[T, None]:
        items = self._read(run)
        # After `break`, asyncio closes a generator only later. The run has to stop now.
        weakref.finalize(items, self.token.cancel).atexit = False
        return items

    def push(self, item: T) -> None:
        if not self._items:
            self._all_read.clear()
            self._wakeup.set()
        self._items.append(item)

    async def _read(
        self, run: Callable[[], Coroutine[Any, Any, object]]
    ) -> AsyncGenerator[T, None]:
        items, task = self._items, asyncio.create_task(run())
        task.add_done_callback(lambda _: self._wakeup.set())
        try:
            while items or not task.done():
                while items:
                    yield items.popleft()
                if not task.done():
                    self._wakeup.clear()
                    self._all_read.set()
                    await self._wakeup.wait()
            task.result()
        finally:
            if not task.done():
                self.token.cancel()
                await asyncio.wait([task])
            if not task.cancelled():
                # Reading it stops asyncio from logging the abort of a closed stream.
                task.exception()

    async def _wait_for_reader(self) -> None:
        with contextlib.suppress(RunAborted), Interruptible(self.token):
            await self._all_read.wait()


class TextStream(Stream[str]):
    """The run waits until a reply's text has been read, so no tool runs ahead of the reader."""

    def on_event(self, event: AgentEvent) -> Awaitable[None] | None:
        if event.type == "message_update":
            if event.assistant_message_event.type == "text_delta":
                self.push(event.assistant_message_event.delta)
        elif event.type == "message_end" and isinstance(event.message, AssistantMessage):
            return self._wait_for_reader()
        return None


class EventStream(Stream[AgentEvent]):
    """The run waits for the reader before each step, so nothing more happens once it closes."""

    def on_event(self, event: AgentEvent) -> Awaitable[None] | None:
        self.push(event)
        is_step = event.type not in ("message_start", "message_update", "tool_execution_update")
        return self._wait_for_reader() if is_step and event.type != "agent_end" else None


class OutputStream(Stream[Any]):
    def __init__(self, response_model: Any) -> None:
        from cyclops.core._agent.partial_output import PartialOutput

        super().__init__()
        self._partial = PartialOutput(response_model)

    def on_event(self, event: AgentEvent) -> Awaitable[None] | None:
        for value in self._partial.read(event):
            self.push(value)
        is_reply = event.type == "message_end" and isinstance(event.message, AssistantMessage)
        return self._wait_for_reader() if is_reply else None
