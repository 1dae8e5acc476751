"""Time limits that measure the server, and so stand still while a person is being asked."""

import asyncio
import contextlib
import time
from collections.abc import Iterator
from typing import Any, Self

_SHORTEST_WAIT_S = 0.01


class Clock:
    """A clock that can be paused. It is paused on the I/O loop, and may be read from any thread."""

    def __init__(self) -> None:
        self._stops = 0
        # The seconds for which it has been paused, and its reading if it is paused now.
        self._state: tuple[float, float | None] = 0, None

    def now(self) -> float:
        behind, stopped_at = self._state
        return time.monotonic() - behind if stopped_at is None else stopped_at

    @contextlib.contextmanager
    def stopped(self) -> Iterator[None]:
        self._state, self._stops = (0, self.now()), self._stops + 1
        try:
            yield
        finally:
            self._stops -= 1
            if not self._stops:
                self._state = time.monotonic() - self.now(), None


class TimeLimit:
    """Like `asyncio.timeout`, by a `Clock`. 0 sets no limit."""

    def __init__(self, clock: Clock, milliseconds: float) -> None:
        self._clock, self._seconds = clock, milliseconds / 1000
        self._timeout = asyncio.timeout(None)
        self._timer: asyncio.TimerHandle | None = None
        self._is_running = False

    def restart(self) -> None:
        self._due = self._clock.now() + self._seconds

    def expire(self) -> None:
        if self._is_running:
            self._is_running = False
            self._timeout.reschedule(0)

    async def __aenter__(self) -> Self:
        await self._timeout.__aenter__()
        self._is_running = True
        self.restart()
        if self._seconds:
            self._timer = asyncio.get_running_loop().call_later(self._seconds, self._check)
        return self

    async def __aexit__(self, *raised: Any) -> None:
        self._is_running = False
        if self._timer:
            self._timer.cancel()
        await self._timeout.__aexit__(*raised)

    def _check(self) -> None:
        if (left := self._due - self._clock.now()) <= 0:
            self.expire()
        else:
            wait = max(left, _SHORTEST_WAIT_S)
            self._timer = asyncio.get_running_loop().call_later(wait, self._check)
