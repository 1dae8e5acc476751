"""A served tool's questions to the client's user.

In the current revision a question ends its request, and the answer comes with a new one. The
tool's task waits here in between, so that what it has already done is not done again.
"""

import asyncio
import contextvars
import secrets
from collections.abc import Awaitable, Callable, Mapping
from typing import Any

from mcp import types
from mcp.server import ServerRequestContext
from mcp.shared.exceptions import MCPError
from pydantic import BaseModel

from cyclops.toolkit import ToolError
from cyclops.toolkit._addons import ModelParameters, SchemaParameters

Request = ServerRequestContext[Any, Any]
Outcome = types.CallToolResult | types.InputRequiredResult

_FIRST_WITHOUT_HANDSHAKE = "2026-07-28"
_WAIT_S, _MAX_WAITING = 3600, 1000
_KEY = "answer"


class CannotAsk(ToolError):
    """The client has not declared elicitation."""


async def elicit(
    message: str, requested_schema: type[BaseModel] | Mapping[str, Any] | None = None
) -> dict[str, Any] | None:
    """In a tool that `MCPServer` is running, ask the client's user to fill in a flat form.

    Returns the checked fields, or `None` if the user declines. With no schema it asks only for
    consent, which is `{}`. Raises `ToolError` if the client cannot ask.
    """
    call = current_call.get()
    if call is None or not can_ask(call.request):
        raise CannotAsk("This needs an answer from the user, and the client cannot ask for one.")
    parameters: ModelParameters | SchemaParameters
    if isinstance(requested_schema, type):
        parameters = ModelParameters(requested_schema)
        schema = _as_form(parameters.schema)
    else:
        schema = {"type": "object", "properties": {}, **(requested_schema or {})}
        parameters = SchemaParameters(schema)
    # An agent that is served may run its callbacks on another loop.
    asking = asyncio.run_coroutine_threadsafe(call.ask(message, schema), call.loop)
    answer = await asyncio.wrap_future(asking)
    if answer.action != "accept":
        return None
    return parameters.values(parameters.parse(answer.content or {}))


def can_ask(request: Request) -> bool:
    declared = request.session.client_capabilities
    offer = declared.elicitation if declared else None
    return offer is not None and (offer.form is not None or offer.url is None)


def is_modern(request: Request) -> bool:
    return request.protocol_version >= _FIRST_WITHOUT_HANDSHAKE


def question(key: str, message: str, schema: dict[str, Any]) -> types.InputRequiredResult:
    params = types.ElicitRequestFormParams(message=message, requested_schema=schema)
    return types.InputRequiredResult(input_requests={key: types.ElicitRequest(params=params)})


class Call:
    """One run of a tool. `request` is the one that is waiting for it now."""

    def __init__(self, request: Request, params: types.CallToolRequestParams) -> None:
        self.request, self.params, self.loop = request, params, asyncio.get_running_loop()
        self.asked: asyncio.Future[types.InputRequiredResult] = self.loop.create_future()
        self.answer: asyncio.Future[types.ElicitResult] = self.loop.create_future()
        self._one_at_a_time = asyncio.Lock()

    async def ask(self, message: str, schema: dict[str, Any]) -> types.ElicitResult:
        async with self._one_at_a_time:
            if is_modern(self.request):
                self.answer = self.loop.create_future()
                self.asked.set_result(question(_KEY, message, schema))
                return await self.answer
            try:
                session = self.request.session
                return await session.elicit_form(message, schema, self.request.request_id)
            except MCPError as error:
                raise ToolError(f"The client did not ask its user: {error.message}") from None


current_call = contextvars.ContextVar[Call | None]("cyclops_mcp_call", default=None)


class WaitingCalls:
    def __init__(self) -> None:
        self._waiting: dict[str, tuple[Call, asyncio.Task[Outcome], asyncio.TimerHandle]] = {}

    async def run(
        self,
        request: Request,
        params: types.CallToolRequestParams,
        run_tool: Callable[[Call], Awaitable[Outcome]],
    ) -> Outcome:
        """Run until the tool's result or next question. Raises `ToolError` for a stale answer."""
        if params.request_state:
            return await self._until_next(*self._take_answer(request, params))
        call = Call(request, params)

        async def run_call() -> Outcome:
            token = current_call.set(call)
            try:
                return await run_tool(call)
            finally:
                current_call.reset(token)

        if is_modern(request) and can_ask(request):
            return await self._until_next(call, asyncio.create_task(run_call()))
        return await run_call()

    def cancel_all(self) -> None:
        for state in list(self._waiting):
            self._expire(state)

    def _take_answer(
        self, request: Request, params: types.CallToolRequestParams
    ) -> tuple[Call, asyncio.Task[Outcome]]:
        found = self._waiting.get(state := params.request_state or "")
        if found is None or found[0].params.name != params.name:
            raise ToolError(
                "The question has expired, and its answer was not used. What the tool did before "
                "it asked is not undone."
            )
        if (found[0].params.arguments or {}) != (params.arguments or {}):
            raise MCPError(
                types.INVALID_PARAMS,
                "The answer must come with the arguments of the call that asked.",
            )
        call, task, timer = self._waiting.pop(state)
        timer.cancel()
        answer = (params.input_responses or {}).get(_KEY)
        call.request, call.asked = request, call.loop.create_future()
        if not call.answer.done():
            is_valid = isinstance(answer, types.ElicitResult)
            call.answer.set_result(answer if is_valid else types.ElicitResult(action="cancel"))  # type: ignore[arg-type]
        return call, task

    async def _until_next(self, call: Call, task: asyncio.Task[Outcome]) -> Outcome:
        try:
            await asyncio.wait([task, call.asked], return_when=asyncio.FIRST_COMPLETED)  # type: ignore[type-var]
        except asyncio.CancelledError:
            task.cancel()
            raise
        if task.done():
            return task.result()
        if len(self._waiting) >= _MAX_WAITING:
            self._expire(next(iter(self._waiting)))
        state = secrets.token_urlsafe(24)
        self._waiting[state] = call, task, call.loop.call_later(_WAIT_S, self._expire, state)
        return call.asked.result().model_copy(update={"request_state": state})

    def _expire(self, state: str) -> None:
        _, task, timer = self._waiting.pop(state)
        timer.cancel()
        task.cancel()


def _as_form(schema: dict[str, Any]) -> dict[str, Any]:
    """Turn a schema into a form, in which a field can be left out but cannot be null."""
    fields = {}
    for name, field in schema["properties"].items():
        shapes = [choice for choice in field.get("anyOf", [{}]) if choice.get("type") != "null"]
        own = {key: value for key, value in field.items() if key != "anyOf" and value is not None}
        fields[name] = shapes[0] | own
    return {"type": "object", "properties": fields, "required": schema.get("required", [])}
