"""Running SQL off the event loop. SQLite and PostgreSQL differ only in a `Driver`."""

import asyncio
import contextlib
import weakref
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, Protocol, TypeVar

from cyclops.core import ConfigurationError
from cyclops.toolkit import CyclopsError
from cyclops.toolkit._runtime.fork import PerProcess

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
    dialect: dict[str, str]  # The SQL that differs, by the {name} that stands for it.

    def connect(self) -> Any: ...
    def is_usable(self, connection: Any) -> bool: ...
    def configure_database(self, connection: Any) -> None:
        """Set up a database that is known to be ours, or empty."""


class Sql:
    """One connection. Outside `transaction`, each statement commits by itself."""

    def __init__(self, driver: Driver) -> None:
        self.connection, self._dialect = driver.connect(), driver.dialect

    def __call__(self, statement: str, *values: Any) -> Any:
        text = statement.format_map(self._dialect).replace("?", self._dialect["parameter"])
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
            with contextlib.suppress(Exception):  # A failed rollback must not hide the cause.
                self.connection.rollback()
            raise


class _ConnectionPool:
    def __init__(self, driver: Driver) -> None:
        self._driver = driver
        self.threads = ThreadPoolExecutor(driver.connections, "cyclops-store")
        self.idle: list[Sql] = []

    def acquire(self) -> Sql:
        with contextlib.suppress(IndexError):
            while not self._driver.is_usable((sql := self.idle.pop()).connection):
                sql.connection.close()
            return sql
        return Sql(self._driver)


class Database:
    """A few connections on threads of their own, which every event loop shares."""

    def __init__(self, driver: Driver) -> None:
        self.driver = driver
        self._pool = PerProcess(lambda: _ConnectionPool(driver))
        self._close_idle = weakref.finalize(self, _close_idle_connections, self._pool)

    async def run(self, work: Callable[[Sql], T]) -> T:
        return await asyncio.wrap_future(self.submit(work))

    def submit(self, work: Callable[[Sql], T]) -> Future[T]:
        if not self._close_idle.alive:
            raise StoreError(f"The store {self.driver.name} is closed.")
        pool = self._pool.get()
        return pool.threads.submit(self._run_with_connection, pool, work)

    def close(self) -> None:
        if pool := self._pool.existing():
            pool.threads.shutdown()
        self._close_idle()

    def _run_with_connection(self, pool: _ConnectionPool, work: Callable[[Sql], T]) -> T:
        try:
            sql = pool.acquire()
            try:
                return work(sql)
            finally:
                pool.idle.append(sql)
        except self.driver.errors as error:
            cause = " ".join(str(error).split())
            raise StoreError(f"Cannot use the store {self.driver.name}: {cause}") from None


def _close_idle_connections(pools: PerProcess[_ConnectionPool]) -> None:
    pool = pools.existing()
    while pool and pool.idle:
        pool.idle.pop().connection.close()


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
