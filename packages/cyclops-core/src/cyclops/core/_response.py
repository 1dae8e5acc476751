"""What a run, and one model call, give back."""

import json
from types import SimpleNamespace
from typing import Any, Generic

from pydantic import BaseModel, ConfigDict, Field, field_serializer
from typing_extensions import TypeVar

from cyclops.core._chat import result_text, to_chat
from cyclops.core._messages import AssistantMessage, ToolCallContent, ToolResultMessage, has_failed
from cyclops.core._run import Run
from cyclops.toolkit._content import to_plain

T = TypeVar("T", default=Any)


class ToolCall(BaseModel):
    """A call made during a run. `result` is what the tool returned, or the text of its error."""

    model_config = ConfigDict(defer_build=True)

    id: str
    name: str
    arguments: dict[str, Any]
    result: Any = None
    is_error: bool = False

    @field_serializer("result", "arguments", when_used="json")
    def _as_json(self, value: Any) -> Any:
        return to_plain(value)


class AgentResponse(BaseModel, Generic[T]):
    """A run's answer. Tokens and cost sum all of its model calls, and are `None` where unknown.

    `stop_reason` is `stop`, `length` or `max_iterations`. `output` is the parsed `response_model`.
    """

    model_config = ConfigDict(defer_build=True)

    content: str
    tool_calls: list[ToolCall] = Field(default=[])
    model: str = ""
    tokens_used: int | None = None
    cost: float | None = None
    prompt_tokens: int | None = None
    completion_tokens: int | None = None
    stop_reason: str = "stop"
    output: T = None  # type: ignore[assignment]


def last_reply(run: Run) -> AssistantMessage:
    replies = (each for each in reversed(run.messages) if isinstance(each, AssistantMessage))
    return next(each for each in replies if not has_failed(each))


def answer_of(run: Run) -> str:
    text = last_reply(run).text
    return text or (
        "Reached maximum tool call iterations." if run.stop_reason == "max_iterations" else ""
    )


def response_of(run: Run) -> AgentResponse:
    asked: list[tuple[ToolCallContent, dict[str, ToolResultMessage]]] = []
    results: dict[str, ToolResultMessage] = {}
    for message in run.messages[run.start :]:
        if isinstance(message, AssistantMessage):
            results = {}
            asked += [(call, results) for call in message.tool_calls]
        elif isinstance(message, ToolResultMessage):
            results[message.tool_call_id] = message
    calls = [
        ToolCall(
            id=call.id,
            name=call.name,
            arguments=call.arguments,
            result=run.values.get(id(result), result_text(result)),
            is_error=result.is_error,
        )
        for call, answers in asked
        if (result := answers.get(call.id))
    ]
    reply, usage = last_reply(run), None if run.spending.uncounted_calls else run.spending.usage
    return AgentResponse(
        content=answer_of(run),
        tool_calls=calls,
        model=reply.model if run.settings.router else run.agent._model_name(run.model),
        tokens_used=usage.total_tokens if usage else None,
        prompt_tokens=usage.input + usage.cache_read + usage.cache_write if usage else None,
        completion_tokens=usage.output if usage else None,
        cost=usage.cost.total if usage and usage.cost else None,
        stop_reason=run.stop_reason,
        output=run.output.value if run.output else None,
    )


def as_chat_response(reply: AssistantMessage) -> Any:
    """The reply with the attributes of OpenAI's response object."""
    used = reply.usage
    usage = {
        "prompt_tokens": used.input + used.cache_read + used.cache_write,
        "completion_tokens": used.output,
        "total_tokens": used.total_tokens,
    }
    finish_reason = "tool_calls" if reply.stop_reason == "toolUse" else reply.stop_reason
    choice = {
        "index": 0,
        "message": {"tool_calls": None, **to_chat(reply)},
        "finish_reason": finish_reason,
    }
    response = {
        "id": reply.response_id,
        "model": reply.model,
        "choices": [choice],
        "usage": usage if used.total_tokens else None,
    }
    return json.loads(json.dumps(response), object_hook=lambda fields: SimpleNamespace(**fields))
