"""How a session's runs are added, aborted, paused and ended. Each is one transaction."""

import dataclasses
import json
from collections.abc import Collection
from typing import NamedTuple

from cyclops.core import CyclopsError, PendingApproval, RunAborted
from cyclops.memory._addons import (
    OPEN_RUN,
    Outcome,
    Request,
    Sql,
    agent_among,
    error_outcome,
    new_request,
    require_storable,
)
from cyclops.runner._tables import approvals
from cyclops.runner._tables.rows import (
    COLUMNS,
    ENTRY_COUNT,
    RunRow,
    current_run,
    locked,
    make_due,
    run_by_id,
    runs_where,
    unknown_run,
    wake,
)

MAX_BACKLOG = 2_000
_QUEUED_MESSAGES = f"session_id = ? AND {OPEN_RUN} AND kind <> 'prompt' ORDER BY seq"


class Notify(NamedTuple):
    """Which callbacks there are to call."""

    on_pause: bool = True
    on_end: bool = True


def add(
    sql: Sql, session_id: str, request: Request, own_agents: Collection[str], worker: str | None
) -> RunRow | None:
    """`worker` claims the run if it can start now. Returns the run that has work to do, if any."""
    prompt = require_storable(json.dumps(request.message), "The prompt")
    with locked(sql, session_id) as current:
        if run_by_id(sql, session_id, request.id):
            return None
        if current:
            _require_room(sql, session_id)
        agent, data = _agent_and_data(sql, session_id, request, own_agents)
        claimant = worker if not current and (agent in own_agents or not agent) else None
        due_at = "NULL" if current or claimant else "{now_ms}"
        (row,) = sql.rows(
            "INSERT INTO cyclops_runs (session_id, id, kind, agent, status, worker, attempts, "
            "data, output_schema, request, due_at, created_at, updated_at) "
            f"VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, {due_at}, {{now_ms}}, {{now_ms}}) "
            f"RETURNING {COLUMNS}",
            *(session_id, request.id, request.kind if current else "prompt", agent),
            *("running" if claimant else "queued", claimant, int(bool(claimant))),
            *(data, request.output_schema_json, prompt),
        )
        if current is None:
            return RunRow(*row)
        if request.kind != "prompt" or approvals.was_changed_elsewhere(sql, current):
            wake(sql, current)
            return current
    return None


def adopt(
    sql: Sql, session_id: str, calls: list[PendingApproval], own_agents: Collection[str]
) -> RunRow:
    """A paused run for a session that was paused outside any runner."""
    with locked(sql, session_id) as current:
        if current:
            return current
        request = new_request("prompt", None, None)
        agent, data = _agent_and_data(sql, session_id, request, own_agents)
        approvals.record(sql, session_id, [call.model_dump(mode="json") for call in calls], None)
        (row,) = sql.rows(
            "INSERT INTO cyclops_runs (session_id, id, kind, agent, status, data, request, "
            "end_position, created_at, updated_at) "
            f"VALUES (?, ?, 'prompt', ?, 'paused', ?, ?, {ENTRY_COUNT}, {{now_ms}}, {{now_ms}}) "
            f"RETURNING {COLUMNS}",
            *(session_id, request.id, agent, data, json.dumps(request.message), session_id),
        )
        return RunRow(*row)


def name_agent(sql: Sql, session_id: str, agent: str) -> None:
    """Any worker may take a run that names no agent. Once begun, it must keep the same one."""
    with locked(sql, session_id):
        statement = "UPDATE cyclops_runs SET agent = ? WHERE session_id = ? AND agent = ''"
        sql(statement, agent, session_id)


def abort(sql: Sql, session_id: str, id: str | None) -> RunRow | None:
    """Returns the session's current run, if it has one."""
    with locked(sql, session_id) as current:
        run = current if id is None else run_by_id(sql, session_id, id)
        if id is not None and run is None:
            raise unknown_run(session_id, id)
        if current is None or run is None or run.status not in ("queued", "running", "paused"):
            return current
        is_current = run.seq == current.seq
        sql("UPDATE cyclops_runs SET is_aborted = 1 WHERE seq = ?", run.seq)
        if is_current:
            approvals.close(sql, session_id)
            for message in runs_where(sql, _QUEUED_MESSAGES, session_id):
                sql("UPDATE cyclops_runs SET is_aborted = 1 WHERE seq = ?", message.seq)
        if run.kind != "prompt" or run.worker:
            wake(sql, current)
        elif run.first_position is not None or run.end_position is not None:
            make_due(sql, run)  # A worker has to close its open calls.
        else:
            _end(sql, run, _aborted(), Notify())
            if is_current:
                _start_next(sql, run, ())
        return current


def finish(
    sql: Sql,
    run: RunRow,
    outcome: Outcome,
    refused_ids: Collection[str],
    notify: Notify,
    approval_timeout: float | None,
) -> bool:
    """Record an attempt's outcome, unless the run has been taken away. True if work is left.

    `refused_ids` are the calls whose decisions did not fit, and which wait for another.
    """
    with locked(sql, run.session_id) as current:
        if not (current and _is_same_claim(current, run)):
            return False
        if outcome.pending:
            approvals.reopen(sql, refused_ids)
            return _pause(sql, current, outcome, refused_ids, notify, approval_timeout)
        approvals.close(sql, run.session_id)
        _end(sql, current, outcome, notify)
        return _start_next(sql, run, outcome.joined) or notify.on_end


