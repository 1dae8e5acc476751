"""The routes for AG-UI and the AI SDK."""

import contextlib
from collections.abc import AsyncGenerator

from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from cyclops.core import ConfigurationError
from cyclops.server._decisions import Record
from cyclops.server._http.bodies import KEEP_ALIVE, EventStream, json_response, read_body
from cyclops.server._http.failures import Refusal, refusal_for
from cyclops.server._http.guard import user_of
from cyclops.server._protocols.ag_ui import AgUiWriter, RunInput
from cyclops.server._protocols.ai_sdk import HEADERS, AiSdkWriter, answer_id
from cyclops.server._protocols.ai_sdk_history import by_reply, ui_messages
from cyclops.server._protocols.ai_sdk_request import ChatRequest
from cyclops.server._runs.manager import Runs, Snapshot
from cyclops.server._runs.notes import prompt_ids
from cyclops.server._runs.steps import End
from cyclops.server._runs.stream import Stream
from cyclops.toolkit import run_in_thread


def protocol_routes(runs: Runs) -> list[Route]:
    async def owners_decisions(snapshot: Snapshot) -> dict[str, list[Record]]:
        """A sub-agent's call that only others may decide is not shown to the owner."""
        owner = snapshot.session.owner
        records = await runs.decisions.of_session(snapshot.session.id)
        if not any(record.is_inner for record in records.values()):
            return {}
        may_decide = runs.permissions.may_decide
        own = [r for r in records.values() if await may_decide(owner, owner, r.call)]
        return by_reply(snapshot.saved, own)

    async def ag_ui(request: Request) -> Response:
        body, user = await read_body(request, RunInput, has_history=True), user_of(request)
        session, writer = runs.session(user, body.thread_id), AgUiWriter(body)
        if not (body.messages or body.resume):  # The client has just been loaded.
            snapshot = await runs.started_snapshot(session)
            return EventStream(
                _chunks(writer, await runs.reconnect(snapshot, len(snapshot.saved.messages)))
            )
        try:
            stream = await runs.accept(session, user, body.submission())
        except (Refusal, ConfigurationError) as error:
            if not body.resume or refusal_for(error).status not in (400, 403):
                raise
            # The protocol has a bad resume end in an error event, and the interrupts stay open.
            text = writer.opening() + writer.write([End(str(refusal_for(error)))])
            return Response(text, media_type=EventStream.media_type)
        del body
        await stream.started()
        return EventStream(_chunks(writer, stream))

    async def ai_sdk(request: Request) -> Response:
        body, user = await read_body(request, ChatRequest, has_history=True), user_of(request)
        stream = await runs.accept(runs.session(user, body.id), user, body.submission())
        writer = _writer_for(body)
        del body
        await stream.started()
        return EventStream(_chunks(writer, stream), HEADERS)

    async def ai_sdk_history(request: Request) -> Response:
        snapshot = await runs.started_snapshot(session := runs.session_in(request))
        is_paused = snapshot.saved.pending_approvals and not snapshot.is_running
        pending = await runs.runner.pending_approvals(session.id) if is_paused else []
        end = await runs.permissions.paused_at(session.owner, pending)
        decided = await owners_decisions(snapshot)
        return await run_in_thread(lambda: json_response(ui_messages(snapshot.saved, end, decided)))

    async def ai_sdk_stream(request: Request) -> Response:
        """The last answer, whole, also if it has ended: the client may have dropped before that."""
        snapshot = await runs.started_snapshot(runs.session_in(request))
        if not (ids := prompt_ids(snapshot.saved.messages, snapshot.saved.notes)):
            return Response(status_code=204)
        stream = await runs.reconnect(snapshot, max(ids) + 1)
        writer = AiSdkWriter(answer_id(ids[max(ids)]), decided=await owners_decisions(snapshot))
        return EventStream(_chunks(writer, stream), HEADERS)

    return [
        Route("/ag-ui", ag_ui, methods=["POST"]),
        Route("/ai-sdk", ai_sdk, methods=["POST"]),
        Route("/ai-sdk/{id}", ai_sdk_history),
        Route("/ai-sdk/{id}/stream", ai_sdk_stream),
    ]


def _writer_for(body: ChatRequest) -> AiSdkWriter:
    reply, later = body.latest
    if reply and not later:
        return AiSdkWriter(reply.id, reply.parts)
    return AiSdkWriter(answer_id(later[-1].id if later else ""))


async def _chunks(writer: AgUiWriter | AiSdkWriter, stream: Stream) -> AsyncGenerator[str, None]:
    yield writer.opening(stream)
    async with contextlib.aclosing(stream.batches()) as batches:
        async for steps in batches:
            yield writer.write(steps) if steps else KEEP_ALIVE
