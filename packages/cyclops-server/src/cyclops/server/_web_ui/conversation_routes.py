"""The web UI's routes for the caller's own conversations."""

import base64
import contextlib
import re
import uuid
from typing import Annotated, Any
from urllib.parse import quote

from pydantic import Field
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from cyclops.core import ConfigurationError, TextContent
from cyclops.core._addons import forked_entry
from cyclops.server._conversations import ThreadInfo, list_threads
from cyclops.server._http.bodies import Body, EventStream, at_most, json_response, read_body
from cyclops.server._http.failures import Refusal
from cyclops.server._http.guard import user_of
from cyclops.server._runs.manager import Runs
from cyclops.server._runs.notes import is_prompt, saved_id
from cyclops.server._runs.submission import (
    MAX_ATTACHMENTS,
    SHOWN_IMAGE_TYPES,
    Block,
    ClientPrompt,
    Id,
    Submission,
    attachment,
)
from cyclops.server._web_ui.timeline import timeline
from cyclops.server._web_ui.views import files_of
from cyclops.server._web_ui.watch import watch
from cyclops.toolkit import run_in_thread

_PAGE_SIZE = 50
_SEARCHED_AT_ONCE = 5_000
_MISSING = "You have no conversation with this id."


class _File(Body):
    data: str
    mime_type: str = ""
    name: str | None = None


class _NewMessage(Body):
    id: Id
    text: str | None = None
    files: Annotated[list[_File], at_most(MAX_ATTACHMENTS)] = Field(default_factory=list)
    revises: Id | None = None  # An earlier message to edit or, with no text, to answer again.
    kept_files: Annotated[list[int], at_most(MAX_ATTACHMENTS)] | None = None

    def blocks(self) -> list[Block]:
        files = [attachment(file.data, file.mime_type, file.name) for file in self.files]
        return [TextContent(text=self.text or ""), *files]

    def submission(self) -> Submission:
        if self.revises is None:
            return Submission([ClientPrompt(self.id, self.blocks)])
        return Submission(
            revises=self.revises,
            revised_text=self.text,
            kept_files=self.kept_files,
            request_id=self.id,
        )


class _Fork(Body):
    at: int | None = None


class _Title(Body):
    title: str


