"""The inbox of pending calls. Of another user's conversation it shows only what deciding needs."""

import re
from typing import Any

from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from cyclops.core import ConfigurationError
from cyclops.server._conversations import InboxCall, ServedIndex, owner_and_thread, prefix_of
from cyclops.server._http.bodies import Body, Json, json_response, read_body
from cyclops.server._http.failures import Refusal
from cyclops.server._http.guard import user_of
from cyclops.server._runs.manager import Runs
from cyclops.server._runs.submission import Reply, Submission
from cyclops.server._web_ui.views import untrusted_text

_PAGE_SIZE, _SCAN = 50, 500
_DECIDED, _DECIDED_SCAN = 10, 50


class _Decision(Body):
    """An `answer`, or the fields of a `Verdict`."""

    model_config = Body.model_config | {"extra": "allow"}

    answer: Any = None


def inbox_routes(runs: Runs) -> list[Route]:
    index, permissions = ServedIndex(runs.store), runs.permissions

    async def visible_call(request: Request) -> InboxCall:
        """A call that the user may not decide counts as missing, so that ids cannot be probed."""
        id = request.path_params["id"]
        entry = await index.call_by_id(id) if re.fullmatch(r"[\w-]{1,64}", id) else None
        if entry is None or not await permissions.may_decide(
            user_of(request), entry.owner, entry.call
        ):
            raise Refusal(404, "There is no such call in your inbox.")
        return entry

    async def list_calls(request: Request) -> Response:
        user, after = user_of(request), request.query_params.get("after")
        owner = user if permissions.only_owners_decide else None
        pending: list[tuple[InboxCall, str]] = []  # With their cursors.
        size = _PAGE_SIZE + 1
        while len(pending) <= _PAGE_SIZE:
            batch = await runs.runner.list_approvals(
                prefix=prefix_of(owner), limit=size, after=after
            )
            for info in batch:
                created_at = (
                    int(info.call.created_at.timestamp() * 1000) if info.call.created_at else 0
                )
                entry = InboxCall(*owner_and_thread(info.session_id), info.call, created_at)
                if await permissions.may_decide(user, entry.owner, entry.call):
                    pending.append((entry, info.cursor))
            if len(batch) < size:
                break
            after, size = batch[-1].cursor, _SCAN
        latest = await index.decided_calls(owner, _DECIDED_SCAN)
        decided = [
            entry for entry in latest if await permissions.may_decide(user, entry.owner, entry.call)
        ]
        return json_response(
            {
                "pending": [_view(entry, user) for entry, _ in pending[:_PAGE_SIZE]],
                "next": pending[_PAGE_SIZE - 1][1] if len(pending) > _PAGE_SIZE else None,
                "decided": [_view(entry, user) for entry in decided[:_DECIDED]],
            }
        )

    async def show_call(request: Request) -> Response:
        entry, evidence = await visible_call(request), Json()
        if not entry.decided_at:
            session = runs.session(entry.owner, entry.thread)
            if entry.call.id in [
                call.id for call in await runs.runner.pending_approvals(session.id)
            ]:
                saved = await runs.saved(session)
                call = next(
                    (c for c in saved.pending_approvals if c.id == entry.call.id), entry.call
                )
                evidence = untrusted_text(saved, call.tool_call_id)
                evidence["canApproveAlways"] = await permissions.may_approve_always(
                    user_of(request), entry.owner, call
                )
                if patch := await runs.patch_of(session, entry.call):
                    evidence["patch"] = patch
            else:
                entry = await visible_call(request)
        return json_response(_view(entry, user_of(request)) | evidence)

    async def decide(request: Request) -> Response:
        body, user = await read_body(request, _Decision), user_of(request)
        is_answer = "answer" in body.model_fields_set
        reply = Reply(body.answer if is_answer else body.model_extra, is_result=is_answer)
        if not (entry := await visible_call(request)).decided_at:
            session, id = runs.session(entry.owner, entry.thread), entry.call.id
            try:
                await runs.start(session, user, Submission(replies={id: reply}))
                return json_response({"call": _view(await visible_call(request), user)})
            except (Refusal, ConfigurationError):
                if not (entry := await visible_call(request)).decided_at:
                    raise
        by = f" by {entry.decided_by}" if entry.decided_by else ""
        error = f"This call was already {entry.outcome}{by}."
        return json_response({"error": error, "call": _view(entry, user)}, 409)

    return [
        Route("/api/inbox", list_calls),
        Route("/api/inbox/{id}", show_call),
        Route("/api/inbox/{id}", decide, methods=["POST"]),
    ]


def _view(entry: InboxCall, user: str) -> Json:
    return {
        **{key: getattr(entry.call, key) for key in ("id", "name", "arguments", "reason", "kind")},
        "owner": entry.owner,
        "conversation": entry.thread if entry.owner == user else None,
        "heldAt": entry.created_at,
        "decidedAt": entry.decided_at or None,
        "decidedBy": entry.decided_by,
        "outcome": entry.outcome,
    }
