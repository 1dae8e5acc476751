"""The record of each call that has waited for a person, and of what was decided."""

import dataclasses
import json
from collections.abc import Collection, Mapping
from datetime import UTC, datetime
from typing import Any

from cyclops.core import Approve, ConfigurationError, Deny, PendingApproval
from cyclops.core._addons import Decision, decision_from_json, decision_to_json
from cyclops.memory._addons import OPEN_RUN, Sql, data_as_text
from cyclops.runner._tables.rows import ENTRY_COUNT, NOW, RunRow, locked, wake
from cyclops.toolkit._addons import is_denial

_EXPIRIES_PER_POLL = 200


def call_from(text: str, created_at: int) -> PendingApproval:
    """A call of an earlier release has no time of its own."""
    when = {"created_at": datetime.fromtimestamp(created_at / 1000, UTC)}
    return PendingApproval.model_validate(when | json.loads(text))


def record(
    sql: Sql, session_id: str, calls: list[dict[str, Any]], timeout: float | None
) -> tuple[set[str], bool]:
    """Make these the calls that wait. Returns the new ones' ids, and whether any is decided."""
    waiting, new_ids, has_decision = _waiting_ids(sql, session_id), set[str](), False
    close(sql, session_id, waiting - {call["id"] for call in calls})
    expires_at = "NULL" if timeout is None else f"{{now_ms}} + {int(timeout * 1000)}"
    for call in (call for call in calls if call["id"] not in waiting):
        # A call that was closed when an earlier run failed can be pending again.
        if sql(
            "INSERT INTO cyclops_approvals (id, session_id, call, created_at, expires_at) "
            f"VALUES (?, ?, ?, {{now_ms}}, {expires_at}) ON CONFLICT (id) DO UPDATE SET "
            "decided_at = 0, outcome = NULL, expires_at = excluded.expires_at "
            "WHERE cyclops_approvals.decision IS NULL",
            *(call["id"], session_id, json.dumps(call)),
        ).rowcount:
            new_ids.add(call["id"])
        else:
            has_decision = True
    return new_ids, has_decision


def waiting_calls(sql: Sql, session_id: str) -> list[PendingApproval]:
    query = (
        "SELECT call, created_at FROM cyclops_approvals WHERE session_id = ? AND decided_at = 0 "
        f"AND (expires_at IS NULL OR expires_at > {NOW}) ORDER BY seq"
    )
    return [call_from(*row) for row in sql.rows(query, session_id)]


def decisions_of(sql: Sql, session_id: str) -> dict[str, Decision]:
    query = (
        "SELECT id, decision FROM cyclops_approvals WHERE session_id = ? AND decision IS NOT NULL"
    )
    return {id: decision_from_json(json.loads(text)) for id, text in sql.rows(query, session_id)}


def decide(
    sql: Sql, session_id: str, decisions: Mapping[str, Decision], by: str | None, data: Any
) -> RunRow:
    """All of them, or none. Returns the run that they are for."""
    with locked(sql, session_id) as run:
        require_pending(decisions, waiting_calls(sql, session_id), session_id)
        assert run is not None
        for id, decision in decisions.items():
            _store(sql, id, decision, by, _outcome_of(decision))
        if data is not None:
            ((text,),) = sql.rows("SELECT data FROM cyclops_runs WHERE seq = ?", run.seq)
            if isinstance(earlier := json.loads(text or "null"), dict) and isinstance(data, dict):
                data = earlier | data
            # Its queued messages too, because one that it leaves unread becomes a run.
            sql(
                "UPDATE cyclops_runs SET data = ? WHERE session_id = ? "
                f"AND {OPEN_RUN} AND (seq = ? OR kind <> 'prompt')",
                *(data_as_text(data), session_id, run.seq),
            )
        if run.status == "paused":  # One that is running looks for decisions when it next pauses.
            wake(sql, run)
        return run


def require_pending(ids: Collection[str], pending: list[PendingApproval], session_id: str) -> None:
    known = [call.id for call in pending]
    if not ids:
        raise ConfigurationError("There are no decisions. Pass {id: True}.")
    if unknown := [id for id in ids if id not in known]:
        raise ConfigurationError(
            f"Unknown approval id {unknown[0]!r}: it was never given out, or is already answered. "
            f"Pending in {session_id!r}: {', '.join(known) or 'none'}."
        )


def close(sql: Sql, session_id: str, ids: Collection[str] | None = None) -> None:
    """These calls, or all of the session's, no longer wait, although nobody has decided them."""
    statement = (
        "UPDATE cyclops_approvals SET decided_at = {now_ms}, outcome = 'closed', expires_at = NULL "
        "WHERE session_id = ? AND decided_at = 0"
    )
    if ids is None:
        sql(statement, session_id)
    for id in ids or ():
        sql(f"{statement} AND id = ?", session_id, id)


def reopen(sql: Sql, ids: Collection[str]) -> None:
    for id in ids:
        sql("UPDATE cyclops_approvals SET decision = NULL, decided_by = NULL WHERE id = ?", id)


def deny_expired(sql: Sql) -> list[str]:
    """Returns the ids of the sessions whose runs have been woken."""
    expired = f"FROM cyclops_approvals WHERE expires_at <= {NOW}"
    rows = sql.rows(f"SELECT session_id {expired} LIMIT ?", _EXPIRIES_PER_POLL)
    session_ids = sorted({session_id for (session_id,) in rows})
    for session_id in session_ids:
        with locked(sql, session_id) as run:
            query = f"SELECT id, expires_at - created_at {expired} AND session_id = ?"
            for id, waited in sql.rows(query, session_id):
                seconds = round(waited / 1000)
                reason = f"Nobody answered within {seconds:,} second{'s' * (seconds != 1)}."
                _store(sql, id, Deny(reason), None, "expired")
            if run and run.status == "paused":
                wake(sql, run)
    return session_ids


def was_changed_elsewhere(sql: Sql, run: RunRow) -> bool:
    """Whether an agent outside any runner has written to the session of a paused run."""
    if run.status != "paused":
        return False
    return bool(sql.rows(f"SELECT {ENTRY_COUNT}", run.session_id)[0][0] != run.end_position)


def catch_up(sql: Sql, run: RunRow, pending_ids: Collection[str]) -> None:
    """Close what was decided elsewhere, and have the run look at its session again."""
    with locked(sql, run.session_id) as current:
        if current == run:
            close(sql, run.session_id, _waiting_ids(sql, run.session_id).difference(pending_ids))
            wake(sql, run)


def _waiting_ids(sql: Sql, session_id: str) -> set[str]:
    query = "SELECT id FROM cyclops_approvals WHERE session_id = ? AND decided_at = 0"
    return {id for (id,) in sql.rows(query, session_id)}


def _store(sql: Sql, id: str, decision: Decision, by: str | None, outcome: str) -> None:
    if by and decision is True:
        decision = Approve()
    if isinstance(decision, Approve):
        decision = dataclasses.replace(decision, by=by or decision.by)
        by = decision.by
    sql(
        "UPDATE cyclops_approvals SET decided_at = {now_ms}, expires_at = NULL, decided_by = ?, "
        "outcome = ?, decision = ? WHERE id = ?",
        *(by, outcome, json.dumps(decision_to_json(decision)), id),
    )


def _outcome_of(decision: Decision) -> str:
    if not isinstance(decision, Approve):
        return "approved" if decision is True else "denied" if is_denial(decision) else "answered"
    edited = "" if decision.arguments is None else "edited and "
    return f"{edited}{'always ' if decision.always else ''}approved"
