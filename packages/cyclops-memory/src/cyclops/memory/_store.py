"""Opening a database, and reaching its sessions, key-value memory, graph and documents."""

import re
import time
from datetime import timedelta
from functools import partial
from typing import Any, Self

from cyclops.core import ConfigurationError, SessionConflict
from cyclops.core._addons import SessionLog, export_session, forked_entry
from cyclops.core.memory import Memory
from cyclops.memory._database.database import Database
from cyclops.memory._database.driver import Driver, StoreError
from cyclops.memory._database.sqlite import SqliteDriver
from cyclops.memory._documents.documents import Documents
from cyclops.memory._documents.search import PassageSearch
from cyclops.memory._graph.memory_store import MemoryStore
from cyclops.memory._key_value import StoredMemory
from cyclops.memory._schema import open_database
from cyclops.memory._search.embedders import Embed
from cyclops.memory._sessions.leases import Worker
from cyclops.memory._sessions.listing import (
    SessionInfo,
    delete_session,
    export_runs,
    list_sessions,
    session_ids,
)
from cyclops.memory._sessions.session import Session
from cyclops.toolkit import run_in_thread
from cyclops.toolkit._addons import PerProcess


class Store:
    """A database, from `open_store`. Share one among all of a process's agents and threads."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._graph = MemoryStore(database)
        self._passage_search = PassageSearch(self._graph._pgvector)
        self._worker = PerProcess(lambda: Worker(database))

    def graph(self, *, language: str | None = None) -> MemoryStore:
        """The knowledge graph. With a `language`, such as `"de"`, its words are stemmed in that.

        The graph keeps each language that it was given. Without any, it stems English.
        """
        return self._graph._in_language(language)

    def documents(
        self, name: str = "default", *, language: str | None = None, embed: Embed | None = None
    ) -> Documents:
        """The collection of documents with this name, new or saved. Collections share nothing.

        `language` is as in `graph`. With `embed`, passages are found by their meaning as well.
        """
        return Documents(self._database, self._passage_search, name, language, embed)

    def memory(self, namespace: str = "default") -> Memory:
        """A key-value memory, for `Agent(memory=...)`. Namespaces share nothing."""
        return StoredMemory(self._database, namespace)

    def session(self, id: str, *, exclusive: bool = True) -> SessionLog:
        """The conversation with this id, new or saved, for `Agent(session=...)`.

        While a run is under way, any other writer gets `SessionBusy`. With `exclusive=False`, the
        newer writer wins instead, and the run stops with `SessionConflict`.
        """
        return Session(self._database, id, self._worker, exclusive)

    async def list_sessions(
        self, *, prefix: str = "", limit: int | None = None
    ) -> list[SessionInfo]:
        """The saved conversations whose ids start with `prefix`, the latest first."""
        return await self._database.run(lambda sql: list_sessions(sql, prefix, limit))

    async def fork_session(self, id: str, new_id: str, at: int | None = None) -> None:
        """Copy the first `at` messages, or all, in whole rounds, to a new conversation."""
        fork, entries = self.session(new_id), await self._entries_of(id)
        entry = await run_in_thread(lambda: forked_entry(entries, at))
        try:
            await fork.append(0, entry, "")
        except SessionConflict:
            raise SessionConflict(
                f"Session {new_id!r} exists already, and was left as it is. Fork to a new id."
            ) from None

    async def export_session(self, id: str) -> dict[str, Any]:
        """All that is stored of a conversation, as JSON data.

        Its `messages` can be assigned to `agent.messages`. Its `entries` are the whole log.
        One that a runner has served also has `runs` and `approvals`.
        """
        session = Session(self._database, id, self._worker)
        runs = await self._database.run(lambda sql: export_runs(sql, id))
        entries = await session.read() if runs else await self._entries_of(id)
        return {"id": id, **export_session(entries), **runs}

    async def delete_session(self, id: str) -> bool:
        """Delete a conversation, and say whether it was there. A run on it stops."""
        return await Session(self._database, id, self._worker).delete()

    async def delete_sessions(
        self, *, prefix: str = "", idle_for: float | timedelta | None = None
    ) -> int:
        """Delete the conversations whose ids start with `prefix`, and say how many there were.

        With `idle_for`, in seconds, those that have changed since then are kept, and so are those
        with a run that is queued, running or paused in a runner.
        """
        seconds = idle_for.total_seconds() if isinstance(idle_for, timedelta) else idle_for
        if seconds is None and not prefix:
            raise ConfigurationError("Give prefix or idle_for, or every session would be deleted.")
        if seconds is not None and not (type(seconds) in (int, float) and 0 <= seconds < 1e10):
            raise ConfigurationError(f"idle_for is a number of seconds from 0, not {idle_for!r}.")
        since, deleted = None if seconds is None else time.time() - seconds, 0
        for id in await self._database.run(lambda sql: session_ids(sql, prefix)):
            if await self._database.run(partial(delete_session, id=id, idle_since=since)):
                self._worker.get().leases.pop(id, None)
                deleted += 1
        return deleted

    def close(self) -> None:
        """Finish the work under way and close the connections. Exit does this too."""
        self._database.close()

    async def _entries_of(self, id: str) -> list[str]:
        if not (entries := await Session(self._database, id, self._worker).read()):
            raise StoreError(f"{self._database.driver.name} has no session {id!r}.")
        return entries

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def open_store(url: str, *, timeout: float = 30) -> Store:
    """Open or create `sqlite:///FILE` or `postgresql://...`. Call it at start-up: it connects.

    A statement fails when PostgreSQL has sent nothing for `timeout` seconds. A run under way tries
    a save again for three times as long.
    """
    if not isinstance(timeout, int | float) or not timeout > 0:
        raise ConfigurationError(f"timeout is a number of seconds above 0, not {timeout!r}.")
    return Store(open_database(_driver(url, timeout)))


def _driver(url: str, timeout: float) -> Driver:
    scheme, _, rest = str(url).strip().partition("://")
    if scheme == "sqlite" and rest.startswith("/") and rest != "/":
        if re.search(r"\?\w+=", rest):  # SQLite would read options as a part of the file's name.
            raise ConfigurationError("A SQLite URL takes no ?options. End it with the file's name.")
        return SqliteDriver(rest[1:])
    if scheme not in ("postgresql", "postgres"):
        raise ConfigurationError(
            "A store's URL is sqlite:///relative.db, sqlite:////absolute.db, sqlite:///:memory: "
            "or postgresql://USER:PASSWORD@HOST/DATABASE."
        )
    try:
        from cyclops.memory._database.postgres import PostgresDriver
    except ImportError as error:
        raise ConfigurationError(
            f"PostgreSQL needs the extra cyclops-memory[postgres]: {error}."
        ) from None
    return PostgresDriver(f"{scheme}://{rest}", timeout)
