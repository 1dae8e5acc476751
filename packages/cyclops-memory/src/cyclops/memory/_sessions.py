"""Saved conversations: one append-only log of entries for each."""

import hashlib
import time
from dataclasses import dataclass
from datetime import UTC, datetime

from cyclops.core import SessionConflict
from cyclops.memory._database import Database, require_name, require_storable
from cyclops.memory._driver import Sql

# One statement, so that a frozen process holds no lock. The digest of the entry before it keeps
# out a writer whose session was deleted and has been started again.
_APPEND = """
    INSERT INTO cyclops_entries (session_id, position, saved_at, digest, entry)
    SELECT ?, ?, ?, ?, ? WHERE ? OR EXISTS (
        SELECT 1 FROM cyclops_entries
        WHERE session_id = ? AND position = ? AND digest = ? {lock_against_delete})
    ON CONFLICT DO NOTHING"""


@dataclass(frozen=True)
class SessionInfo:
    """A saved conversation, as `Store.list_sessions` gives it."""

    id: str
    created_at: datetime
    updated_at: datetime


class Session:
    """One conversation's entries. Implements core's `SessionLog`."""

    def __init__(self, database: Database, id: str) -> None:
        self._database, self.id = database, require_name(id, "A session id")

    async def read(self) -> list[str]:
        query = "SELECT entry FROM cyclops_entries WHERE session_id = ? ORDER BY position"
        return [
            entry for (entry,) in await self._database.run(lambda sql: sql.rows(query, self.id))
        ]

    async def append(self, position: int, entry: str, after: str) -> None:
        require_storable(entry, "One step of the conversation")

        def write(sql: Sql) -> bool:
            row = self.id, position, time.time_ns() // 1000, _digest(entry), entry
            before = position == 0, self.id, position - 1, _digest(after)
            return bool(sql(_APPEND, *row, *before).rowcount)

        if not await self._database.run(write):
            raise SessionConflict(
                f"Session {self.id!r} has been changed elsewhere since this agent read it."
            )._with_remedy("load", " Call load() to take up what was saved.")

    async def delete(self) -> bool:
        def work(sql: Sql) -> bool:
            statement = "DELETE FROM cyclops_entries WHERE session_id = ?"
            with sql.transaction():
                existed = bool(sql(statement, self.id).rowcount)
                sql(statement, self.id)  # Again, for a row appended while the first waited.
            return existed

        return await self._database.run(work)


def list_sessions(sql: Sql) -> list[SessionInfo]:
    rows = sql.rows(
        """SELECT session_id, saved_at, (
            SELECT saved_at FROM cyclops_entries WHERE session_id = opening.session_id
            ORDER BY position DESC LIMIT 1)
        FROM cyclops_entries opening WHERE position = 0 ORDER BY 3 DESC"""
    )
    return [
        SessionInfo(id, *(datetime.fromtimestamp(micros / 1e6, UTC) for micros in times))
        for id, *times in rows
    ]


def _digest(entry: str) -> int:
    return int.from_bytes(hashlib.sha256(entry.encode()).digest()[:7])
