"""The event loop where all connections live.

A connection on its caller's loop would die with that loop, and stall whenever that loop waits for
a sync agent.
"""

import asyncio
import os
import threading
from collections.abc import Coroutine
from typing import Any, TypeVar

from cyclops.toolkit._loops import LoopThread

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
    """Await `work` on that loop, from any other. Cancelling this cancels that."""
    return await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(work, home_loop()))
