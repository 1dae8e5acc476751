"""The event loop where all connections live.

A connection on its caller's loop would die with that loop, and stall whenever that loop waits for
a sync agent.
"""

import asyncio
import os
import threading
from collections.abc import Callable, Coroutine
from typing import Any, TypeVar

from cyclops.toolkit._cancellation import call_soon
from cyclops.toolkit._runtime.loops import LoopThread

T = TypeVar("T")

_homes: dict[int, LoopThread] = {}  # By process id: a forked child lacks its parent's threads.
_starting = threading.Lock()


def home_loop() -> asyncio.AbstractEventLoop:
    pid = os.getpid()
    if pid not in _homes:
        with _starting:
            _homes[pid] = _homes.get(pid) or LoopThread()
    return _homes[pid].loop


async def at_home(work: Coroutine[Any, Any, T]) -> T:
    """Await `work` on that loop, from any other. Cancelling this cancels that.

    `run_coroutine_threadsafe` takes twice as long, a tenth of a whole call over stdio.
    """
    here, home = asyncio.get_running_loop(), home_loop()
    outcome: asyncio.Future[T] = here.create_future()
    tasks: list[asyncio.Task[None]] = []

    def settle(setter: Callable[[Any], None], value: object) -> None:
        call_soon(here, lambda: None if outcome.done() else setter(value))

    async def relay() -> None:
        try:
            settle(outcome.set_result, await work)
        except (Exception, asyncio.CancelledError) as error:
            settle(outcome.set_exception, error)

    home.call_soon_threadsafe(lambda: tasks.append(home.create_task(relay())))
    try:
        return await outcome
    except asyncio.CancelledError:
        # One turn later, so that a task which has not begun still reaches `work`.
        call_soon(home, lambda: home.call_soon(tasks[0].cancel))
        raise
