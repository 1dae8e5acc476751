"""A server's questions to the user, which the protocol calls elicitation."""

import asyncio
import json
from collections.abc import Callable, Mapping
from typing import Any

from mcp import types

from cyclops.mcp._client.peer import Peer
from cyclops.toolkit import ToolError, maybe_await, run_in_thread, to_plain
from cyclops.toolkit._addons import SchemaParameters, describe_error, is_async, log

OnElicitation = Callable[[dict[str, Any]], object]

TOO_LATE = "The server had stopped waiting for the user's answer."


def question_of(params: types.ElicitRequestParams, peer: Peer) -> dict[str, Any]:
    """What a person is shown: a form to fill in, or a page to visit."""
    question: dict[str, Any] = {"server": peer.name, "message": peer.redacted(params.message)}
    if isinstance(params, types.ElicitRequestURLParams):
        return question | {"url": params.url}
    return question | {"requested_schema": params.requested_schema}


def result_of(answer: object, question: Mapping[str, Any]) -> types.ElicitResult:
    """Raises `ToolError` for an answer that does not fit the form."""
    if isinstance(answer, str):  # Text comes from a command line or a plain input box.
        answer = _from_text(answer.strip())
    if answer is None or answer is False:
        return types.ElicitResult(action="decline")
    if answer is not True and not isinstance(answer, Mapping):
        raise ToolError("An answer must be an object of the form's fields, yes or no.")
    if "url" in question:
        return types.ElicitResult(action="accept")
    schema = question["requested_schema"]
    fields = {k: v for k, v in (schema.get("properties") or {}).items() if isinstance(v, dict)}
    defaults = {name: field.get("default") for name, field in fields.items()}
    values = {} if answer is True else to_plain(answer)
    content = {k: v for given in (defaults, values) for k, v in given.items() if v is not None}
    checked = SchemaParameters({**schema, "additionalProperties": False}).parse(content)
    return types.ElicitResult(action="accept", content=checked)


def _from_text(text: str) -> object:
    if text.lower() in ("y", "yes", "n", "no"):
        return text.lower().startswith("y")
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return text


class Questions:
    """Puts questions to the program's callback, on the event loop of a call that is waiting."""

    def __init__(self, callback: OnElicitation, peer: Peer) -> None:
        self._callback, self._peer = callback, peer
        self._callers: list[asyncio.AbstractEventLoop] = []
        self._open: set[asyncio.Future[object]] = set()
        self._one_at_a_time = asyncio.Lock()
        self.abandoned = 0

    def call_began(self, loop: asyncio.AbstractEventLoop) -> None:
        self._callers.append(loop)

    def call_ended(self, loop: asyncio.AbstractEventLoop) -> None:
        self._callers.remove(loop)
        if not self._callers:  # An older server does not say which call a question belongs to.
            for asking in self._open:
                asking.cancel()

    @property
    def is_asking(self) -> bool:
        return bool(self._open)

    async def ask(self, context: object, params: types.ElicitRequestParams) -> types.ElicitResult:
        question = question_of(params, self._peer)
        async with self._one_at_a_time:
            if not self._callers:
                return types.ElicitResult(action="cancel")
            asking = asyncio.wrap_future(
                asyncio.run_coroutine_threadsafe(self._call_back(question), self._callers[-1])
            )
            self._open.add(asking)
            try:
                with self._peer.clock.stopped():
                    await asyncio.wait([asking])
                if not asking.cancelled():
                    return result_of(asking.result(), question)
            except asyncio.CancelledError:
                self.abandoned += 1
                raise
            except Exception as error:  # The SDK would send its text to the server.
                reason = describe_error(error)
                log.warning("A question of %r got no answer: %s", self._peer.name, reason)
            finally:
                self._open.discard(asking)
                asking.cancel()
            return types.ElicitResult(action="cancel")

    async def _call_back(self, question: dict[str, Any]) -> object:
        callback, shown = self._callback, to_plain(question)
        return await maybe_await(
            callback(shown) if is_async(callback) else run_in_thread(lambda: callback(shown))
        )
