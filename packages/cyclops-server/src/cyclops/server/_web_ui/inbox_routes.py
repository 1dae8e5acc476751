"""The inbox of pending calls. Of another user's conversation it shows only what deciding needs."""

import asyncio
import re
from typing import Any

from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from cyclops.core._addons import replay
from cyclops.memory._addons import InboxCall, ServedIndex
from cyclops.server._http.bodies import Body, Json, json_response, read_body
from cyclops.server._http.failures import Busy, Refusal
from cyclops.server._http.guard import user_of
from cyclops.server._runs.manager import Runs
from cyclops.server._runs.submission import Reply, Submission
from cyclops.server._web_ui.views import untrusted_text
from cyclops.toolkit import run_in_thread

_PAGE_SIZE, _SCAN = 50, 500
_DECIDED, _DECIDED_SCAN = 10, 50
_BUSY_TRIES, _BUSY_WAIT_S = 20, 0.25


class _Decision(Body):
    """An `answer`, or the fields of a `Verdict`."""

    model_config = Body.model_config | {"extra": "allow"}

    answer: Any = None


def inbox_routes(runs: Runs) -> list[Route]:
    index = ServedIndex(runs.store)

    async def visible_call(request: Request) -> InboxCall:
        """A call that the user may not decide counts as missing, so that ids cannot be probed."""
        id = request.path_params["id"]
        entry = await index.call_by_id(id) if re.fullmatch(r"[\w-]{1,64}", id) else None
        if entry is None or not await runs.may_decide(user_of(request), entry.owner, entry.call):
            raise Refusal(404, "There is no such call in your inbox.")
        return entry

    async def list_calls(request: Request) -> Response:
        user, cursor = user_of(request), request.query_params.get("after", "0")
        if not re.fullmatch(r"[0-9]{1,18}", cursor):
            raise Refusal(400, "after takes the value of next from an earlier page.")
        owner = user if runs.only_owners_decide else None
        pending, after, size = list[InboxCall](), int(cursor), _PAGE_SIZE + 1
        while len(pending) <= _PAGE_SIZE and (
            batch := await index.pending_calls(owner, after, size)
        ):
            pending += [
                entry for entry in batch if await runs.may_decide(user, entry.owner, entry.call)
            ]
            if len(batch) < size:
                break
            after, size = batch[-1].seq, _SCAN
        latest = await index.decided_calls(owner, _DECIDED_SCAN)
        decided = [
            entry for entry in latest if await runs.may_decide(user, entry.owner, entry.call)
        ]
        return json_response(
            {
                "pending": [_view(entry, user) for entry in pending[:_PAGE_SIZE]],
                "next": str(pending[_PAGE_SIZE - 1].seq) if len(pending) > _PAGE_SIZE else None,
                "decided": [_view(entry, user) for entry in decided[:_DECIDED]],
            }
        )

    async def show_call(request: Request) -> Response:
        entry, evidence = await visible_call(request), Json()
        if not entry.decided_at:
            session = runs.session(entry.owner, entry.thread)
            entries = await session.read()
            saved = await run_in_thread(lambda: replay(entries))
            if call := next((c for c in saved.pending_approvals if c.id == entry.call.id), None):
                evidence = untrusted_text(saved, call.tool_call_id)
                evidence["canApproveAlways"] = await runs.may_approve_always(
                    user_of(request), entry.owner, call
                )
                if patch := await runs.patch_of(session, entry.call):
                    evidence["patch"] = patch
            else:
                await session.close_call(entry.call.id)
                entry = await visible_call(request)
        return json_response(_view(entry, user_of(request)) | evidence)

    async def decide(request: Request) -> Response:
        body, user = await read_body(request, _Decision), user_of(request)
        is_answer = "answer" in body.model_fields_set
        reply = Reply(body.answer if is_answer else body.model_extra, is_result=is_answer)
        # The run that paused, or one that another call of it resumed, may be about to end.
        for _ in range(_BUSY_TRIES):
            if (entry := await visible_call(request)).decided_at:
                by = f" by {entry.decided_by}" if entry.decided_by else ""
                error = f"This call was already {entry.outcome}{by}."
                return json_response({"error": error, "call": _view(entry, user)}, 409)
            session = runs.session(entry.owner, entry.thread)
            try:
                run = await runs.start(session, user, Submission(replies={entry.call.id: reply}))
            except Busy:
                await asyncio.sleep(_BUSY_WAIT_S)
            else:
                if not run.is_repeat:
                    return json_response({"call": _view(await visible_call(request), user)})
        raise Refusal(409, "Its conversation is busy with another call. Try again in a moment.")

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
