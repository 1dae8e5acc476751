"""Running SQL off the event loop. SQLite and PostgreSQL differ only in a `Driver`."""

import asyncio
import contextlib
import os
import weakref
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, Protocol, TypeVar

from cyclops.core import ConfigurationError
from cyclops.toolkit import CyclopsError

T = TypeVar("T")

LOCK_WAIT_S = 60
MAX_NAME_BYTES = 1000  # Two names must fit in one row of a PostgreSQL index.
MAX_ENTRY_BYTES = 256 * 2**20


class StoreError(CyclopsError):
    """The database cannot be opened, read or written."""


class Driver(Protocol):
    name: str  # For messages, so without a password.
    connections: int
    errors: tuple[type[Exception], ...]
    words: dict[str, str]  # The SQL that differs, by the {name} that stands for it.

    def connect(self) -> Any: ...
    def is_usable(self, connection: Any) -> bool: ...
    def adopt(self, connection: Any) -> None:
        """Set up a database that is known to be ours, or empty."""


class Sql:
    """One connection. Outside `transaction`, each statement commits by itself."""

    def __init__(self, driver: Driver) -> None:
        self.connection, self._words = driver.connect(), driver.words

    def __call__(self, statement: str, *values: Any) -> Any:
        text = statement.format_map(self._words).replace("?", self._words["parameter"])
        return self.connection.execute(text, values)

    def rows(self, statement: str, *values: Any) -> list[Any]:
        cursor = self(statement, *values)
        return list(cursor.fetchall()) if cursor.description else []

    @contextlib.contextmanager
    def transaction(self) -> Iterator[None]:
        try:
            self("{begin}")
            yield
            self.connection.commit()
        except BaseException:
            with contextlib.suppress(Exception):  # The first error is the one that explains.
                self.connection.rollback()
            raise


class Database:
    """A few connections on threads of their own, which every event loop shares."""

    def __init__(self, driver: Driver) -> None:
        self.driver = driver
        self._start()

    def _start(self) -> None:
        self._pid = os.getpid()
        self._threads = ThreadPoolExecutor(self.driver.connections, "cyclops-store")
        self._idle: list[Sql] = []
        self._close_idle = weakref.finalize(self, _close_all, self._idle, self._pid)

    async def run(self, work: Callable[[Sql], T]) -> T:
        return await asyncio.wrap_future(self.submit(work))

    def submit(self, work: Callable[[Sql], T]) -> Future[T]:
        if not self._close_idle.alive:
            raise StoreError(f"The store {self.driver.name} is closed.")
        if self._pid != os.getpid():  # A forked child must not use its parent's connections.
            self._start()
        return self._threads.submit(self._work, work)

    def close(self) -> None:
        self._threads.shutdown()
        self._close_idle()

    def _work(self, work: Callable[[Sql], T]) -> T:
        try:
            sql = self._take()
            try:
                return work(sql)
            finally:
                self._idle.append(sql)
        except self.driver.errors as error:
            cause = " ".join(str(error).split())
            raise StoreError(f"Cannot use the store {self.driver.name}: {cause}") from None

    def _take(self) -> Sql:
        with contextlib.suppress(IndexError):
            while not self.driver.is_usable((sql := self._idle.pop()).connection):
                sql.connection.close()
            return sql
        return Sql(self.driver)


def _close_all(idle: list[Sql], pid: int) -> None:
    while idle and pid == os.getpid():
        idle.pop().connection.close()


def require_name(name: str, what: str = "A name") -> str:
    """Refuse a key, id or tag that one of the databases could not hold."""
    if not isinstance(name, str) or not name:
        raise ConfigurationError(f"{what} must be text that is not empty, not {name!r}.")
    encoded = name[: MAX_NAME_BYTES + 1].encode(errors="replace")
    if len(encoded) > MAX_NAME_BYTES:
        raise ConfigurationError(f"{what} can have at most {MAX_NAME_BYTES} bytes.")
    if "\0" in name or encoded.decode() != name:
        raise ConfigurationError(f"{what} cannot hold NUL or a lone surrogate: {name!r}.")
    return name


def require_storable(entry: str, what: str) -> str:
    if len(entry) > MAX_ENTRY_BYTES:
        raise ConfigurationError(f"{what} is over 256 MiB as JSON. Nothing was stored.")
    return entry
