"""A run's text as an async generator."""

import asyncio
import contextlib
from collections import deque
from collections.abc import AsyncGenerator, Callable, Coroutine
from typing import Any

from cyclops.core._events import AgentEvent
from cyclops.core._messages import AssistantMessage, has_failed
from cyclops.core._run import Listener
from cyclops.toolkit import CancellationToken, RunAborted
from cyclops.toolkit._cancellation import Interruptible


async def stream_text(
    start: Callable[[Listener], Coroutine[Any, Any, object]], token: CancellationToken
) -> AsyncGenerator[str, None]:
    """The run goes past a reply only once its text has been read, so no tool runs unseen."""
    pieces: deque[str] = deque()
    news, caught_up = asyncio.Event(), asyncio.Event()
    had_deltas = False

    async def wait_for_reader() -> None:
        with contextlib.suppress(RunAborted), Interruptible(token):
            await caught_up.wait()

    def push(text: str) -> None:
        if not pieces:
            caught_up.clear()
            news.set()
        pieces.append(text)

    def listen(event: AgentEvent, _: CancellationToken) -> Any:
        nonlocal had_deltas
        if event.type == "message_update":
            if event.assistant_message_event.type == "text_delta":
                had_deltas = True
                push(event.assistant_message_event.delta)
        elif event.type == "message_end" and isinstance(event.message, AssistantMessage):
            if not had_deltas and event.message.text and not has_failed(event.message):
                push(event.message.text)  # A `stream_fn` need not send deltas.
            had_deltas = False
            return wait_for_reader()
        return None

    task = asyncio.create_task(start(listen))
    task.add_done_callback(lambda _: news.set())
    try:
        while pieces or not task.done():
            while pieces:
                yield pieces.popleft()
            if not task.done():
                news.clear()
                caught_up.set()
                await news.wait()
        task.result()
    finally:
        if not task.done():
            token.cancel()
            await asyncio.wait([task])
        if not task.cancelled():
            task.exception()  # Read, so that asyncio does not log the abort of a closed stream.
