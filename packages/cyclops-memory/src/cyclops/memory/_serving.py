"""All that cyclops-server keeps in a store: users' conversations, pending calls and signals."""

import contextlib
import json
import time
import uuid
from collections.abc import AsyncIterator, Callable, Collection, Sequence
from typing import Any, NamedTuple
from urllib.parse import quote

from cyclops.core import PendingApproval
from cyclops.core._addons import to_message
from cyclops.memory._database.driver import Sql
from cyclops.memory._sessions.leases import LAST_POSITION, WORKER_IS_ALIVE, Lease, live_holder
from cyclops.memory._sessions.session import Session
from cyclops.memory._store import Store
from cyclops.toolkit import CancellationToken, to_plain

_SELECT_CALLS = (
    "SELECT seq, owner, thread, held_call, held_at, decided_at, decided_by, outcome "
    "FROM cyclops_held_calls"
)
_SIGNAL_LIFETIME_MS = 10_000
_TITLE_CHARS = 80


class ThreadInfo(NamedTuple):
    id: str
    title: str
    updated_at: int  # Times here are milliseconds since 1970.
    waiting: int  # How many of its calls are pending.


class InboxCall(NamedTuple):
    """A call in the inbox, which waits for a decision or has had one."""

    seq: int
    owner: str
    thread: str
    call: PendingApproval
    created_at: int
    decided_at: int  # 0 while it is pending.
    decided_by: str | None
    outcome: str | None


class ServedSession(Session):
    """One user's conversation. The list and the inbox change in the same transaction as its log."""

    def __init__(self, store: Store, owner: str, thread: str) -> None:
        super().__init__(
            store._database, f"served/{quote(owner, safe='@')}/{thread}", store._worker
        )
        self.owner, self.thread = owner, thread
        self._lease: Lease | None = None
        self.title = ""  # If this stays empty, a new conversation is named after its first prompt.
        self.pending: Callable[[], Sequence[PendingApproval]] = tuple
        self.decisions: dict[str, tuple[str, str]] = {}  # By a call's id: who decided, and what.
        self.appends = 0
        self._inbox_ids: list[str] | None = None

    @contextlib.asynccontextmanager
    async def lease(self) -> AsyncIterator[None]:
        """Keep other writers out. Unlike an agent's own lease, this spans several runs."""
        lease, worker = super()._lease_for_run(CancellationToken()), self._worker.get()
        assert lease is not None

        def take(sql: Sql) -> None:
            worker.renew(sql)
            if live_holder(sql, self.id) not in (None, worker.id):
                raise self._busy_error()
            sql(
                "UPDATE cyclops_entries SET worker = ? "
                f"WHERE session_id = ? AND position = {LAST_POSITION} AND NOT {WORKER_IS_ALIVE}",
                *(worker.id, self.id, self.id),
            )

        try:
            self._lease, lease.may_be_in_database = lease, True
            await self._database.run(take)
            yield
        finally:
            self._lease = None
            await lease.release()

    def _lease_for_run(self, token: CancellationToken) -> Lease | None:
        return None if self._lease else super()._lease_for_run(token)

    async def append(
        self, position: int, entry: str, after: str, lease: Lease | None = None
    ) -> None:
        ids = [call.id for call in self.pending()]
        await super().append(position, entry, after, lease or self._lease)
        self._inbox_ids, self.appends = ids, self.appends + 1

    def _along_with(self, entry: str) -> Callable[[Sql], None] | None:
        pending = list(self.pending())

        def write(sql: Sql) -> None:
            sql(
                "INSERT INTO cyclops_threads VALUES (?, ?, ?, ?, {now_ms}) "
                "ON CONFLICT (session_id) DO UPDATE SET updated_at = excluded.updated_at, "
                "title = COALESCE(NULLIF(cyclops_threads.title, ''), excluded.title)",
                *(self.id, self.owner, self.thread, self.title or _title_in(entry)),
            )
            self._update_inbox(sql, pending)

        return None if [call.id for call in pending] == self._inbox_ids else write

    async def read_from(self, position: int) -> tuple[list[tuple[int, str]], bool]:
        """Entries with the times at which they were saved, and whether a run has the lease."""
        query = (
            "SELECT saved_at / 1000, entry FROM cyclops_entries "
            "WHERE session_id = ? AND position >= ? ORDER BY position"
        )

        def work(sql: Sql) -> tuple[list[tuple[int, str]], bool]:
            # The lease is checked before and after the read, so that a run which starts or ends
            # in between is not mistaken for one that was cut off.
            was_leased = self._is_leased(sql)
            return sql.rows(query, self.id, position), was_leased or self._is_leased(sql)

        return await self._database.run(work)

    async def saved_title(self) -> str:
        query = "SELECT title FROM cyclops_threads WHERE session_id = ?"
        rows = await self._database.run(lambda sql: sql.rows(query, self.id))
        return str(rows[0][0]) if rows else ""

    async def close_call(self, id: str) -> None:
        """Close a call that was decided outside the server, for example by `cyclops resume`."""
        await self._database.run(lambda sql: self._close(sql, id))

    async def send_signal(self, payload: str) -> str | None:
        """Leave a message for the process that has the lease. Returns its id, or `None`."""
        id = uuid.uuid4().hex

        def send(sql: Sql) -> str | None:
            if not self._is_leased(sql):
                return None
            sql("INSERT INTO cyclops_signals VALUES (?, ?, {now_ms}, ?)", id, self.id, payload)
            return id

        return await self._database.run(send)

    async def is_signal_waiting(self, id: str, *, withdraw: bool) -> bool:
        query = (
            "DELETE FROM cyclops_signals WHERE id = ? RETURNING id"
            if withdraw
            else "SELECT id FROM cyclops_signals WHERE id = ?"
        )
        return bool(await self._database.run(lambda sql: sql.rows(query, id)))

    def _is_leased(self, sql: Sql) -> bool:
        return self.id in self._worker.get().leases or live_holder(sql, self.id) is not None

    def _update_inbox(self, sql: Sql, pending: list[PendingApproval]) -> None:
        query = "SELECT id FROM cyclops_held_calls WHERE session_id = ? AND decided_at = 0"
        listed = {id for (id,) in sql.rows(query, self.id)}
        for id in listed - {call.id for call in pending}:
            self._close(sql, id)
        for call in pending:
            if call.id not in listed:
                sql(
                    "INSERT INTO cyclops_held_calls "
                    "(id, session_id, owner, thread, held_call, held_at, decided_at) "
                    "VALUES (?, ?, ?, ?, ?, {now_ms}, 0) ON CONFLICT DO NOTHING",
                    *(call.id, self.id, self.owner, self.thread, json.dumps(to_plain(call))),
                )

    def _close(self, sql: Sql, id: str) -> None:
        sql(
            "UPDATE cyclops_held_calls SET decided_at = {now_ms}, decided_by = ?, outcome = ? "
            "WHERE id = ? AND decided_at = 0",
            *(*self.decisions.get(id, (None, "closed")), id),
        )


