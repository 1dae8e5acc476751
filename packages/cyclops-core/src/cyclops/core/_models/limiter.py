"""Holding the user's `limiter` around one attempt at a model call."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import AbstractAsyncContextManager
from typing import Any, TypeVar, TypeVarTuple

from cyclops.toolkit._addons import LoopThread, PerProcess, ThreadSafeEvent, is_on_loop_thread

T = TypeVar("T")
Args = TypeVarTuple("Args")
Limiter = AbstractAsyncContextManager[Any]

_shared_loop = PerProcess(LoopThread)


def limited(
    limiter: Limiter | None, attempt: Callable[[*Args], Awaitable[T]], *arguments: *Args
) -> Awaitable[T]:
    if limiter is None:
        return attempt(*arguments)
    hold = _hold_on_shared_loop if is_on_loop_thread() else _hold
    return hold(limiter, lambda: attempt(*arguments))


async def _hold(limiter: Limiter, attempt: Callable[[], Awaitable[T]]) -> T:
    async with limiter:
        return await attempt()
    raise RuntimeError("The limiter swallowed the error of a model call.")


async def _hold_on_shared_loop(limiter: Limiter, attempt: Callable[[], Awaitable[T]]) -> T:
    """Each thread's sync run has its own event loop, but a semaphore works on only one."""
    acquired = ThreadSafeEvent()

    async def hold_until_cancelled() -> None:
        try:
            async with limiter:
                acquired.set()
                await asyncio.Event().wait()
        except Exception as error:
            failures.append(error)
            acquired.set()

    failures: list[Exception] = []
    holder = asyncio.create_task(_shared_loop.get().run_async(hold_until_cancelled()))
    try:
        await acquired.wait()
        if failures:
            raise failures[0]
        return await attempt()
    finally:
        holder.cancel()
