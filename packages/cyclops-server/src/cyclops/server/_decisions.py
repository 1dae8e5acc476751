"""The runner's record of each call that has waited for a person. Every screen reads this."""

import json
from typing import Any, NamedTuple

from cyclops.core import PendingApproval
from cyclops.memory import Store
from cyclops.memory._addons import prefix_range
from cyclops.runner import ApprovalInfo
from cyclops.server._conversations import owner_and_thread, prefix_of

_COLUMNS = (
    "seq, session_id, call, decision, created_at, decided_at, decided_by, outcome, shown, ending, "
    "ended_at, withdrawn_by, withdrawn_at"
)
_MAX_COMPARED = 200


class Record(NamedTuple):
    """Times are milliseconds since 1970."""

    seq: int
    session_id: str
    call: PendingApproval  # What was asked.
    decision: Any  # As it is stored.
    created_at: int
    decided_at: int = 0  # 0 while it is pending.
    decided_by: str | None = None
    outcome: str | None = None
    shown: str | None = None  # The diff that it was approved with.
    ending: str | None = None
    ended_at: int | None = None
    withdrawn_by: str | None = None
    withdrawn_at: int | None = None

    @classmethod
    def of_pending(cls, info: ApprovalInfo) -> "Record":
        return cls(int(info.cursor), info.session_id, info.call, None, asked_at(info.call))

    @property
    def owner(self) -> str:
        return owner_and_thread(self.session_id)[0]

    @property
    def thread(self) -> str:
        return owner_and_thread(self.session_id)[1]

    @property
    def is_inner(self) -> bool:
        """Whether a sub-agent or a script made the call."""
        return "/" in self.call.tool_call_id

    @property
    def answer(self) -> Any:
        """What was answered to a question, as it is stored."""
        return self.decision.get("answer") if isinstance(self.decision, dict) else None

    @property
    def is_approved(self) -> bool:
        return (self.outcome or "").endswith("approved")

    @property
    def approved_arguments(self) -> dict[str, Any] | None:
        """`None` if it was not approved, or if an earlier release did not record its edit."""
        if self.outcome and self.outcome.startswith("edited"):
            return self.decision and self.decision["approve"]["arguments"]  # type: ignore[no-any-return]
        return self.call.arguments if self.is_approved else None

    @property
    def denial_reason(self) -> str | None:
        return self.decision if self.decision and isinstance(self.decision, str) else None


class Decisions:
    def __init__(self, store: Store) -> None:
        self._database = store._database

    async def by_id(self, id: str) -> Record | None:
        found = await self._select("id = ?", id)
        return next(
            (record for record in found if record.session_id.startswith(prefix_of(None))), None
        )

    async def of_session(self, session_id: str) -> dict[str, Record]:
        """Those that have been decided or closed, by their ids, the oldest first."""
        found = await self._select("session_id = ? AND decided_at > 0 ORDER BY seq", session_id)
        return {record.call.id: record for record in found}

    async def latest(self, owner: str | None, before: tuple[int, int], limit: int) -> list[Record]:
        """Those that have been decided or closed. `before` is a time and a `seq`."""
        # An expression keeps the database from using the index of sessions, so that for all
        # owners it walks the index of times.
        column = "session_id" if owner else "session_id || ''"
        return await self._select(
            f"{column} BETWEEN ? AND ? AND decided_at > 0 AND (decided_at, seq) < (?, ?) "
            "ORDER BY decided_at DESC, seq DESC LIMIT ?",
            *(*prefix_range(prefix_of(owner)), *before, limit),
        )

    async def repeats_of(self, record: Record) -> list[Record]:
        """The same calls, pending or approved, in its owner's other conversations."""
        latest = await self._select(
            "session_id BETWEEN ? AND ? ORDER BY seq + 0 DESC LIMIT ?",
            *(*prefix_range(prefix_of(record.owner)), _MAX_COMPARED),
        )
        return [
            other
            for other in latest
            if other.session_id != record.session_id
            and (other.call.name, other.call.arguments) == (record.call.name, record.call.arguments)
            and (other.is_approved or not other.decided_at)
        ]

    async def note_shown(self, id: str, patch: str) -> None:
        await self._update("shown = ? WHERE id = ? AND decided_at = 0", json.dumps(patch), id)

    async def note_withdrawn(self, id: str, user: str) -> None:
        changes = "withdrawn_by = ?, withdrawn_at = {now_ms}"
        await self._update(f"{changes} WHERE id = ? AND withdrawn_at IS NULL", user, id)

    async def _update(self, changes: str, *values: Any) -> None:
        await self._database.run(
            lambda sql: sql.rows(f"UPDATE cyclops_approvals SET {changes}", *values)
        )

    async def _select(self, condition: str, *values: Any) -> list[Record]:
        query = f"SELECT {_COLUMNS} FROM cyclops_approvals WHERE {condition}"
        return await self._database.run(lambda sql: list(map(_record, sql.rows(query, *values))))


def asked_at(call: PendingApproval) -> int:
    """In milliseconds since 1970, by the clock of the process that ran the agent."""
    return int(call.created_at.timestamp() * 1000) if call.created_at else 0


def _record(row: tuple[Any, ...]) -> Record:
    seq, session_id, call, decision, *rest = row
    record = Record(
        seq, session_id, PendingApproval(**json.loads(call)), json.loads(decision or "null"), *rest
    )
    return record._replace(shown=json.loads(record.shown or "null"))
