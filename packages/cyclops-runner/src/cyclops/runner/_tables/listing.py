"""Pages of runs and of pending approvals, across sessions."""

import json
import re
import typing
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

from cyclops.core import ConfigurationError, PendingApproval
from cyclops.memory._addons import Sql, prefix_range, require_name
from cyclops.runner._tables.approvals import call_from
from cyclops.runner._tables.rows import Status

MAX_PAGE = 10_000
_FEW_ROWS = 1_000


@dataclass(frozen=True)
class RunInfo:
    """A run, as `Runner.list_runs` gives it. Pass `cursor` as `after` for the next page."""

    session_id: str
    id: str
    agent: str
    status: Status
    data: Any
    created_at: datetime
    updated_at: datetime
    cursor: str


@dataclass(frozen=True)
class ApprovalInfo:
    """A pending call, as `Runner.list_approvals` gives it. Pass `cursor` as `after` for more."""

    session_id: str
    call: PendingApproval
    cursor: str


def list_runs(
    sql: Sql, prefix: str, session_id: str | None, status: str | None, limit: int, after: str | None
) -> list[RunInfo]:
    if status is not None and status not in (statuses := typing.get_args(Status)):
        raise ConfigurationError(f"status is one of {', '.join(statuses)}, not {status!r}.")
    equal = {"kind": "prompt"} | ({"status": status} if status else {})
    if session_id is not None:
        equal["session_id"] = require_name(session_id, "A session id")
    columns = "seq, session_id, id, agent, status, data, created_at, updated_at"
    rows = _page(sql, "cyclops_runs", columns, equal, prefix, limit, after, "DESC")
    return [
        RunInfo(
            session,
            id,
            agent,
            state,
            json.loads(data or "null"),
            _time(made),
            _time(changed),
            str(seq),
        )
        for seq, session, id, agent, state, data, made, changed in rows
    ]


def list_approvals(sql: Sql, prefix: str, limit: int, after: str | None) -> list[ApprovalInfo]:
    columns = "seq, session_id, call, created_at"
    rows = _page(sql, "cyclops_approvals", columns, {"decided_at": 0}, prefix, limit, after, "ASC")
    return [ApprovalInfo(session_id, call_from(*call), str(seq)) for seq, session_id, *call in rows]


def _page(
    sql: Sql,
    table: str,
    columns: str,
    equal: dict[str, Any],
    prefix: str,
    limit: int,
    after: str | None,
    direction: str,
) -> list[Any]:
    """One page, in the order of `seq`.

    A prefix such as "acme/" has its own index. For any other, the matching rows are sorted if
    there are few. If there are many, a scan in the order of `seq` soon finds a page of them.
    """
    if type(limit) is not int or not 0 <= limit <= MAX_PAGE:
        raise ConfigurationError(f"limit is a whole number from 0 to {MAX_PAGE}, not {limit!r}.")
    conditions, values = [f"{name} = ?" for name in equal], list(equal.values())
    if after is not None:
        if not (isinstance(after, str) and re.fullmatch(r"[0-9]{1,18}", after)):
            raise ConfigurationError("after takes the cursor of the last item of a page.")
        conditions.append("seq < ?" if direction == "DESC" else "seq > ?")
        values.append(int(after))
    bounds = prefix_range(prefix)
    if re.fullmatch("[^/]*/", prefix):
        conditions.append("{tenant} = ?")
        values.append(prefix)
    elif prefix:
        in_range = f"FROM {table} WHERE session_id BETWEEN ? AND ? ORDER BY session_id"
        count = f"SELECT COUNT(*) FROM (SELECT 1 {in_range} LIMIT {_FEW_ROWS}) few"
        if sql.rows(count, *bounds)[0][0] < _FEW_ROWS:
            filtered = ", ".join(dict.fromkeys(["seq", *equal]))
            few = f"(SELECT {filtered} {in_range} LIMIT {_FEW_ROWS * 2}) few"
            page = (
                f"SELECT seq FROM {few} WHERE {' AND '.join(conditions)} ORDER BY seq {direction}"
            )
            conditions, values = [f"seq IN ({page} LIMIT ?)"], [*bounds, *values, limit]
        else:
            # As an expression, so that the database does not use the index of sessions.
            conditions.append("session_id || '' BETWEEN ? AND ?")
            values += bounds
    query = f"SELECT {columns} FROM {table} WHERE {' AND '.join(conditions)}"
    return sql.rows(f"{query} ORDER BY seq {direction} LIMIT ?", *values, limit)


def _time(milliseconds: int) -> datetime:
    return datetime.fromtimestamp(milliseconds / 1000, UTC)
