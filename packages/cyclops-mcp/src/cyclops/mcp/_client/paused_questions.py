"""A server's questions as pauses of the run.

In the current revision a question is a call's result, and the answer goes in a new request with the
server's own state. So nothing waits in between, and another process can send the answer.
"""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Any

from mcp import types
from mcp.shared.exceptions import MCPError

from cyclops.mcp._client.peer import Peer
from cyclops.mcp._client.questions import question_of, result_of
from cyclops.toolkit import ToolError
from cyclops.toolkit._addons import NeedsAnswer, Resumed

Answers = dict[str, Any]
Send = Callable[
    [Answers | None, str | None], Awaitable[types.CallToolResult | types.InputRequiredResult]
]

_MAX_ROUNDS, _FIRST_WAIT_S = 10, 0.05


async def call_with_pauses(send: Send, peer: Peer, resumed: Resumed | None) -> types.CallToolResult:
    """Raises `NeedsAnswer` for each question in turn. Its state is what `resumed` brings back."""
    answers, request_state = None, None
    if resumed is not None:
        state = _with_answer(resumed)
        if state["questions"]:
            raise _pause(state)
        answers = {key: types.ElicitResult(**answer) for key, answer in state["answers"].items()}
        request_state = state["request_state"]
    for round in range(_MAX_ROUNDS):
        try:
            result = await send(answers, request_state)
        except ToolError as error:
            # This is the tool's own error.
            if answers is None or not isinstance(error.__context__, MCPError):
                raise
            raise ToolError(
                f"The server did not take the user's answer, perhaps because the question had "
                f"expired: {error}"
            ) from None
        if isinstance(result, types.CallToolResult):
            return result
        if result.input_requests:
            questions = [
                [key, _question(request, peer)] for key, request in result.input_requests.items()
            ]
            raise _pause(
                {"questions": questions, "answers": {}, "request_state": result.request_state}
            )
        # The server only wants the request to be sent again.
        answers, request_state = None, result.request_state
        await asyncio.sleep(_FIRST_WAIT_S * (round + 1))
    raise peer.connection_error(f"put off its answer {_MAX_ROUNDS} times")


def _question(request: object, peer: Peer) -> dict[str, Any]:
    if not isinstance(request, types.ElicitRequest):
        raise peer.connection_error("asks for sampling or roots, which this client does not offer")
    return question_of(request.params, peer)


def _with_answer(resumed: Resumed) -> dict[str, Any]:
    state: dict[str, Any] = resumed.state
    (key, question), *rest = state["questions"]
    try:
        result = result_of(resumed.answer if resumed.denial is None else None, question)
    except ToolError as error:
        raise _pause(state, f"the last answer did not fit the form: {error.args[0]}") from None
    answer = result.model_dump(mode="json", exclude_none=True)
    return state | {"questions": rest, "answers": state["answers"] | {key: answer}}


def _pause(state: dict[str, Any], reason: str = "its MCP server has a question") -> NeedsAnswer:
    return NeedsAnswer(reason, arguments=state["questions"][0][1], state=state)
