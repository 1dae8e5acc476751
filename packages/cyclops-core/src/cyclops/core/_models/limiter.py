"""Entering the user's `limiter` from whichever event loop a run is on."""

import asyncio
import contextlib
from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager
from typing import Any

from cyclops.toolkit._addons import LoopThread, PerProcess, ThreadSafeEvent, is_on_loop_thread

Limiter = AbstractAsyncContextManager[Any]

_shared_loop = PerProcess(LoopThread)


def on_any_loop(limiter: Limiter) -> Limiter:
    """Wrap the limiter for sync runs, since each has a loop and a semaphore works on only one."""
    return _on_shared_loop(limiter) if is_on_loop_thread() else limiter


@contextlib.asynccontextmanager
async def _on_shared_loop(limiter: Limiter) -> AsyncIterator[None]:
    acquired, failures = ThreadSafeEvent(), list[Exception]()

    async def stay_inside() -> None:
        try:
            async with limiter:
                acquired.set()
                await asyncio.Event().wait()
        except Exception as error:
            failures.append(error)
            acquired.set()

    inside = asyncio.create_task(_shared_loop.get().run_async(stay_inside()))
    try:
        await acquired.wait()
        if failures:
            raise failures[0]
        yield
    finally:
        inside.cancel()
