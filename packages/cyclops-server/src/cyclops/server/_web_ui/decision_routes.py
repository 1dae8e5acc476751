"""The record of decisions: searching it, exporting it, and withdrawing an "always"."""

import csv
import io
import json
import re
from collections.abc import AsyncIterator
from datetime import UTC, datetime

from starlette.requests import Request
from starlette.responses import Response, StreamingResponse
from starlette.routing import Route

from cyclops.core import Agent
from cyclops.core._addons import SessionHandle
from cyclops.server._decisions import Record
from cyclops.server._http.bodies import json_response
from cyclops.server._http.failures import Refusal
from cyclops.server._http.guard import user_of
from cyclops.server._runs.manager import Runs
from cyclops.server._web_ui.call_views import call_view, visible_record

_PAGE_SIZE = 50
_READ_AT_ONCE = 200
_MAX_SEARCHED = 10_000
_NEWEST = (10**17, 0)
_CSV_HEADER = (
    "id", "owner", "tool", "asked_at", "asked", "why_it_waited", "decision", "decided_by",
    "decided_at", "approved", "diff_shown", "denial_reason", "ending", "ended_at", "withdrawn_by",
    "withdrawn_at",
)  # fmt: skip


def decision_routes(runs: Runs) -> list[Route]:
    permissions = runs.permissions

    async def walk(request: Request, before: tuple[int, int]) -> AsyncIterator[tuple[Record, bool]]:
        """Each record from the latest on, and whether the request wants it and may see it."""
        user, words = user_of(request), set(request.query_params.get("q", "").casefold().split())
        owner = user if permissions.only_owners_decide else None
        while batch := await runs.decisions.latest(owner, before, _READ_AT_ONCE):
            for record in batch:
                is_wanted = _has_words(record, words) and await permissions.may_decide(
                    user, record.owner, record.call
                )
                yield record, is_wanted
            before = batch[-1].decided_at, batch[-1].seq

    async def list_decisions(request: Request) -> Response:
        after = request.query_params.get("after")
        if after is not None and not re.fullmatch(r"[0-9]{1,18}:[0-9]{1,18}", after):
            raise Refusal(400, "after takes the value of next from an earlier page.")
        time, _, seq = (after or "").partition(":")
        page, searched, last = list[Record](), 0, None
        async for record, is_wanted in walk(request, (int(time), int(seq)) if after else _NEWEST):
            if (is_wanted and len(page) == _PAGE_SIZE) or searched == _MAX_SEARCHED:
                break
            if is_wanted:
                page.append(record)
            searched, last = searched + 1, record
        else:
            last = None
        views = [call_view(record, user_of(request)) for record in page]
        return json_response({"decisions": views, "next": last and f"{last.decided_at}:{last.seq}"})

    async def export(request: Request) -> Response:
        async def lines() -> AsyncIterator[str]:
            yield "\ufeff" + _csv_line(_CSV_HEADER)  # Excel reads UTF-8 only after this mark.
            async for record, is_wanted in walk(request, _NEWEST):
                if is_wanted:
                    yield _csv_line(_cells(record))

        headers = {"content-disposition": 'attachment; filename="decisions.csv"'}
        return StreamingResponse(lines(), media_type="text/csv", headers=headers)

    async def withdraw(request: Request) -> Response:
        record = await visible_record(runs, request)
        if "always" not in (record.outcome or ""):
            raise Refusal(400, "This call was not approved for later ones.")
        session = runs.session(record.owner, record.thread)
        await runs.stop(session)  # A run under way would go on using it.
        saved = SessionHandle(Agent(session=session))
        await saved.read()
        if saved.message_count:  # Otherwise the conversation has been deleted.
            saved.withdraw_always(record.call.id)
            await saved.save()
        await runs.decisions.note_withdrawn(record.call.id, user_of(request))
        return json_response(
            {"call": call_view(await visible_record(runs, request), user_of(request))}
        )

    return [
        Route("/api/decisions", list_decisions),
        Route("/api/decisions.csv", export),
        Route("/api/decisions/{id}/withdraw", withdraw, methods=["POST"]),
    ]


def _has_words(record: Record, words: set[str]) -> bool:
    """Ids and times are not searched as text, because they have most short numbers in them."""
    if not words:
        return True
    cells = dict(zip(_CSV_HEADER, _cells(record), strict=True))
    id = cells.pop("id")
    times = [cells.pop(name) for name in _CSV_HEADER if name.endswith("_at")]
    exact = {id, *(time[:7] for time in times), *(time[:10] for time in times)}
    text = " ".join(cells.values()).casefold()
    return all(word in exact or word in text for word in words)


def _cells(record: Record) -> tuple[str, ...]:
    """In the order of `_CSV_HEADER`."""
    call, approved = record.call, record.approved_arguments
    cells = (
        *(call.id, record.owner, call.name, _iso(record.created_at)),
        *(json.dumps(call.arguments, ensure_ascii=False), call.reason, record.outcome),
        *(record.decided_by, _iso(record.decided_at)),
        None if approved is None else json.dumps(approved, ensure_ascii=False),
        *(record.shown, record.denial_reason, record.ending, _iso(record.ended_at)),
        *(record.withdrawn_by, _iso(record.withdrawn_at)),
    )
    return tuple(cell or "" for cell in cells)


def _iso(milliseconds: int | None) -> str:
    time = milliseconds and datetime.fromtimestamp(milliseconds / 1000, UTC)
    return time.isoformat(timespec="seconds") if time else ""


def _csv_line(cells: tuple[str, ...]) -> str:
    """A spreadsheet would run a cell that starts like a formula."""
    line = io.StringIO()
    csv.writer(line).writerow(
        f"'{cell}" if re.match(r"\s*[=+@-]", cell) else cell for cell in cells
    )
    return line.getvalue().encode(errors="replace").decode()
