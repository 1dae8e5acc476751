"""Letting a run's tools finish before a shutdown, while no others start."""

import asyncio
from contextvars import ContextVar
from typing import Any

from cyclops.toolkit import CancellationToken

# This is set inside a running tool, so that its inner calls and sub-agents may still start.
_entered: ContextVar["Drain | None"] = ContextVar("entered_drain", default=None)


class Drain:
    """The running calls of a run and its sub-agents that could not be resumed if cut off."""

    def __init__(self) -> None:
        self._tasks: set[asyncio.Task[Any]] = set()
        self._is_closed = False

    async def enter(self, token: CancellationToken) -> None:
        """Count the current task as a running call. After `close`, wait for the abort."""
        if _entered.get() is self:
            return
        if self._is_closed:
            await token.wait()
        elif task := asyncio.current_task():
            _entered.set(self)
            self._tasks.add(task)
            task.add_done_callback(self._tasks.discard)

    async def close(self) -> None:
        """Let no call start, and wait until those under way have recorded their results."""
        self._is_closed = True
        if self._tasks:
            await asyncio.wait(self._tasks)
