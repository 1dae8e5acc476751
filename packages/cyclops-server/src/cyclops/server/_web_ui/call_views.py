"""A call's record as the API gives it, and finding one that a user may see."""

import json
import re
from typing import Any

from starlette.requests import Request

from cyclops.server._decisions import Record
from cyclops.server._http.bodies import Json
from cyclops.server._http.failures import Refusal
from cyclops.server._http.guard import user_of
from cyclops.server._runs.manager import Runs
from cyclops.toolkit import to_plain


async def visible_record(runs: Runs, request: Request) -> Record:
    """A call that the user may not decide counts as missing, so that ids cannot be probed."""
    id = request.path_params["id"]
    record = await runs.decisions.by_id(id) if re.fullmatch(r"[\w-]{1,64}", id) else None
    if not (
        record and await runs.permissions.may_decide(user_of(request), record.owner, record.call)
    ):
        raise Refusal(404, "There is no such call in your inbox.")
    return record


def call_view(record: Record, user: str) -> Json:
    call, approved = record.call, record.approved_arguments
    return {
        **{key: getattr(call, key) for key in ("id", "name", "arguments", "reason", "kind")},
        "fields": fields_of(call.arguments, approved),
        "owner": record.owner,
        "conversation": record.thread if record.owner == user else None,
        "heldAt": record.created_at,
        "decidedAt": record.decided_at or None,
        "decidedBy": record.decided_by,
        "outcome": record.outcome,
        "approvedArguments": approved,
        "denialReason": record.denial_reason,
        "ending": record.ending,
        "endedAt": record.ended_at,
        "withdrawnBy": record.withdrawn_by,
    }


def fields_of(asked: Json, ran: Json | None = None) -> list[Json]:
    """Each argument as text, with `ran` if an edit changed it. JavaScript would round a long id."""
    fields = []
    for name in {**asked, **(ran or {})}:
        field = {"name": name, "asked": as_text(asked[name]) if name in asked else None}
        if ran is not None and (name in asked, asked.get(name)) != (name in ran, ran.get(name)):
            field["ran"] = as_text(ran[name]) if name in ran else None
        fields.append(field)
    return fields


def as_text(value: Any) -> str:
    return value if isinstance(value, str) else as_json_text(value)


def as_json_text(value: Any) -> str:
    return json.dumps(value, indent=2, ensure_ascii=False, default=to_plain)