def finish_as_joined(sql: Sql, run: RunRow, read_by: str) -> bool:
    """End a run whose message the run `read_by` turns out to have read. True if work is left."""
    with locked(sql, run.session_id) as current:
        if not (current and _is_same_claim(current, run)):
            return False
        sql(
            "UPDATE cyclops_runs SET kind = 'steering', status = 'joined', joined_to = ?, "
            "request = NULL, worker = NULL, has_news = 0 WHERE seq = ?",
            *(read_by, run.seq),
        )
        return _start_next(sql, run, ())


def _is_same_claim(current: RunRow, claimed: RunRow) -> bool:
    return (current.identity, current.worker) == (claimed.identity, claimed.worker)


def _pause(
    sql: Sql,
    run: RunRow,
    outcome: Outcome,
    refused_ids: Collection[str],
    notify: Notify,
    timeout: float | None,
) -> bool:
    new_ids, has_decision = approvals.record(sql, run.session_id, outcome.pending, timeout)
    announced = [call for call in outcome.pending if call["id"] in (*new_ids, *refused_ids)]
    sql(
        "UPDATE cyclops_runs SET status = 'paused', worker = NULL, attempts = 0, has_news = 0, "
        f"end_position = {ENTRY_COUNT}, updated_at = {{now_ms}} WHERE seq = ?",
        *(run.session_id, run.seq),
    )
    has_message = False
    for message in runs_where(sql, _QUEUED_MESSAGES, run.session_id):
        if message.id in outcome.joined:
            continue
        if message.is_aborted:  # Its `result` should not have to wait for the approval.
            _end(sql, message, _aborted(), Notify(on_end=False))
        else:
            has_message = True
    if is_due := bool(run.is_aborted or has_decision or has_message):
        make_due(sql, run)
    if run.is_aborted:
        approvals.close(sql, run.session_id)
    elif announced and notify.on_pause:
        _add_notice(sql, run, json.dumps(announced))
        return True
    return is_due


def _end(sql: Sql, run: RunRow, outcome: Outcome, notify: Notify) -> None:
    failure = (outcome.error or {}).get("type")
    status = {None: "done", "RunAborted": "aborted"}.get(failure, "failed")
    sql(
        "UPDATE cyclops_runs SET status = ?, outcome = ?, request = NULL, worker = NULL, "
        f"due_at = NULL, has_news = 0, end_position = {ENTRY_COUNT}, updated_at = {{now_ms}} "
        "WHERE seq = ?",
        *(status, json.dumps(dataclasses.asdict(outcome)), run.session_id, run.seq),
    )
    if notify.on_end:
        _add_notice(sql, run, None)


def _start_next(sql: Sql, ended: RunRow, joined_ids: Collection[str]) -> bool:
    """Settle the messages that were sent to the run that has ended. True if a run is now due."""
    if (following := current_run(sql, ended.session_id)) is None:
        return False
    for message in runs_where(sql, _QUEUED_MESSAGES, ended.session_id):
        if message.id in joined_ids:
            sql(
                "UPDATE cyclops_runs SET status = 'joined', joined_to = ?, request = NULL "
                "WHERE seq = ?",
                *(ended.id, message.seq),
            )
        elif message.is_aborted:
            _end(sql, message, _aborted(), Notify(on_end=False))
    if following := current_run(sql, ended.session_id):
        make_due(sql, following)
    return following is not None


def _add_notice(sql: Sql, run: RunRow, calls: str | None) -> None:
    sql(
        "INSERT INTO cyclops_notices (session_id, run_id, agent, calls, due_at) "
        "VALUES (?, ?, ?, ?, {now_ms})",
        *(run.session_id, run.id, run.agent, calls),
    )


def _aborted() -> Outcome:
    return error_outcome(RunAborted("The run was aborted."))


def _require_room(sql: Sql, session_id: str) -> None:
    query = f"SELECT COUNT(*) FROM cyclops_runs WHERE session_id = ? AND {OPEN_RUN}"
    if sql.rows(query, session_id)[0][0] >= MAX_BACKLOG:
        raise CyclopsError(
            f"Conversation {session_id!r} has too many prompts waiting. Let some finish."
        )


def _agent_and_data(
    sql: Sql, session_id: str, request: Request, own_agents: Collection[str]
) -> tuple[str, str | None]:
    """Both default to those of the conversation's last run."""
    query = (
        "SELECT agent, data FROM cyclops_runs WHERE session_id = ? AND kind = 'prompt' "
        "ORDER BY seq DESC LIMIT 1"
    )
    last_agent, last_data = next(iter(sql.rows(query, session_id)), ("", None))
    name = request.agent or last_agent
    if name not in own_agents:
        served = [] if own_agents and not name else sql.rows("SELECT name FROM cyclops_agents")
        # Before any worker has started, a client cannot know which agents there will be.
        if known := sorted({*own_agents, *(agent for (agent,) in served)}):
            name = agent_among(name, known)
    return name, request.data_json or last_data
