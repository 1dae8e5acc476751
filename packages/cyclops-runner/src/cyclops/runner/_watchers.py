"""Waiting for a session to change: at once if this process changes it, and otherwise by polling."""

import asyncio
import contextlib
import threading
import time
from collections.abc import Callable, Iterator
from typing import TypeVar

from cyclops.memory._addons import Database, Outage, Sql
from cyclops.toolkit._addons import call_soon

T = TypeVar("T")

_FIRST_POLL_S, _SLOWEST_POLL_S = 0.02, 0.5
_OUTAGE_PATIENCE_S = 90


class Watch:
    def __init__(self, database: Database, wants_progress: bool) -> None:
        self.wants_progress, self._database = wants_progress, database
        self._loop, self._changed = asyncio.get_running_loop(), asyncio.Event()
        self._thread, self._delay = threading.get_ident(), _FIRST_POLL_S

    def wake(self) -> None:
        if self._changed.is_set():
            return
        # Each delta calls this, and the thread-safe way costs a write to a socket.
        if threading.get_ident() == self._thread:
            self._changed.set()
        else:
            call_soon(self._loop, self._changed.set)

    def poll_soon(self) -> None:
        self._delay = _FIRST_POLL_S

    async def wait(self, is_running_here: bool) -> bool:
        """False if only time has passed."""
        try:
            async with asyncio.timeout(_SLOWEST_POLL_S * 2 if is_running_here else self._delay):
                await self._changed.wait()
        except TimeoutError:
            self._delay = min(self._delay * 1.5, _SLOWEST_POLL_S)
            return False
        self._changed.clear()
        return True

    async def read(self, work: Callable[[Sql], T]) -> T:
        """It waits out an outage, as the run itself does."""
        deadline = time.monotonic() + _OUTAGE_PATIENCE_S
        while True:
            try:
                return await self._database.run(work)
            except Outage:
                if time.monotonic() > deadline:
                    raise
            await asyncio.sleep(_SLOWEST_POLL_S)


class Watchers:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._by_session: dict[str, set[Watch]] = {}

    @contextlib.contextmanager
    def watching(self, session_id: str, *, wants_progress: bool = False) -> Iterator[Watch]:
        watch, watches = Watch(self._database, wants_progress), self._by_session
        watches.setdefault(session_id, set()).add(watch)
        try:
            yield watch
        finally:
            watches[session_id].discard(watch)
            if not watches[session_id]:
                del watches[session_id]

    def wake(self, session_id: str, *, is_progress: bool = False) -> None:
        """Progress is a saved entry or a delta. Anything else is a change of a run's status."""
        for watch in list(self._by_session.get(session_id, ())):
            if watch.wants_progress or not is_progress:
                watch.wake()
