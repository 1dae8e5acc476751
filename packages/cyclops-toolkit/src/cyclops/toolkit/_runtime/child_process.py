"""A child process that is stopped however its block ends, with the processes that it started."""

import asyncio
import contextlib
import os
import signal
import subprocess
import sys
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine
from typing import Any, Literal, TypeVar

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


def signal_group(
    process: asyncio.SubprocessTransport, name: Literal["SIGTERM", "SIGKILL"] | None
) -> bool:
    """Signal the group that `process` leads, and say whether any of it was still running.

    `None` sends nothing. Windows has no such signals, so there both names kill the process tree.
    """
    if sys.platform == "win32":
        running = process.get_returncode() is None
        if running and name:
            command = ["taskkill", "/F", "/T", "/PID", str(process.get_pid())]
            subprocess.run(command, capture_output=True, check=False)
        return running
    try:
        os.killpg(process.get_pid(), signal.Signals[name] if name else 0)
    except (ProcessLookupError, PermissionError):
        return False
    return True


async def wait_at_most(event: asyncio.Event, seconds: float | None) -> None:
    """Return when the event is set or the time is up, whichever comes first."""
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            await event.wait()
