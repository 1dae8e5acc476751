"""How workers take runs and notices, hand them back, and take over from the dead."""

import json
import random
from collections.abc import Collection
from typing import Any, NamedTuple

from cyclops.core._addons import Decision
from cyclops.memory._addons import OPEN_RUN, WORKER_IS_ALIVE, Request, Sql, remove_if_ended
from cyclops.runner._tables.approvals import decisions_of
from cyclops.runner._tables.endings import unended_calls
from cyclops.runner._tables.rows import COLUMNS, NOW, RunRow, runs_where

RUNS, NOTICES = "cyclops_runs", "cyclops_notices"
_MAX_RETRY_DELAY_S = 60
_CRASHES_WITHOUT_DELAY = 3


class Step(NamedTuple):
    """All that an attempt needs."""

    run: RunRow
    request: Request
    joining: list[Request]
    decisions: dict[str, Decision]
    unended_calls: dict[str, str]


class Notice(NamedTuple):
    seq: int
    session_id: str
    run_id: str
    attempts: int
    calls: str | None  # As JSON, for `on_pause`. `on_end` has none.


def retry_delay(attempts: int) -> float:
    """It varies, so that runs which failed together do not all start together again."""
    return float(min(_MAX_RETRY_DELAY_S, 2 ** min(attempts, 16))) * random.uniform(0.5, 1)


def claim_runs(sql: Sql, agents: Collection[str], worker: str, limit: int) -> list[RunRow]:
    changes = "status = 'running', updated_at = {now_ms},"
    return [RunRow(*row) for row in _claim(sql, RUNS, agents, worker, limit, changes, COLUMNS)]


def claim_notices(sql: Sql, agents: Collection[str], worker: str, limit: int) -> list[Notice]:
    columns = ", ".join(Notice._fields)
    return [Notice(*row) for row in _claim(sql, NOTICES, agents, worker, limit, "", columns)]


def notices_of(sql: Sql, worker: str) -> list[Notice]:
    query = f"SELECT {', '.join(Notice._fields)} FROM {NOTICES} WHERE worker = ?"
    return [Notice(*row) for row in sql.rows(query, worker)]


def hand_back(
    sql: Sql, table: str, seq: int, worker: str, delay: float = 0, *, counts: bool = True
) -> None:
    """Queue a run or a notice again. An abort does not wait for the delay."""
    due_at = f"{{now_ms}} + {int(delay * 1000)}"
    for_run = " * (1 - is_aborted), status = 'queued'" if table == RUNS else ""
    sql(
        f"UPDATE {table} SET worker = NULL, attempts = attempts - ?, due_at = {due_at}{for_run} "
        "WHERE seq = ? AND worker = ?",
        *(int(not counts), seq, worker),
    )


def take_over_from_dead(sql: Sql, own_worker: str, trusts_expiry: bool) -> None:
    """Queue again what belongs to a worker that has ended here, or has not been heard of."""
    claimed = " UNION ".join(
        f"SELECT worker FROM {table} WHERE worker IS NOT NULL" for table in (RUNS, NOTICES)
    )
    for worker, is_alive in sql.rows(f"SELECT worker, {WORKER_IS_ALIVE} FROM ({claimed}) claimed"):
        has_expired = trusts_expiry and not is_alive
        if worker != own_worker and (has_expired or remove_if_ended(sql, worker)):
            hand_back_all(sql, worker, counts=True)


def hand_back_all(sql: Sql, worker: str, *, counts: bool) -> None:
    with sql.transaction():
        for table in RUNS, NOTICES:
            query = f"SELECT seq, attempts FROM {table} WHERE worker = ? ORDER BY seq"
            for seq, attempts in sql.rows(query, worker):
                # A run that keeps killing its process must not take the same others with it.
                excess = attempts - _CRASHES_WITHOUT_DELAY if counts else 0
                delay = retry_delay(excess) if excess > 0 else 0
                hand_back(sql, table, seq, worker, delay, counts=counts)


def read_step(sql: Sql, claimed: RunRow, *, only_news: bool = False) -> Step | None:
    """`None` if the run is no longer this worker's."""
    owned = "seq = ? AND created_at = ? AND worker = ?", *claimed.identity, claimed.worker
    if only_news or claimed.has_news:  # Cleared first, so that what comes later sets it again.
        sql(f"UPDATE {RUNS} SET has_news = 0 WHERE {owned[0]}", *owned[1:])
    request = "'{{}}'" if only_news else "request"
    rows = sql.rows(
        f"SELECT {COLUMNS}, CASE WHEN kind = 'prompt' THEN {request} ELSE request END, "
        f"output_schema, data FROM {RUNS} WHERE session_id = ? AND {OPEN_RUN} "
        "AND (kind <> 'prompt' OR worker IS NOT NULL) ORDER BY seq",
        claimed.session_id,
    )
    run = RunRow(*rows[0][:-3]) if rows else None
    if run is None or (run.identity, run.worker) != (claimed.identity, claimed.worker):
        return None
    own, *joining = [_request(RunRow(*row[:-3]), *row[-3:]) for row in rows]
    if only_news or (run.end_position is None and not own.only_continues):
        return Step(run, own, joining, {}, {})
    session_id = run.session_id
    return Step(run, own, joining, decisions_of(sql, session_id), unended_calls(sql, session_id))


def runs_of(sql: Sql, worker: str) -> list[RunRow]:
    return runs_where(sql, "worker = ?", worker)


def _request(run: RunRow, message: str, schema: str | None, data: str | None) -> Request:
    kind: Any = run.kind
    return Request(run.id, kind, json.loads(message), run.agent, bool(run.is_aborted), schema, data)


def _claim(
    sql: Sql,
    table: str,
    agents: Collection[str],
    worker: str,
    limit: int,
    changes: str,
    columns: str,
) -> list[Any]:
    """The longest due first. Nothing is written unless there is something to take."""
    if limit <= 0:
        return []
    # A query for each agent walks the index, however much is due for this one or for others.
    names = ["", *agents]
    due = " UNION ALL ".join(
        f"SELECT * FROM (SELECT due_at, seq FROM {table} WHERE agent = ? AND due_at <= {NOW} "
        f"ORDER BY due_at LIMIT {limit}) due{number}"
        for number in range(len(names))
    )
    if not (seqs := [str(seq) for _, seq in sorted(sql.rows(due, *names))[:limit]]):
        return []
    return sql.rows(
        f"UPDATE {table} SET {changes} worker = ?, due_at = NULL, attempts = attempts + 1 "
        f"WHERE seq IN (SELECT seq FROM {table} WHERE seq IN ({', '.join(seqs)}) "
        f"AND due_at <= {NOW} {{lock_free_rows}}) RETURNING {columns}",
        worker,
    )
