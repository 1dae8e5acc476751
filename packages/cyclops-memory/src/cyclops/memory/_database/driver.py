"""One connection, and the `Driver` that hides how SQLite and PostgreSQL differ."""

import contextlib
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, Literal, Protocol

from cyclops.core import StoreError as StoreError
from cyclops.toolkit._addons import process_key

LOCK_WAIT_S = 60


class Outage(StoreError):
    """The server cannot be reached, or the disk is full. Either may pass."""


class Driver(Protocol):
    name: str  # It appears in error messages, so it has no password.
    engine: Literal["sqlite", "postgresql"]
    connections: int
    timeout: float  # How many seconds a server may be silent before a statement fails.
    is_in_memory: bool  # Closing the connection would lose the data.
    locks_per_process: bool  # Even a new connection shares its locks with inherited ones.
    errors: tuple[type[Exception], ...]
    dialect: dict[str, str]  # This database's SQL for each {placeholder} in a statement.

    def connect(self) -> Any: ...
    def is_usable(self, connection: Any) -> bool: ...
    def is_out_of_space(self, error: Exception) -> bool: ...
    def configure_database(self, connection: Any) -> None:
        """Set up a database, once it is known to be a Cyclops store or empty."""


class Sql:
    """One connection. Outside `transaction`, each statement commits by itself."""

    def __init__(self, driver: Driver) -> None:
        self.connection = driver.connect()
        self.engine = driver.engine
        self.process = process_key()
        self._dialect = driver.dialect

    def __call__(self, statement: str, *values: Any) -> Any:
        return self.connection.execute(self._in_dialect(statement), values)

    def for_each(self, statement: str, rows: Iterable[Sequence[Any]]) -> None:
        self.connection.cursor().executemany(self._in_dialect(statement), rows)

    def rows(self, statement: str, *values: Any) -> list[Any]:
        cursor = self(statement, *values)
        return list(cursor.fetchall()) if cursor.description else []

    def rows_with_settings(self, settings: str, query: str, *values: Any) -> list[Any]:
        """PostgreSQL only: SET LOCAL statements and a query, in one round trip.

        The server runs them as one transaction, but takes no parameters for several statements.
        """
        from psycopg import ClientCursor

        cursor = ClientCursor(self.connection)
        cursor.execute(self._in_dialect(f"{settings}; {query}"), values)
        while cursor.nextset():
            pass
        return list(cursor.fetchall())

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

    def _in_dialect(self, statement: str) -> str:
        return statement.format_map(self._dialect).replace("?", self._dialect["parameter"])
