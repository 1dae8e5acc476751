"""The routes for AG-UI and the AI SDK."""

import contextlib
from collections.abc import AsyncGenerator
from typing import Any

from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from cyclops.core import AssistantMessage, PendingApproval
from cyclops.memory._addons import CURRENT_NOTE
from cyclops.server._conversations import ServedSession
from cyclops.server._http.bodies import KEEP_ALIVE, EventStream, json_response, read_body
from cyclops.server._http.guard import user_of
from cyclops.server._protocols.ag_ui import AgUiWriter, RunInput
from cyclops.server._protocols.ai_sdk import HEADERS, AiSdkWriter, ChatRequest, ui_messages
from cyclops.server._runs.manager import Runs, is_under_way
from cyclops.server._runs.stream import Stream


def protocol_routes(runs: Runs) -> list[Route]:
    async def saved_state(
        session: ServedSession,
    ) -> tuple[list[Any], list[PendingApproval], Stream | None]:
        """The replies of a run under way are left out, because its stream sends them all."""
        run, saved = await runs.latest_run(session), await runs.saved(session)
        if not (run and is_under_way(run)):
            return saved.messages, saved.pending_approvals, None
        messages, is_current = saved.messages, saved.notes.get(CURRENT_NOTE, {}).get("id") == run.id
        start = saved.run_start if is_current else len(messages)
        while start < len(messages) and not isinstance(messages[start], AssistantMessage):
            start += 1
        return messages[:start], [], runs.stream(session, run.id, start if is_current else 0)

    async def ag_ui(request: Request) -> Response:
        body, user = await read_body(request, RunInput), user_of(request)
        session, writer = runs.session(user, body.thread_id), AgUiWriter(body)
        if body.messages or body.resume:
            return EventStream(_chunks(writer, await runs.start(session, user, body.submission())))
        # A client with no messages has just been loaded. It gets the history, and any live run.
        messages, pending, run = await saved_state(session)
        if run is not None:
            return EventStream(_chunks(writer, run, writer.snapshot(messages)))
        history, end = writer.snapshot(messages), await runs.permissions.paused_at(user, pending)
        text = writer.opening() + history + writer.write([end])
        return Response(text, media_type=EventStream.media_type)

    async def ai_sdk(request: Request) -> Response:
        body, user = await read_body(request, ChatRequest), user_of(request)
        run = await runs.start(runs.session(user, body.id), user, body.submission())
        return EventStream(_chunks(AiSdkWriter(body), run), HEADERS)

    async def ai_sdk_history(request: Request) -> Response:
        user = user_of(request)
        messages, pending, _ = await saved_state(runs.session(user, request.path_params["id"]))
        return json_response(
            ui_messages(messages, (await runs.permissions.paused_at(user, pending)).decidable)
        )

    async def ai_sdk_stream(request: Request) -> Response:
        _, _, run = await saved_state(runs.session(user_of(request), request.path_params["id"]))
        if run is None:
            return Response(status_code=204)
        return EventStream(_chunks(AiSdkWriter(None), run), HEADERS)

    return [
        Route("/ag-ui", ag_ui, methods=["POST"]),
        Route("/ai-sdk", ai_sdk, methods=["POST"]),
        Route("/ai-sdk/{id}", ai_sdk_history),
        Route("/ai-sdk/{id}/stream", ai_sdk_stream),
    ]


async def _chunks(
    writer: AgUiWriter | AiSdkWriter, run: Stream, history: str = ""
) -> AsyncGenerator[str, None]:
    yield writer.opening() + history
    async with contextlib.aclosing(run.batches()) as batches:
        async for steps in batches:
            yield writer.write(steps) if steps else KEEP_ALIVE
