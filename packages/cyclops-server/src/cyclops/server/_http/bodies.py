"""JSON in and out, and server-sent events."""

import asyncio
import contextlib
import json
from collections.abc import AsyncGenerator, Iterable, Mapping
from typing import Any, NoReturn, TypeVar

from pydantic import BaseModel, ConfigDict, ValidationError
from pydantic.alias_generators import to_camel
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from cyclops.server._http.failures import Refusal
from cyclops.toolkit import to_plain

MAX_BODY_BYTES = 32 * 2**20
KEEP_ALIVE_S = 15.0
KEEP_ALIVE = ": keep-alive\n\n"
STALL_LIMIT_S = 60.0

Json = dict[str, Any]
B = TypeVar("B", bound=BaseModel)

_encode = json.JSONEncoder(separators=(",", ":"), default=to_plain).encode


class Body(BaseModel):
    """Strict, so that "false" never approves. Keys that a newer client adds are ignored."""

    model_config = ConfigDict(strict=True, alias_generator=to_camel, defer_build=True)


async def read_body(request: Request, shape: type[B]) -> B:
    too_large = Refusal(413, "The request is over 32 MiB. Send smaller or fewer attachments.")
    declared, data = request.headers.get("content-length", ""), bytearray()
    if declared.isdecimal() and int(declared) > MAX_BODY_BYTES:
        raise too_large
    try:
        async for chunk in request.stream():
            data += chunk
            if len(data) > MAX_BODY_BYTES:
                raise too_large
        return parsed(shape, json.loads(data, parse_constant=_refuse_constant))
    except (ValueError, RecursionError, ClientDisconnect) as error:
        raise Refusal(400, f"The body is not JSON: {error}.") from None


def parsed(shape: type[B], value: object) -> B:
    try:
        return shape.model_validate(value)
    except ValidationError as error:
        first = error.errors()[0]
        place = ".".join(map(str, first["loc"])) or "the body"
        problem = "Input should be an object" if first["type"] == "model_type" else first["msg"]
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
