"""A child process that is stopped however its block ends."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine
from typing import Any, TypeVar

P = TypeVar("P", bound=asyncio.SubprocessProtocol)


@contextlib.asynccontextmanager
async def child_process(
    start: Coroutine[Any, Any, tuple[asyncio.SubprocessTransport, P]],
    stop: Callable[[asyncio.SubprocessTransport, P], Awaitable[None]],
) -> AsyncIterator[tuple[asyncio.SubprocessTransport, P]]:
    starting = asyncio.create_task(start)
    try:
        # Cancelled midway, asyncio would kill only the leader, and then wait for its children.
        started = await asyncio.shield(starting)
    except asyncio.CancelledError:
        with contextlib.suppress(OSError):
            await stop(*await starting)
        raise
    try:
        yield started
    finally:
        await stop(*started)
