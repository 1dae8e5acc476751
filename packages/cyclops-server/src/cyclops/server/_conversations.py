"""What the server itself keeps in a store: each user's list of conversations."""

import json
import time
from typing import Any, NamedTuple, Self
from urllib.parse import quote, unquote

from cyclops.core import PendingApproval
from cyclops.memory import Store
from cyclops.memory._addons import Session, prefix_range

SERVED = "served/"
_SELECT_CALLS = (
    "SELECT session_id, call, created_at, decided_at, decided_by, outcome FROM cyclops_approvals"
)
_TITLE_CHARS = 80


class ThreadInfo(NamedTuple):
    id: str
    title: str
    updated_at: int  # Times here are milliseconds since 1970.
    waiting: int  # How many of its calls are pending.


class InboxCall(NamedTuple):
    """A call in the inbox, which waits for a decision or has had one."""

    owner: str
    thread: str
    call: PendingApproval
    created_at: int
    decided_at: int = 0  # 0 while it is pending.
    decided_by: str | None = None
    outcome: str | None = None


def prefix_of(owner: str | None) -> str:
    """How the ids of an owner's sessions start, or those of all owners."""
    return SERVED if owner is None else f"{SERVED}{quote(owner, safe='@')}/"


def owner_and_thread(session_id: str) -> tuple[str, str]:
    owner, _, thread = session_id.removeprefix(SERVED).partition("/")
    return unquote(owner), thread


class ServedSession(Session):
    """One user's conversation."""

    def __init__(self, store: Store, owner: str, thread: str) -> None:
        super().__init__(store._database, prefix_of(owner) + thread, store._worker)
        self.owner, self.thread = owner, thread

    @classmethod
    def with_id(cls, store: Store, session_id: str) -> Self:
        return cls(store, *owner_and_thread(session_id))

    async def touch(self, title: str) -> None:
        """Move it to the top of its owner's list. It keeps any title that it has."""
        words = " ".join(title[: _TITLE_CHARS * 10].split())
        shown = "".join(filter(str.isprintable, words))[:_TITLE_CHARS] or "Attachment"
        await self._query(
            "INSERT INTO cyclops_threads SELECT session_id, ?, ?, ?, {now_ms} FROM cyclops_entries "
            "WHERE session_id = ? AND position = 0 {lock_against_delete} "
            "ON CONFLICT (session_id) DO UPDATE SET updated_at = excluded.updated_at, "
            "title = COALESCE(NULLIF(cyclops_threads.title, ''), excluded.title)",
            *(self.owner, self.thread, shown, self.id),
        )

    async def read_from(self, position: int) -> list[tuple[int, str]]:
        """Entries with the times at which they were saved."""
        return await self._query(
            "SELECT saved_at / 1000, entry FROM cyclops_entries "
            "WHERE session_id = ? AND position >= ? ORDER BY position",
            *(self.id, position),
        )

    async def saved_title(self) -> str:
        rows = await self._query("SELECT title FROM cyclops_threads WHERE session_id = ?", self.id)
        return str(rows[0][0]) if rows else ""

    async def decided_calls(self) -> dict[str, InboxCall]:
        """By their ids. Calls that were closed with no decision are left out."""
        rows = await self._query(
            f"{_SELECT_CALLS} WHERE session_id = ? AND outcome <> 'closed'", self.id
        )
        return {entry.call.id: entry for entry in map(_inbox_call, rows)}

    async def _query(self, query: str, *values: Any) -> list[Any]:
        return await self._database.run(lambda sql: sql.rows(query, *values))


class ServedIndex:
    """Queries across conversations."""

    def __init__(self, store: Store) -> None:
        self._database = store._database

    async def threads(self, owner: str, before: tuple[int, str], limit: int) -> list[ThreadInfo]:
        rows = await self._query(
            """SELECT thread, title, updated_at, (SELECT COUNT(*) FROM cyclops_approvals c
                WHERE c.session_id = t.session_id AND decided_at = 0)
            FROM cyclops_threads t WHERE owner = ? AND (updated_at, thread) < (?, ?)
            ORDER BY updated_at DESC, thread DESC LIMIT ?""",
            *(owner, *before, limit),
        )
        return [ThreadInfo(*row) for row in rows]

    async def call_by_id(self, id: str) -> InboxCall | None:
        return next(iter(await self._calls(None, "id = ?", id)), None)

    async def decided_calls(self, owner: str | None, limit: int) -> list[InboxCall]:
        """The calls that were decided in the last day, the latest first."""
        since = int((time.time() - 24 * 3600) * 1000)
        return await self._calls(
            owner, "decided_at > ? ORDER BY decided_at DESC LIMIT ?", since, limit
        )

    async def _calls(self, owner: str | None, condition: str, *values: Any) -> list[InboxCall]:
        query = f"{_SELECT_CALLS} WHERE session_id BETWEEN ? AND ? AND {condition}"
        rows = await self._query(query, *prefix_range(prefix_of(owner)), *values)
        return list(map(_inbox_call, rows))

    async def _query(self, query: str, *values: Any) -> list[Any]:
        return await self._database.run(lambda sql: sql.rows(query, *values))


def _inbox_call(row: tuple[Any, ...]) -> InboxCall:
    session_id, call, *rest = row
    return InboxCall(*owner_and_thread(session_id), PendingApproval(**json.loads(call)), *rest)
