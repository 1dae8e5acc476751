"""Opening a database, and what it holds."""

import re
from typing import Any, Self

from cyclops.core import ConfigurationError
from cyclops.core._addons import SessionLog, export_session
from cyclops.core.memory import Memory
from cyclops.memory._database import Database
from cyclops.memory._driver import Driver, StoreError
from cyclops.memory._graph import MemoryStore
from cyclops.memory._schema import open_database
from cyclops.memory._sessions import Session, SessionInfo, list_sessions
from cyclops.memory._sqlite import SqliteDriver
from cyclops.memory._values import StoredMemory


class Store:
    """A database, from `open_store`. Share one among all of a process's agents and threads."""

    def __init__(self, database: Database) -> None:
        self._database, self._graph = database, MemoryStore(database)

    def graph(self) -> MemoryStore:
        """The knowledge graph."""
        return self._graph

    def memory(self, namespace: str = "default") -> Memory:
        """A key-value memory, for `Agent(memory=...)`. Namespaces share nothing."""
        return StoredMemory(self._database, namespace)

    def session(self, id: str) -> SessionLog:
        """The conversation with this id, new or saved, for `Agent(session=...)`."""
        return Session(self._database, id)

    async def list_sessions(self) -> list[SessionInfo]:
        """The saved conversations, the latest first."""
        return await self._database.run(list_sessions)

    async def export_session(self, id: str) -> dict[str, Any]:
        """A conversation as JSON data. Its `messages` can be assigned to `agent.messages`."""
        if not (entries := await Session(self._database, id).read()):
            raise StoreError(f"{self._database.driver.name} has no session {id!r}.")
        return {"id": id, **export_session(entries)}

    async def delete_session(self, id: str) -> bool:
        """Delete a conversation, and say whether it was there. A run on it stops."""
        return await Session(self._database, id).delete()

    def close(self) -> None:
        """Finish the work under way and close the connections. Exit does this too."""
        self._database.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def open_store(url: str, *, timeout: float = 30) -> Store:
    """Open or create `sqlite:///FILE` or `postgresql://...`. Call it at start-up: it connects.

    A statement fails when PostgreSQL has sent nothing for `timeout` seconds.
    """
    if not isinstance(timeout, int | float) or not timeout > 0:
        raise ConfigurationError(f"timeout is a number of seconds above 0, not {timeout!r}.")
    return Store(open_database(_driver(url, timeout)))


def _driver(url: str, timeout: float) -> Driver:
    scheme, _, rest = str(url).strip().partition("://")
    if scheme == "sqlite" and rest.startswith("/") and rest != "/":
        if re.search(r"\?\w+=", rest):  # It would name a new, empty file.
            raise ConfigurationError("A SQLite URL takes no ?options. End it with the file's name.")
        return SqliteDriver(rest[1:])
    if scheme not in ("postgresql", "postgres"):
        raise ConfigurationError(
            "A store's URL is sqlite:///relative.db, sqlite:////absolute.db, sqlite:///:memory: "
            "or postgresql://USER:PASSWORD@HOST/DATABASE."
        )
    try:
        from cyclops.memory._postgres import PostgresDriver
    except ImportError as error:
        raise ConfigurationError(
            f"PostgreSQL needs the extra cyclops-memory[postgres]: {error}."
        ) from None
    return PostgresDriver(f"{scheme}://{rest}", timeout)
