"""Saved conversations: one append-only log of entries for each."""

import hashlib
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from datetime import UTC, datetime

from cyclops.core import ConfigurationError, SessionBusy, SessionConflict
from cyclops.memory._database.database import (
    MAX_NAME_BYTES,
    Database,
    require_name,
    require_storable,
)
from cyclops.memory._database.driver import Sql
from cyclops.memory._sessions.leases import LEASED_BY_ANOTHER, Leases, delete_lease
from cyclops.toolkit._addons import PerProcess

# An append is one statement, so that a frozen process keeps no lock. Checking the previous entry's
# digest stops a writer whose session was deleted and has been started again.
_APPEND = f"""
    INSERT INTO cyclops_entries (session_id, position, saved_at, digest, entry)
    SELECT ?, ?, ?, ?, ? WHERE NOT {LEASED_BY_ANOTHER} AND (? OR EXISTS (
        SELECT 1 FROM cyclops_entries
        WHERE session_id = ? AND position = ? AND digest = ? {{lock_against_delete}}))
    ON CONFLICT DO NOTHING"""

_LAST_ID = "\U0010ffff" * (MAX_NAME_BYTES // 4)  # No id sorts after it.
_NO_LIMIT = 2**62


@dataclass(frozen=True)
class SessionInfo:
    """A saved conversation, as `Store.list_sessions` gives it."""

    id: str
    created_at: datetime
    updated_at: datetime


class Session:
    """One conversation's entries. Implements core's `SessionLog`."""

    def __init__(self, database: Database, id: str) -> None:
        self._database = database
        self.id = require_name(id, "A session id")
        self._holder = ""  # The name on its lease, while it has one.

    async def read(self) -> list[str]:
        query = "SELECT entry FROM cyclops_entries WHERE session_id = ? ORDER BY position"
        return [
            entry for (entry,) in await self._database.run(lambda sql: sql.rows(query, self.id))
        ]

    async def append(self, position: int, entry: str, after: str) -> None:
        require_storable(entry, "One step of the conversation")
        await self._database.run(lambda sql: self._insert(sql, position, entry, after))

    def _insert(self, sql: Sql, position: int, entry: str, after: str) -> None:
        lease = self.id, self._holder
        row = self.id, position, time.time_ns() // 1000, _digest(entry), entry
        before = position == 0, self.id, position - 1, _digest(after)
        if sql(_APPEND, *row, *lease, *before).rowcount:
            return
        if sql.rows(f"SELECT {LEASED_BY_ANOTHER}", *lease)[0][0]:
            raise self._busy_error()
        raise SessionConflict(
            f"Session {self.id!r} has been changed elsewhere since this agent read it."
        ).with_remedy("load", " Call load() to take up what was saved.")

    async def delete(self) -> bool:
        def work(sql: Sql) -> bool:
            statement = "DELETE FROM cyclops_entries WHERE session_id = ?"
            with sql.transaction():
                existed = bool(sql(statement, self.id).rowcount)
                # A row may have been appended while the first DELETE waited for a lock.
                sql(statement, self.id)
                delete_lease(sql, self.id)
                for table in "cyclops_threads", "cyclops_held_calls", "cyclops_signals":
                    sql(f"DELETE FROM {table} WHERE session_id = ?", self.id)
            return existed

        return await self._database.run(work)

    def _busy_error(self) -> SessionBusy:
        return SessionBusy(
            f"Another run holds session {self.id!r}. Nothing was saved. Try again when it has "
            "ended. If its process has died, that is within 15 seconds."
        )


class ExclusiveSession(Session):
    """A session on which each run takes a lease, from before it loads until it has ended."""

    def __init__(self, database: Database, id: str, leases: PerProcess[Leases]) -> None:
        super().__init__(database, id)
        self._leases = leases

    async def acquire(self) -> Callable[[], Awaitable[None]]:
        leases = self._leases.get()
        if (holder := await leases.take(self.id)) is None:
            raise self._busy_error()
        self._holder = holder
        return lambda: leases.release(self.id, holder)


def list_sessions(sql: Sql, prefix: str, limit: int | None) -> list[SessionInfo]:
    if prefix != "":
        require_name(prefix, "A prefix")
    if limit is not None and (type(limit) is not int or limit < 0):
        raise ConfigurationError(f"limit is a whole number from 0, or None, not {limit!r}.")
    rows = sql.rows(
        """SELECT session_id, saved_at, (
            SELECT saved_at FROM cyclops_entries WHERE session_id = opening.session_id
            ORDER BY position DESC LIMIT 1)
        FROM cyclops_entries opening WHERE position = 0 AND session_id BETWEEN ? AND ?
        ORDER BY 3 DESC, 1 LIMIT ?""",
        prefix,
        prefix + _LAST_ID,
        _NO_LIMIT if limit is None else min(limit, _NO_LIMIT),
    )
    return [
        SessionInfo(id, *(datetime.fromtimestamp(micros / 1e6, UTC) for micros in times))
        for id, *times in rows
    ]


def _digest(entry: str) -> int:
    return int.from_bytes(hashlib.sha256(entry.encode()).digest()[:7])
