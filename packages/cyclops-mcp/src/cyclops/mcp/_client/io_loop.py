"""The I/O loop: the one event loop on which all client connections run.

A connection on its caller's loop would end with that loop, and stall whenever that loop waits for
a sync agent.
"""

from collections.abc import Awaitable
from typing import TypeVar

from cyclops.toolkit._addons import LoopThread, PerProcess

T = TypeVar("T")

io_thread = PerProcess(LoopThread)


async def run_on_io_loop(work: Awaitable[T]) -> T:
    return await io_thread.get().run_async(work)
