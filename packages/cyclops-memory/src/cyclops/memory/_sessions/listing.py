"""Listing, exporting and deleting sessions, with all that other tables have of them."""

import json
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

from cyclops.core import ConfigurationError
from cyclops.memory._database.database import prefix_range
from cyclops.memory._database.driver import Sql

OPEN_RUN = "status IN ('queued', 'running', 'paused')"  # Spelt as in the index that it uses.
_NO_LIMIT = 2**62
_NO_DECISION = " AND (outcome IS NULL OR outcome IN ('answered', 'closed'))"
_OTHER_TABLES = ("cyclops_runs", "cyclops_approvals", "cyclops_notices", "cyclops_threads")
_EXPORTED_COLUMNS = {
    "runs": "id kind agent status joined_to created_at updated_at data request outcome",
    "approvals": "id call created_at decided_at decided_by outcome decision shown ending "
    "ended_at withdrawn_by withdrawn_at",
}
_JSON_COLUMNS = {"runs": ("data", "request", "outcome"), "approvals": ("call", "decision", "shown")}

_QUICK_TO_SORT = 100  # With more sessions, the latest entries lead to the latest sessions sooner.
_RECENT_ENTRIES = 20_000
_NTH_SESSION = """
    SELECT 1 FROM cyclops_entries WHERE position = 0 AND session_id BETWEEN ? AND ?
    LIMIT 1 OFFSET ?"""
_ALL_SORTED = """
    SELECT session_id, saved_at, (
        SELECT saved_at FROM cyclops_entries WHERE session_id = opening.session_id
        ORDER BY position DESC LIMIT 1)
    FROM cyclops_entries opening WHERE position = 0 AND session_id BETWEEN ? AND ?
    ORDER BY 3 DESC, 1 LIMIT ?"""
_AMONG_RECENT_ENTRIES = """
    SELECT session_id, (
        SELECT saved_at FROM cyclops_entries WHERE session_id = recent.session_id AND position = 0
    ), saved_at
    FROM (
        SELECT session_id, position, saved_at FROM cyclops_entries ORDER BY saved_at DESC LIMIT ?
    ) recent
    WHERE session_id BETWEEN ? AND ? AND position = (
        SELECT MAX(position) FROM cyclops_entries WHERE session_id = recent.session_id)
    LIMIT ?"""


@dataclass(frozen=True)
class SessionInfo:
    """A saved conversation, as `Store.list_sessions` gives it."""

    id: str
    created_at: datetime
    updated_at: datetime


def require_limit(limit: int | None) -> int:
    if limit is not None and (type(limit) is not int or limit < 0):
        raise ConfigurationError(f"limit is a whole number from 0, or None, not {limit!r}.")
    return _NO_LIMIT if limit is None else min(limit, _NO_LIMIT)


def list_sessions(sql: Sql, prefix: str, limit: int | None) -> list[SessionInfo]:
    names, count = prefix_range(prefix), require_limit(limit)
    has_many = limit is not None and sql.rows(_NTH_SESSION, *names, count + _QUICK_TO_SORT)
    rows = sql.rows(_AMONG_RECENT_ENTRIES, _RECENT_ENTRIES, *names, count) if has_many else []
    if len(rows) < count:
        rows = sql.rows(_ALL_SORTED, *names, count)
    rows.sort(key=lambda row: (-row[2], row[0]))
    return [
        SessionInfo(id, *(datetime.fromtimestamp(micros / 1e6, UTC) for micros in times))
        for id, *times in rows
    ]


def export_runs(sql: Sql, id: str) -> dict[str, list[dict[str, Any]]]:
    """The runner's records of a session, if it has any."""
    exported: dict[str, list[dict[str, Any]]] = {}
    for table, names in _EXPORTED_COLUMNS.items():
        columns = names.split()
        query = (
            f"SELECT {', '.join(columns)} FROM cyclops_{table} WHERE session_id = ? ORDER BY seq"
        )
        for row in sql.rows(query, id):
            record = dict(zip(columns, row, strict=True))
            record |= {name: json.loads(record[name] or "null") for name in _JSON_COLUMNS[table]}
            exported.setdefault(table, []).append(record)
    return exported


def delete_session(
    sql: Sql, id: str, *, idle_since: float | None = None, keeps_decisions: bool = False
) -> bool:
    """With `idle_since`, in seconds since 1970, one that has been used since then is kept."""
    statement = "DELETE FROM cyclops_entries WHERE session_id = ?"
    with sql.transaction():
        sql.rows("{lock_name}", id)
        if idle_since is not None and _is_in_use(sql, id, idle_since):
            return False
        deleted = sql(statement, id).rowcount
        for table in _OTHER_TABLES:
            only = _NO_DECISION if keeps_decisions and table == "cyclops_approvals" else ""
            deleted += sql(f"DELETE FROM {table} WHERE session_id = ?{only}", id).rowcount
        # A row may have been appended while the statements above waited for a lock.
        sql(statement, id)
    return bool(deleted)


def session_ids(sql: Sql, prefix: str) -> list[str]:
    """Also those that have only a queued run, or only decisions."""
    query = """
        SELECT session_id FROM cyclops_entries WHERE position = 0 AND session_id BETWEEN ? AND ?
        UNION SELECT session_id FROM cyclops_runs WHERE session_id BETWEEN ? AND ?
        UNION SELECT session_id FROM cyclops_approvals WHERE session_id BETWEEN ? AND ?"""
    return [id for (id,) in sql.rows(query, *prefix_range(prefix) * 3)]


def _is_in_use(sql: Sql, id: str, since: float) -> bool:
    query = f"""
        SELECT 1 FROM cyclops_entries WHERE session_id = ? AND saved_at >= ?
        UNION SELECT 1 FROM cyclops_runs WHERE session_id = ? AND (updated_at >= ? OR {OPEN_RUN})
        UNION SELECT 1 FROM cyclops_approvals WHERE session_id = ? AND decided_at >= ?"""
    return bool(sql.rows(query, id, int(since * 1e6), *(id, int(since * 1000)) * 2))
