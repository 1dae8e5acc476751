"""The web UI's routes for the caller's own conversations."""

import re
import uuid

from pydantic import Field
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from cyclops.core import TextContent
from cyclops.core._addons import forked_entry
from cyclops.server._conversations import ServedIndex, ServedSession
from cyclops.server._http.bodies import Body, EventStream, json_response, read_body
from cyclops.server._http.failures import Refusal
from cyclops.server._http.guard import user_of
from cyclops.server._runs.manager import Runs
from cyclops.server._runs.submission import ClientPrompt, Id, Submission, attachment, user_message
from cyclops.server._web_ui.timeline import timeline
from cyclops.server._web_ui.watch import watch
from cyclops.toolkit import run_in_thread

_PAGE_SIZE = 50
_MISSING = "You have no conversation with this id."


class _File(Body):
    data: str
    mime_type: str = ""
    name: str | None = None


class _NewMessage(Body):
    id: Id
    text: str | None = None
    files: list[_File] = Field(default_factory=list)
    revises: Id | None = None  # An earlier message to edit or, with no text, to answer again.

    def prompt(self) -> ClientPrompt:
        files = [attachment(file.data, file.mime_type, file.name) for file in self.files]
        return ClientPrompt(self.id, user_message([TextContent(text=self.text or ""), *files]))


class _Fork(Body):
    at: int | None = None


def conversation_routes(runs: Runs) -> list[Route]:
    index = ServedIndex(runs.store)

    def session_in(request: Request) -> ServedSession:
        return runs.session(user_of(request), request.path_params["id"])

    async def list_conversations(request: Request) -> Response:
        cursor = re.fullmatch(
            r"(\d{1,18}):([!-~]*)", request.query_params.get("after", f"{10**17}:")
        )
        if cursor is None:
            raise Refusal(400, "after takes the value of next from an earlier page.")
        found = await index.threads(user_of(request), (int(cursor[1]), cursor[2]), _PAGE_SIZE + 1)
        page = [
            {"id": t.id, "title": t.title, "updatedAt": t.updated_at, "waiting": t.waiting}
            for t in found[:_PAGE_SIZE]
            if t.title  # A conversation has no title if all of its prompts were refused.
        ]
        after = f"{found[-2].updated_at}:{found[-2].id}" if len(found) > _PAGE_SIZE else None
        return json_response({"user": user_of(request), "conversations": page, "next": after})

    async def events(request: Request) -> Response:
        return EventStream(watch(runs, session_in(request)))

    async def send(request: Request) -> Response:
        body = await read_body(request, _NewMessage)
        prompts = [] if body.revises and body.text is None else [body.prompt()]
        submission = Submission(prompts, revises=body.revises, request_id=body.id)
        await runs.start(session_in(request), user_of(request), submission)
        return json_response({}, 202)

    async def steer(request: Request) -> Response:
        """If the run has ended meanwhile, the message starts the next."""
        prompt = (await read_body(request, _NewMessage)).prompt()
        await runs.start(session_in(request), user_of(request), Submission([prompt], steers=True))
        return json_response({}, 202)

    async def stop(request: Request) -> Response:
        return json_response({"stopped": await runs.stop(session_in(request))})

    async def retry(request: Request) -> Response:
        run = await runs.start(session_in(request), user_of(request), Submission(retry=True))
        if run.is_repeat:
            raise Refusal(409, "There is nothing to retry. Send a message.")
        return json_response({}, 202)

    async def fork(request: Request) -> Response:
        body, session = await read_body(request, _Fork), session_in(request)
        if not (entries := await session.read()):
            raise Refusal(404, _MISSING)
        copy = runs.session(session.owner, uuid.uuid4().hex)
        await copy.append(0, await run_in_thread(lambda: forked_entry(entries, body.at)), "")
        await copy.touch(f"{(await session.saved_title()).removesuffix(' (fork)')[:73]} (fork)")
        return json_response({"id": copy.thread}, 201)

    async def delete(request: Request) -> Response:
        session = session_in(request)
        await runs.stop(session)
        if not await session.delete():
            raise Refusal(404, _MISSING)
        return json_response({})

    async def show_timeline(request: Request) -> Response:
        session = session_in(request)
        entries, decided = await session.read_from(0), await session.decided_calls()
        return json_response({"runs": await run_in_thread(lambda: timeline(entries, decided))})

    one = "/api/conversations/{id}"
    return [
        Route("/api/conversations", list_conversations),
        Route(one, delete, methods=["DELETE"]),
        Route(f"{one}/events", events),
        Route(f"{one}/timeline", show_timeline),
        Route(f"{one}/messages", send, methods=["POST"]),
        Route(f"{one}/steer", steer, methods=["POST"]),
        Route(f"{one}/stop", stop, methods=["POST"]),
        Route(f"{one}/retry", retry, methods=["POST"]),
        Route(f"{one}/fork", fork, methods=["POST"]),
    ]
