"""Running SQL off the event loop, and the limits on what is stored."""

import asyncio
import time
import weakref
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

from cyclops.core import ConfigurationError
from cyclops.memory._database.driver import Driver, Sql, StoreError
from cyclops.memory._database.pool import ConnectionPool
from cyclops.toolkit._addons import PerProcess

T = TypeVar("T")

MAX_NAME_BYTES = 1000  # Two names must fit in one row of a PostgreSQL index.
MAX_ENTRY_BYTES = 256 * 2**20


class Database:
    """A few connections on threads of their own, which every event loop shares."""

    def __init__(self, driver: Driver) -> None:
        self.driver = driver
        self._pool = ConnectionPool(driver)
        self._threads = PerProcess(lambda: ThreadPoolExecutor(driver.connections, "cyclops-store"))
        self._close_idle = weakref.finalize(self, self._pool.close_idle)

    async def run(self, work: Callable[[Sql], T]) -> T:
        return await asyncio.wrap_future(self.submit(work))

    def submit(self, work: Callable[[Sql], T]) -> Future[T]:
        if not self._close_idle.alive:
            raise StoreError(f"The store {self.driver.name} is closed.")
        return self._threads.get().submit(self._run, work, time.monotonic())

    def release_idle_connections(self) -> None:
        self._pool.release_idle()

    def close(self) -> None:
        if threads := self._threads.existing():
            threads.shutdown()
        self._close_idle()

    def _run(self, work: Callable[[Sql], T], queued_at: float) -> T:
        """This is a method so that queued work refers to `self`, which keeps the pool open."""
        return self._pool.run(work, queued_at)


def require_name(name: str, what: str = "A name") -> str:
    """Refuse a key, id or tag that one of the databases could not store."""
    if not isinstance(name, str) or not name:
        raise ConfigurationError(f"{what} must be text that is not empty, not {name!r}.")
    encoded = name[: MAX_NAME_BYTES + 1].encode(errors="replace")
    if len(encoded) > MAX_NAME_BYTES:
        raise ConfigurationError(f"{what} can have at most {MAX_NAME_BYTES} bytes.")
    if "\0" in name or encoded.decode() != name:
        raise ConfigurationError(f"{what} cannot hold NUL or a lone surrogate: {name!r}.")
    return name


def prefix_range(prefix: str) -> tuple[str, str]:
    """The first and the last name that start with `prefix`, for `BETWEEN`."""
    if prefix != "":
        require_name(prefix, "A prefix")
    return prefix, prefix + "\U0010ffff" * (MAX_NAME_BYTES // 4)


def require_storable(entry: str, what: str) -> str:
    if len(entry) > MAX_ENTRY_BYTES:
        raise ConfigurationError(f"{what} is over 256 MiB as JSON. Nothing was stored.")
    return entry
