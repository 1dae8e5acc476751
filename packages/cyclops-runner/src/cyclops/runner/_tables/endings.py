"""Recording what became of a call that a person decided, together with its result."""

import json
from collections.abc import Iterator, Mapping

from cyclops.core import ToolResultMessage
from cyclops.core._addons import changes, changes_in
from cyclops.memory._addons import Sql
from cyclops.toolkit._addons import OUTCOME_UNKNOWN

_UNENDED = "session_id = ? AND decision IS NOT NULL AND ending IS NULL"


def unended_calls(sql: Sql, session_id: str) -> dict[str, str]:
    """By the id of each approval, that of its call. An inner call's id has slashes."""
    rows = sql.rows(f"SELECT id, call FROM cyclops_approvals WHERE {_UNENDED}", session_id)
    return {id: json.loads(call)["tool_call_id"] for id, call in rows}


def endings_in(entry: str, calls: Mapping[str, str]) -> dict[str, str]:
    endings: dict[str, str] = {}
    for change in changes_in([entry]) if calls else ():
        for path, result in _results_in(change, ""):
            for id, call_id in calls.items():
                if f"{call_id}/".startswith(f"{path}/"):
                    # If only the call around it has ended, it was cut off.
                    endings.setdefault(id, _ending_of(result) if call_id == path else "unknown")
    return endings


def record_endings(sql: Sql, endings: Mapping[str, str]) -> None:
    for id, ending in endings.items():
        sql(
            "UPDATE cyclops_approvals SET ended_at = {now_ms}, ending = CASE "
            "WHEN outcome IN ('denied', 'expired') THEN 'not run' ELSE ? END "
            "WHERE id = ? AND ending IS NULL AND decision IS NOT NULL",
            *(ending, id),
        )


def _results_in(change: changes.Change, prefix: str) -> Iterator[tuple[str, ToolResultMessage]]:
    result = getattr(change, "result", None) or getattr(change, "message", None)
    if isinstance(change, changes.InSubAgent):
        yield from _results_in(change.change, f"{prefix}{change.call_id}/")
    elif isinstance(result, ToolResultMessage):
        yield prefix + result.tool_call_id, result


def _ending_of(result: ToolResultMessage) -> str:
    if not result.is_error:
        return "succeeded"
    if result.interrupted or OUTCOME_UNKNOWN in result.text:
        return "unknown"
    return "not run" if result.denied else "failed"
