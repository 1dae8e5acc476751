"""Finding the run on whose behalf the calling code is running."""

from __future__ import annotations

from contextvars import ContextVar
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from cyclops.core._loop.run import Run

_innermost: ContextVar[InsideRun | None] = ContextVar("current_run", default=None)


class InsideRun:
    """A `with` block in which `current_run()` gives this run, also in the tasks that it starts.

    Pooled connections and timers keep a copy of the context that they were made in. So the block
    lets go of the run at its end, or they would keep the whole conversation in memory.
    """

    def __init__(self, run: Run) -> None:
        self.run: Run | None = run
        self.outer = _innermost_open()

    def __enter__(self) -> None:
        self._token = _innermost.set(self)

    def __exit__(self, *error: object) -> None:
        self.run = None
        _innermost.reset(self._token)


def current_run() -> Run | None:
    """The innermost run around the caller that has not ended."""
    inside = _innermost_open()
    return None if inside is None else inside.run


def _innermost_open() -> InsideRun | None:
    """Ended blocks are skipped, or runs that each start the next would form an endless chain."""
    inside = _innermost.get()
    while inside is not None and inside.run is None:
        inside = inside.outer
    return inside