def conversation_routes(runs: Runs) -> list[Route]:
    async def list_conversations(request: Request) -> Response:
        user, after = user_of(request), request.query_params.get("after", f"{10**17}:")
        if (cursor := re.fullmatch(r"(\d{1,18}):([!-~]*)", after)) is None:
            raise Refusal(400, "after takes the value of next from an earlier page.")
        words = request.query_params.get("q", "").casefold().split()
        limit = _SEARCHED_AT_ONCE if words else _PAGE_SIZE + 1
        read = await list_threads(runs.store, user, (int(cursor[1]), cursor[2]), limit)
        # A conversation has no title if all of its prompts were refused.
        found = [t for t in read if t.title and all(word in t.title.casefold() for word in words)]
        last: ThreadInfo | None = read[-1] if len(read) == limit else None
        last = found[_PAGE_SIZE - 1] if len(found) > _PAGE_SIZE else last
        page = [
            {"id": t.id, "title": t.title, "updatedAt": t.updated_at, "waiting": t.waiting}
            for t in found[:_PAGE_SIZE]
        ]
        following = last and f"{last.updated_at}:{last.id}"
        return json_response({"user": user, "conversations": page, "next": following})

    async def events(request: Request) -> Response:
        return EventStream(watch(runs, runs.session_in(request)))

    async def send(request: Request) -> Response:
        submission = (await read_body(request, _NewMessage)).submission()
        stream = await runs.accept(runs.session_in(request), user_of(request), submission)
        del submission
        await stream.started()
        return json_response({}, 202)

    async def steer(request: Request) -> Response:
        """If the run has ended meanwhile, the message starts the next."""
        body = await read_body(request, _NewMessage)
        submission = Submission([ClientPrompt(body.id, body.blocks)], steers=True)
        await (await runs.accept(runs.session_in(request), user_of(request), submission)).started()
        return json_response({}, 202)

    async def unqueue(request: Request) -> Response:
        session, id = runs.session_in(request), request.path_params["message"]
        # Any other id could name the run itself.
        if not re.fullmatch("[0-9a-f]{24}", id):
            raise Refusal(404, "There is no such message in the queue.")
        with contextlib.suppress(ConfigurationError):  # It is gone already.
            await runs.runner.abort(session.id, id)
        return json_response({})

    async def stop(request: Request) -> Response:
        """The messages that were queued are given back, since the run will not read them."""
        before = await runs.snapshot(session := runs.session_in(request))
        if not await runs.stop(session):
            return json_response({"stopped": False})
        queued: list[Any] = [
            q.message for q in before.saved.queued.values() if is_prompt(q.message)
        ]
        after = await runs.snapshot(session) if queued else before
        added = after.saved.messages[len(before.saved.messages) :]
        unread = [message.text for message in queued if message not in added]
        return json_response({"stopped": True} | ({"unread": unread} if unread else {}))

    async def retry(request: Request) -> Response:
        stream = await runs.accept(
            runs.session_in(request), user_of(request), Submission(retry=True)
        )
        await stream.started()
        if stream.is_repeat:
            raise Refusal(409, "There is nothing to retry. Send a message.")
        return json_response({}, 202)

    async def fork(request: Request) -> Response:
        body, session = await read_body(request, _Fork), runs.session_in(request)
        if not (entries := await session.read()):
            raise Refusal(404, _MISSING)
        copy = runs.session(session.owner, uuid.uuid4().hex)
        await copy.append(0, await run_in_thread(lambda: forked_entry(entries, body.at)), "")
        await copy.move_to_top(
            f"{(await session.saved_title()).removesuffix(' (fork)')[:73]} (fork)"
        )
        return json_response({"id": copy.thread}, 201)

    async def rename(request: Request) -> Response:
        if not await runs.session_in(request).rename((await read_body(request, _Title)).title):
            raise Refusal(404, _MISSING)
        return json_response({})

    async def delete(request: Request) -> Response:
        session = runs.session_in(request)
        await runs.stop(session)
        if not await session.delete():
            raise Refusal(404, _MISSING)
        return json_response({})

    async def show_timeline(request: Request) -> Response:
        session = runs.session_in(request)
        entries, decided = await session.read_from(0), await runs.decisions.of_session(session.id)
        return json_response({"runs": await run_in_thread(lambda: timeline(entries, decided))})

    async def show_file(request: Request) -> Response:
        messages = (await runs.snapshot(runs.session_in(request))).saved.messages
        number = request.path_params["number"]
        for position, message in enumerate(messages):
            if saved_id(position, message) == request.path_params["message"]:
                for file in files_of(message)[number : number + 1]:
                    return _file_response(file)
        raise Refusal(404, "This file is no longer in the conversation.")

    one = "/api/conversations/{id}"
    return [
        Route("/api/conversations", list_conversations),
        Route(one, delete, methods=["DELETE"]),
        Route(f"{one}/events", events),
        Route(f"{one}/timeline", show_timeline),
        Route(f"{one}/files/{{message}}/{{number:int}}", show_file),
        Route(f"{one}/messages", send, methods=["POST"]),
        Route(f"{one}/steer", steer, methods=["POST"]),
        Route(f"{one}/queued/{{message}}", unqueue, methods=["DELETE"]),
        Route(f"{one}/stop", stop, methods=["POST"]),
        Route(f"{one}/retry", retry, methods=["POST"]),
        Route(f"{one}/fork", fork, methods=["POST"]),
        Route(f"{one}/title", rename, methods=["POST"]),
    ]


def _file_response(file: Any) -> Response:
    """A browser shows only pictures and plain text. Anything else could run as this site's page."""
    name = quote(getattr(file, "name", None) or "file", safe="", errors="replace")
    content, media_type = base64.b64decode(file.data), file.mime_type
    if getattr(file, "kind", None) == "text":
        content, media_type = file.read_text().encode(errors="replace"), "text/plain"
    is_shown = media_type in (*SHOWN_IMAGE_TYPES, "text/plain")
    disposition = f"{'inline' if is_shown else 'attachment'}; filename*=UTF-8''{name}"
    media_type = media_type if is_shown else "application/octet-stream"
    return Response(content, headers={"content-disposition": disposition}, media_type=media_type)