class ServedIndex:
    """Queries across conversations. Each walks an index, so its cost follows `limit`."""

    def __init__(self, store: Store) -> None:
        self._database = store._database

    async def threads(self, owner: str, before: tuple[int, str], limit: int) -> list[ThreadInfo]:
        rows = await self._query(
            """SELECT thread, title, updated_at, (SELECT COUNT(*) FROM cyclops_held_calls c
                WHERE c.session_id = t.session_id AND decided_at = 0)
            FROM cyclops_threads t WHERE owner = ? AND (updated_at, thread) < (?, ?)
            ORDER BY updated_at DESC, thread DESC LIMIT ?""",
            *(owner, *before, limit),
        )
        return [ThreadInfo(*row) for row in rows]

    async def call_by_id(self, id: str) -> InboxCall | None:
        return next(iter(await self._calls("id = ?", None, id)), None)

    async def pending_calls(self, owner: str | None, after: int, limit: int) -> list[InboxCall]:
        """The pending calls of one owner or of all, the oldest first."""
        return await self._calls(
            "decided_at = 0 AND seq > ? ORDER BY decided_at, seq LIMIT ?", owner, after, limit
        )

    async def decided_calls(self, owner: str | None, limit: int) -> list[InboxCall]:
        """The calls that were decided in the last day, the latest first."""
        since = int((time.time() - 24 * 3600) * 1000)
        return await self._calls(
            "decided_at > ? ORDER BY decided_at DESC LIMIT ?", owner, since, limit
        )

    async def take_signals(self, session_ids: Collection[str]) -> list[tuple[str, str]]:
        """Remove and return (session id, payload) pairs. The removal tells a sender it arrived."""

        def work(sql: Sql) -> list[tuple[str, str]]:
            taken = []
            waiting = (
                "SELECT id, session_id, {now_ms} - sent_at FROM cyclops_signals ORDER BY 3 DESC"
            )
            for id, session_id, age in sql.rows(waiting):
                is_stale = age > _SIGNAL_LIFETIME_MS  # Its sender has died.
                if is_stale or session_id in session_ids:
                    take = "DELETE FROM cyclops_signals WHERE id = ? RETURNING session_id, payload"
                    taken += [row for row in sql.rows(take, id) if not is_stale]
            return taken

        return await self._database.run(work)

    async def _calls(self, condition: str, owner: str | None, *values: Any) -> list[InboxCall]:
        if owner is not None:
            condition, values = f"owner = ? AND {condition}", (owner, *values)
        rows = await self._query(f"{_SELECT_CALLS} WHERE {condition}", *values)
        return [
            InboxCall(seq, call_owner, thread, PendingApproval(**json.loads(call)), *rest)
            for seq, call_owner, thread, call, *rest in rows
        ]

    async def _query(self, query: str, *values: Any) -> list[Any]:
        return await self._database.run(lambda sql: sql.rows(query, *values))


def _title_in(entry: str) -> str:
    """The title comes from the saved prompt, because a guardrail may have masked a part of it."""
    for change in json.loads(entry)["changes"]:
        if change["kind"] == "message" and change["message"]["role"] == "user":
            text = " ".join(to_message(change["message"]).text[: _TITLE_CHARS * 10].split())
            return "".join(filter(str.isprintable, text))[:_TITLE_CHARS] or "Attachment"
    return ""
