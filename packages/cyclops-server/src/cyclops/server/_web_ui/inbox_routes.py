"""The inbox of pending calls. Of another user's conversation it shows only what deciding needs."""

from typing import Any

from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from cyclops.core import ConfigurationError
from cyclops.server._conversations import prefix_of
from cyclops.server._decisions import Record
from cyclops.server._http.bodies import Body, ExactBody, Json, json_response, parsed, read_body
from cyclops.server._http.failures import Refusal
from cyclops.server._http.guard import user_of
from cyclops.server._runs.answers import RawDecision
from cyclops.server._runs.manager import Runs
from cyclops.server._runs.middleware import digest_of_patch
from cyclops.server._runs.submission import Submission
from cyclops.server._web_ui.call_views import as_json_text, call_view, visible_record
from cyclops.server._web_ui.views import untrusted_text

_PAGE_SIZE = 50
_MAX_CHECKED = 200


class _Decision(Body):
    """The other keys are those of `_Answer` or of a `Verdict`."""

    model_config = Body.model_config | {"extra": "allow"}

    patch_digest: str | None = None


class _Answer(ExactBody):
    answer: Any


def inbox_routes(runs: Runs) -> list[Route]:
    permissions = runs.permissions

    async def list_calls(request: Request) -> Response:
        """A page may be short, or empty, and still have a `next`."""
        user, after = user_of(request), request.query_params.get("after")
        prefix = prefix_of(user if permissions.only_owners_decide else None)
        page: list[Json] = []
        # The first batch fills the page of a user who may decide everything.
        for limit in _PAGE_SIZE + 1, _MAX_CHECKED - _PAGE_SIZE - 1:
            batch = await runs.runner.list_approvals(prefix=prefix, limit=limit, after=after)
            for info in batch:
                record = Record.of_pending(info)
                if await permissions.may_decide(user, record.owner, record.call):
                    if len(page) == _PAGE_SIZE:
                        return json_response({"pending": page, "next": after})
                    page.append(call_view(record, user))
                after = info.cursor
            if len(batch) < limit:
                return json_response({"pending": page, "next": None})
        return json_response({"pending": page, "next": after})

    async def evidence_for(record: Record, user: str) -> Json:
        snapshot = await runs.snapshot(runs.session(record.owner, record.thread))
        call = next(
            (c for c in snapshot.saved.pending_approvals if c.id == record.call.id), record.call
        )
        evidence = untrusted_text(snapshot.saved, call.tool_call_id)
        evidence["argumentsText"] = as_json_text(call.arguments)
        evidence["canApproveAlways"] = await permissions.may_approve_always(
            user, record.owner, call
        )
        evidence["alwaysCovers"] = [value for cause in call.reasons for value in cause.covers or ()]
        if patch := await runs.agents.patch_of(
            snapshot.session, snapshot.run and snapshot.run.data, call
        ):
            evidence |= {"patch": patch, "patchDigest": digest_of_patch(patch)}
        if call.kind == "approval":
            evidence["repeats"] = [
                call_view(r, user) for r in await runs.decisions.repeats_of(record)
            ]
        return evidence

    async def show_call(request: Request) -> Response:
        record, user = await visible_record(runs, request), user_of(request)
        if not record.decided_at:
            pending = await runs.runner.pending_approvals(record.session_id)
            if record.call.id in [call.id for call in pending]:
                return json_response(call_view(record, user) | await evidence_for(record, user))
            record = await visible_record(runs, request)
        return json_response(call_view(record, user) | {"patch": record.shown})

    async def decide(request: Request) -> Response:
        body, user = await read_body(request, _Decision), user_of(request)
        given = body.model_extra or {}
        is_answer = "answer" in given
        raw = RawDecision(
            parsed(_Answer, given).answer if is_answer else given, is_result=is_answer
        )
        if not (record := await visible_record(runs, request)).decided_at:
            submission = Submission(
                raw_decisions={record.call.id: raw}, shown_patch=body.patch_digest
            )
            try:
                await runs.accept(runs.session(record.owner, record.thread), user, submission)
                return json_response({"call": call_view(await visible_record(runs, request), user)})
            except (Refusal, ConfigurationError):
                if not (record := await visible_record(runs, request)).decided_at:
                    raise
        by = f" by {record.decided_by}" if record.decided_by else ""
        error = f"Your decision was not used: this call was already {record.outcome}{by}."
        return json_response({"error": error, "call": call_view(record, user)}, 409)

    return [
        Route("/api/inbox", list_calls),
        Route("/api/inbox/{id}", show_call),
        Route("/api/inbox/{id}", decide, methods=["POST"]),
    ]
