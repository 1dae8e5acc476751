"""JSON in and out, and server-sent events."""

import asyncio
import contextlib
import json
import re
import uuid
from collections.abc import AsyncGenerator, Iterable, Mapping
from typing import Any, NoReturn, TypeVar

from pydantic import BaseModel, BeforeValidator, ConfigDict, ValidationError
from pydantic.alias_generators import to_camel
from pydantic_core import PydanticCustomError
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from cyclops.server._http.failures import Refusal
from cyclops.toolkit import to_plain

MAX_BODY_BYTES = 32 * 2**20
MAX_SENT_BYTES = 256 * 2**20
MAX_VALUES = 100_000
# This replaces an attachment that `read_body` drops. It ends in a comma, so that `_ATTACHMENT` also
# matches the rest of one that was still arriving.
OMITTED = f"!{uuid.uuid4().hex},"
KEEP_ALIVE_S = 15.0
KEEP_ALIVE = ": keep-alive\n\n"
STALL_LIMIT_S = 60.0

Json = dict[str, Any]
B = TypeVar("B", bound=BaseModel)

_BYTES_PER_EXTRA_VALUE = 200
_ATTACHMENT = re.compile(rb'(?<=[",])[A-Za-z0-9+/]{262144,}+')
_STRING_OR_VALUE_START = re.compile(rb'"(?:[^"\\]++|\\.)*+"?|[,\[{]', re.DOTALL)
_encode = json.JSONEncoder(separators=(",", ":"), default=to_plain).encode


class Body(BaseModel):
    """Strict, so that "false" never approves. Keys that a newer client adds are ignored."""

    model_config = ConfigDict(strict=True, alias_generator=to_camel, defer_build=True)


class ExactBody(Body):
    """For a decision, where a misspelt key must not pass for a plain approval."""

    model_config = ConfigDict(extra="forbid")


def at_most(count: int) -> Any:
    """For `Annotated`: a limit on a list that is checked before any of its items."""

    def check(items: object) -> object:
        if isinstance(items, list) and len(items) > count:
            raise PydanticCustomError("too_long", f"It can have at most {count:,} items")
        return items

    return BeforeValidator(check)


async def read_body(request: Request, shape: type[B], *, has_history: bool = False) -> B:
    """With `has_history`, the oldest attachments give way to `OMITTED` until the body fits.

    Clients send every earlier attachment again with each request, and only the new ones matter.
    """
    limit = MAX_SENT_BYTES if has_history else MAX_BODY_BYTES
    declared = request.headers.get("content-length", "")
    data = bytearray()
    received = searched = 0
    if declared.isdecimal() and int(declared) > limit:
        raise too_large()
    try:
        async for chunk in request.stream():
            data += chunk
            received += len(chunk)
            while len(data) > MAX_BODY_BYTES:
                if received > limit or not (found := _ATTACHMENT.search(data, searched)):
                    raise too_large()
                searched, end = found.span()
                del found  # It refers to `data`, which could not shrink.
                data[searched:end] = OMITTED.encode()
        _require_few_values(data)
        text = data.decode()
        del data
        return parsed(shape, json.loads(text, parse_constant=_refuse_constant))
    except (ValueError, RecursionError, ClientDisconnect) as error:
        raise Refusal(400, f"The body is not JSON: {error}.") from None


def too_large() -> Refusal:
    return Refusal(413, "The message is over 32 MiB. Send smaller or fewer attachments.")


def _require_few_values(data: bytearray) -> None:
    """Parsed, an empty object takes twenty times its size, so they are counted first."""
    left = MAX_VALUES + len(data) // _BYTES_PER_EXTRA_VALUE
    if sum(map(data.count, b",[{")) > left:
        strings_left = 2 * left  # A value and its key. More are not even valid JSON.
        for token in _STRING_OR_VALUE_START.finditer(data):
            is_string = data[token.start()] == ord('"')
            left, strings_left = left - (not is_string), strings_left - is_string
            if min(left, strings_left) < 0:
                raise Refusal(400, f"The request has over {MAX_VALUES:,} values. Send fewer.")


def parsed(shape: type[B], value: object, *within: object) -> B:
    try:
        return shape.model_validate(value)
    except ValidationError as error:
        first = error.errors(include_url=False, include_input=False)[0]
        place = ".".join(map(str, (*within, *first["loc"]))) or "the body"
        problem = "Input should be an object" if first["type"] == "model_type" else first["msg"]
        problem = "This key is not known" if first["type"] == "extra_forbidden" else problem
        raise Refusal(400, f"The request is malformed at {place}: {problem}.") from None


def json_response(value: object, status: int = 200) -> Response:
    return Response(_encode(value), status, media_type="application/json")


def as_events(values: Iterable[object]) -> str:
    return "".join([f"data: {_encode(value)}\n\n" for value in values])


class EventStream(Response):
    """Takes the next chunk only when the last was sent, and gives up on a client that stalls."""

    media_type = "text/event-stream"

    def __init__(
        self, chunks: AsyncGenerator[str, None], headers: Mapping[str, str] | None = None
    ) -> None:
        self._chunks, self.status_code = chunks, 200
        self.init_headers({"x-accel-buffering": "no", **(headers or {})})

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def until_disconnected() -> None:
            while (await receive())["type"] != "http.disconnect":
                pass

        disconnected = asyncio.create_task(until_disconnected())
        try:
            await send({"type": "http.response.start", "status": 200, "headers": self.raw_headers})
            with contextlib.suppress(OSError):  # A TimeoutError is one too.
                async for chunk in self._chunks:
                    if disconnected.done():
                        return
                    if chunk:
                        part = {"body": chunk.encode(), "more_body": True}
                        async with asyncio.timeout(STALL_LIMIT_S):
                            await send({"type": "http.response.body", **part})
                await send({"type": "http.response.body"})
        finally:
            disconnected.cancel()
            await self._chunks.aclose()


def _refuse_constant(name: str) -> NoReturn:
    raise ValueError(f"{name} is no JSON value")
